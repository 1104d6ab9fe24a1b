package simulation

import (
	"math/rand/v2"
	"time"

	"stockgate/rules"
)

// The settings under locks. Wait is shorter than its default, so that a few slow payers use it up.
const (
	hold     = time.Second
	lockWait = 4 * time.Second
	lease    = 800 * time.Millisecond
)

// ampleStock is more than all the requests of a schedule can make scarce, even among several proxies.
const ampleStock = 1000

// style is how an app uses its connections.
type style string

const (
	fresh        style = "a new connection for each request"
	kept         style = "kept connections"
	keptPinged   style = "kept connections that are pinged between requests"
	keptReset    style = "kept connections that are reset between requests"
	declaredPool style = "a declared pool"
	driverPool   style = "a pool that its driver gives away"
	hiddenPool   style = "a pool on a plain driver"
)

// isPool reports whether a request borrows a connection for each statement or transaction.
func (s style) isPool() bool { return s == declaredPool || s == driverPool || s == hiddenPool }

// turns says who decides whether a turn begins.
type turns string

const (
	byEngine turns = ""
	atOnce   turns = "at once"
	atRandom turns = "at random"
)

// scenario is all that a seed chooses. Each proxy serves one instance of the app.
type scenario struct {
	seed uint64
	// alone is set if each request begins after the one before it has ended.
	alone bool

	mode             rules.Mode
	hasStep, orders  bool
	declareDedicated bool

	style       style
	connections int
	proxies     int
	outage      outage
	turns       turns

	ample    bool
	items    int
	values   map[rowID]int
	requests []request
}

// job is what a request does.
type job string

const (
	buy       job = "purchase"
	view      job = "page view"
	edit      job = "edit"
	cancel    job = "cancellation"
	restock   job = "restock"
	recount   job = "recount"
	overwrite job = "blind write"
	book      job = "booking"
)

// givesBack reports whether the job may raise the stock.
func (j job) givesBack() bool { return j == cancel || j == restock || j == recount || j == overwrite }

// account is a login. Only the app's has a style: the others open a connection for each request.
type account string

const (
	app    account = "app"
	office account = "office"
	feed   account = "feed"
)

// request is one run of one of the app's scripts.
type request struct {
	number, proxy int
	job           job
	account       account
	rows          []rowID
	units         int
	// reads has the reads that it makes of each row, and write the form of its write.
	reads []verb
	write verb
	whole bool

	inTransaction, rollsBack, pings bool
	// savesRow makes a buyer save the whole row once its relative take has committed.
	savesRow bool

	// start counts from the beginning of the schedule or, if it is alone, from the end of the last request.
	start time.Duration
	// think comes after the reads, and pay after the order.
	think, pay time.Duration
}

func newScenario(seed uint64) scenario {
	random := rand.New(rand.NewPCG(seed, 1<<32))
	s := scenario{
		seed:        seed,
		alone:       oneIn(random, 3),
		mode:        pick(random, rules.Auto, rules.Auto, rules.Auto, rules.Lock, rules.Optimistic, rules.Rewrite),
		hasStep:     oneIn(random, 3),
		style:       pick(random, fresh, fresh, kept, keptPinged, keptReset, declaredPool, driverPool, hiddenPool),
		connections: 2 + random.IntN(3),
		proxies:     pick(random, 1, 1, 1, 2, 3),
		ample:       oneIn(random, 3),
		items:       pick(random, 1, 1, 2, 3),
	}
	s.orders = s.mode == rules.Auto && oneIn(random, 3)
	s.declareDedicated = !s.style.isPool() && oneIn(random, 3)
	if !s.alone {
		s.turns = pick(random, byEngine, byEngine, byEngine, byEngine, atOnce, atRandom)
	}
	span := pick(random, 5*time.Millisecond, 30*time.Millisecond, 300*time.Millisecond, 3*time.Second)
	if !s.alone && oneIn(random, 4) {
		from := upTo(random, span)
		s.outage = outage{pick(random, refuses, hangs, losesReplies), from, from + upTo(random, 2*time.Second), oneIn(random, 3)}
	}
	s.fillShelves(random)
	jobs := pick(random,
		[]job{buy},
		[]job{buy, buy, view},
		[]job{buy, buy, buy, view, cancel},
		[]job{buy, buy, buy, buy, view, view, edit, cancel, restock, recount, overwrite},
		[]job{buy, cancel, cancel, restock, recount},
		[]job{book, book, book, buy})
	for number := range 3 + random.IntN(8) {
		s.requests = append(s.requests, s.newRequest(random, number, pick(random, jobs...), span))
	}
	return s
}

func (s *scenario) fillShelves(random *rand.Rand) {
	s.values = map[rowID]int{{isSeat: true, id: 1}: 0}
	for id := 1; id <= s.items; id++ {
		s.values[rowID{id: id}] = pick(random, 1, 1, 2, 3, 5, 10, 20)
		if s.ample {
			s.values[rowID{id: id}] += ampleStock
		}
	}
}

func (s *scenario) newRequest(random *rand.Rand, number int, job job, span time.Duration) request {
	r := request{
		number:        number,
		proxy:         random.IntN(s.proxies),
		job:           job,
		account:       app,
		rows:          []rowID{{id: 1 + random.IntN(s.items)}},
		units:         1,
		reads:         []verb{read},
		write:         set,
		whole:         oneIn(random, 3),
		inTransaction: oneIn(random, 3),
		pings:         oneIn(random, 10),
		start:         upTo(random, span),
		think:         pause(random),
		pay:           pause(random),
	}
	if r.inTransaction {
		r.reads = pick(random, []verb{read}, []verb{read}, []verb{lockingRead}, []verb{read, lockingRead})
		r.rollsBack = oneIn(random, 8)
	}
	switch job {
	case buy:
		s.fillCart(random, &r)
	case view:
		r.reads = []verb{read}
	case book:
		r.rows, r.units = []rowID{{isSeat: true, id: 1}}, pick(random, 2, 101+number)
	default:
		s.fillForm(random, &r)
	}
	return r
}

// pause is mostly short. A slow payer's is longer than hold, and shorter than locks.wait.
func pause(random *rand.Rand) time.Duration {
	if oneIn(random, 12) {
		return hold + upTo(random, hold*3/2)
	}
	return upTo(random, pick(random, time.Millisecond, time.Millisecond, 20*time.Millisecond))
}

func (s *scenario) fillCart(random *rand.Rand, r *request) {
	r.write = pick(random, set, set, set, set, move, guardedMove, checkedSet)
	r.savesRow = r.write == move && oneIn(random, 2)
	r.whole = r.whole || r.savesRow
	if !s.hasStep && !s.orders {
		r.units = pick(random, 1, 1, 2, 3)
	}
	if first := r.rows[0].id; first < s.items && oneIn(random, 3) {
		r.rows = append(r.rows, rowID{id: first + 1})
	}
}

// fillForm completes a clerk's request.
func (s *scenario) fillForm(random *rand.Rand, r *request) {
	r.account = pick(random, app, office)
	switch r.job {
	case edit:
		r.whole = true
	case cancel:
		r.write, r.units = pick(random, set, set, set, move), pick(random, 1, 1, 2, 3)
	case restock:
		r.write, r.units = pick(random, set, set, move), 5+random.IntN(20)
	case recount:
		r.units = random.IntN(4)
	case overwrite:
		r.reads, r.units = nil, s.values[r.rows[0]]+pick(random, -1, 5, 30)
		r.account = s.blindWriter(r.account)
	}
}
