package engine

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/lockmgr"
	"stockgate/rules"
)

const (
	// A table gains a point when a buyer inserts into it between a read and a take, and loses
	// lookerPenalty when a looker does. Above 0 it may hold the orders.
	lookerPenalty, highestOrderScore = 2, 8
	// scoredTables bounds the tables that one request, and one rule, keep track of.
	requestTables, scoredTables = 16, 256
	// A read belongs to an order's request if it is at most this many of the rule's holds old, or a few purchases long.
	requestHolds, requestPurchases = 2, 8
)

// orderTables learns where an app saves its orders.
type orderTables struct {
	scores map[rules.TableName]int
	learnt rules.TableName
	// bought is set once any purchase has been seen from its read to its take.
	bought bool
	// announcedAt is when the other proxies were last told of learnt.
	announcedAt time.Time
}

type insertion struct {
	table rules.TableName
	// reads is the count of the session's reads at the time.
	reads uint64
}

func (o *orderTables) add(table rules.TableName, points int) {
	if o.scores == nil {
		o.scores = map[rules.TableName]int{}
	}
	if score, found := o.scores[table]; found || len(o.scores) < scoredTables {
		o.scores[table] = min(max(score+points, -highestOrderScore), highestOrderScore)
	}
}

func learnsOrders(rule *rules.Rule) bool {
	return rule.Policy().Turns == rules.ScarceRows && rule.Column != "" && rule.Orders == rules.Orders{}
}

// learnOrders scores the tables that the request has committed rows to, as a buyer's or as a looker's. It needs mu held.
func (s *Session) learnOrders(rule *rules.Rule, bought bool) {
	if !learnsOrders(rule) {
		return
	}
	o, tables := &s.engine.counter(rule.Name()).orders, s.request.tables[:s.request.committed]
	o.bought = o.bought || bought
	for _, inserted := range tables {
		if bought {
			o.add(inserted.table, 1)
		} else {
			o.add(inserted.table, -lookerPenalty)
		}
	}
	s.chooseOrders(rule, o, tables)
	// One proxy may sell all of a small stock before another has seen a purchase.
	if locks := s.engine.locks.get(); bought && o.learnt.Name != "" && !locks.Alone() && time.Since(o.announcedAt) > announceEvery {
		o.announcedAt = time.Now()
		notice := lockmgr.Mark{Key: ordersNotice(rule, o.learnt), Value: number.Zero, Life: 2 * announceEvery}
		s.engine.later(func() { locks.Raise([]lockmgr.Mark{notice}, true) })
	}
}

const announceEvery = 30 * time.Second

func ordersNotice(rule *rules.Rule, table rules.TableName) lockmgr.Key {
	return lockmgr.KeyOf(rule.Name() + "\x00orders\x00" + table.String())
}

// askPeers learns a table that another proxy has learnt. It is called, and returns, with mu held.
func (s *Session) askPeers(rule *rules.Rule, table rules.TableName) {
	e := s.engine
	if e.locks.get().Alone() {
		return
	}
	e.unlock()
	announced := slices.Contains(e.locks.get().Marks([]lockmgr.Key{ordersNotice(rule, table)}), number.Zero)
	e.mu.Lock()
	if o := &e.counter(rule.Name()).orders; announced && o.scores[table] == 0 {
		o.add(table, 1)
		s.chooseOrders(rule, o, []insertion{{table: table}})
	}
}

// chooseOrders keeps the learnt table while its score holds, and else takes the first of tables that may be it.
func (s *Session) chooseOrders(rule *rules.Rule, o *orderTables, tables []insertion) {
	was := o.learnt
	if o.scores[was] > 0 {
		return
	}
	o.learnt = rules.TableName{}
	if i := slices.IndexFunc(tables, func(inserted insertion) bool { return o.scores[inserted.table] > 0 }); i >= 0 {
		o.learnt = tables[i].table
	}
	if o.learnt == was {
		return
	}
	r, log := s.newRecord(audit.Learnt, rule, rules.Row{Counter: rule.Name()}, ""), s.engine.opts.Log
	if r.Reason = audit.LearntOrders; o.learnt.Name != "" {
		r.Orders = o.learnt.String()
	}
	s.engine.later(func() {
		s.engine.record(&r)
		if r.Orders == "" {
			log.Info("page views insert into the table that was taken for the orders, so it no longer is", zap.String("rule", r.Rule), zap.Stringer("table", was))
		} else {
			log.Info("learnt where orders are saved; set orders in the rule to keep this across restarts", zap.String("rule", r.Rule), zap.String("orders", r.Orders))
		}
	})
}

// visitedRules lists the rules of the reads that may belong to the request. It needs mu held.
func (s *Session) visitedRules() (visited []*rules.Rule) {
	for _, v := range s.request.visits {
		if rule := v.read.Rule; s.isCurrent(v) && !slices.Contains(visited, rule) {
			visited = append(visited, rule)
		}
	}
	return visited
}

// isCurrent reports whether a read may belong to the request that is under way. It needs mu held.
func (s *Session) isCurrent(v *visit) bool {
	rule := v.read.Rule
	longest := max(requestHolds*rule.Hold, requestPurchases*s.engine.counter(v.read.Row.Counter).slowest)
	return (!v.stale || v.refusedAt != 0 && v.refusedAt == s.request.reads) && time.Since(v.at) < min(longest, rule.Remember)
}

// endRequest counts what a request that took nothing has inserted as a looker's.
func (s *Session) endRequest() {
	if s.request.committed == 0 {
		return
	}
	s.engine.mu.Lock()
	defer s.engine.unlock()
	for _, rule := range s.visitedRules() {
		s.learnOrders(rule, false)
	}
}

// WatchesInserts reports whether an INSERT into any table may be a claim, or teach where orders go.
func (s *Session) WatchesInserts() bool {
	if len(s.request.visits) > 0 || PassesForPooled(s.id.Driver) {
		s.engine.mu.Lock()
		defer s.engine.unlock()
		return len(s.claimable()) > 0
	}
	return false
}

// claimable lists, in lock order, the reads that an order on this connection may come from. It needs mu held.
func (s *Session) claimable() (reads []rules.RowRead) {
	add := func(v *visit) {
		rule := v.read.Rule
		if rule.Policy().Turns == rules.ScarceRows && rule.Column != "" && !rule.Orders.None && s.isCurrent(v) &&
			!slices.ContainsFunc(reads, func(read rules.RowRead) bool { return idOf(read) == idOf(v.read) }) {
			reads = append(reads, v.read)
		}
	}
	if !s.client.lends || s.conn.Txn().Open {
		for _, v := range s.request.visits {
			add(v)
		}
	} else if v, found := s.client.scarce[s.client.latest]; found && !s.isCurrent(&visit{read: v.read, at: s.client.mixedAt}) {
		add(&v) // a pool's order may come from any of its reads, so it is a claim only while those are all of one row
	}
	slices.SortFunc(reads, func(a, b rules.RowRead) int { return lockOrder(a.Row, b.Row) })
	return reads
}

// holdsOrders says whether a table is where a rule's orders go. Until a purchase or a looker has shown
// otherwise, any table may be: the first buyers of a sale wait their turn there, and so teach those behind them.
func (s *Session) holdsOrders(rule *rules.Rule, table rules.TableName) (yes, maybe bool) {
	if declared := rule.Orders.Table; declared.Name != "" {
		return strings.EqualFold(declared.Schema, table.Schema) && strings.EqualFold(declared.Name, table.Name), false
	}
	o := &s.engine.counter(rule.Name()).orders
	return o.learnt == table, !o.bought && o.scores[table] == 0 && !s.conn.Txn().Open
}

// BeforeInsert is called before an INSERT into any table, while WatchesInserts. If the table holds orders, the
// INSERT claims the scarce rows that its request has read. The refusal, which is recorded, says that one is gone.
func (s *Session) BeforeInsert(table rules.TableName, shape func() string) (refusal *rules.Refusal, cause error) {
	e := s.engine
	e.mu.Lock()
	s.noteRepeat(table)
	deadline := time.Now().Add(s.conn.LockWait())
	s.request.claims = s.request.claims[:0]
	for _, read := range s.claimable() {
		var claim *section
		if claim, refusal, cause = s.claim(read, table, deadline); claim != nil {
			s.request.claims = append(s.request.claims, claim)
		}
		if refusal != nil || cause != nil { // a basket gets all its lines or none
			s.dropClaims()
			s.endVisits()
			if v := s.request.visits[idOf(read)]; v != nil && refusal != nil {
				v.refusedAt = s.request.reads
			}
			break
		}
	}
	if e.unlock(); refusal != nil {
		s.refuse(refusal, shape(), table.String())
	}
	return refusal, cause
}

// dropClaims ends the claims of an INSERT that has saved nothing. It needs mu held.
func (s *Session) dropClaims() {
	for _, claim := range s.request.claims {
		claim.orders = ""
		s.engine.endUnlessPinned(claim, endedByRefusal)
	}
	s.request.claims = nil
}

// InsertFailed is called in the place of AfterInsert if the server has rejected the INSERT.
func (s *Session) InsertFailed() {
	if len(s.request.claims) > 0 {
		s.engine.mu.Lock()
		defer s.engine.unlock()
		s.dropClaims()
	}
}

func (s *Session) endVisits() {
	for _, v := range s.request.visits {
		v.stale = true
	}
	s.request.tables, s.request.committed = s.request.tables[:0], 0
}

// noteRepeat counts a table as a looker's if the connection comes back to it after reading again, with no take between.
func (s *Session) noteRepeat(table rules.TableName) {
	q := &s.request
	i := slices.IndexFunc(q.tables[:q.committed], func(inserted insertion) bool { return inserted.table == table && inserted.reads != q.reads })
	if i < 0 {
		return
	}
	q.tables[i].reads = q.reads
	for _, rule := range s.visitedRules() {
		if o := &s.engine.counter(rule.Name()).orders; learnsOrders(rule) {
			o.add(table, -lookerPenalty)
			s.chooseOrders(rule, o, nil)
		}
	}
	for _, held := range slices.Clone(s.own()) {
		if held.claimed && held.orders == "" && !held.pinned {
			held.claimed = false
			s.engine.advance(held.row)
		}
	}
}

// claim keeps a row's turn for an order, and looks whether enough is left. It is called, and returns, with mu held.
func (s *Session) claim(read rules.RowRead, table rules.TableName, deadline time.Time) (*section, *rules.Refusal, error) {
	e := s.engine
	if yes, maybe := s.holdsOrders(read.Rule, table); !yes && !maybe || s.hasLocked(read.Row) || s.client.ordersWithTake && s.conn.Txn().Open {
		return nil, nil, nil
	}
	row, held := e.rows.get(read), s.adopt(idOf(read), func(held *section) bool { return !held.claimed })
	if own := s.sectionOn(idOf(read)); held == nil && own != nil && (!s.client.lends || !own.shared) {
		if own.orders != "" || own.pinned {
			return nil, nil, nil
		}
		held = own
	}
	txn := s.conn.Txn()
	claim := &section{rule: read.Rule, owner: s, client: s.client, start: time.Now(), value: read.Value, hasValue: true, total: read.Total,
		claimed: true, inTransaction: txn.Open, shared: !txn.Open && s.bases.Pooled(read.Rule)}
	if yes, _ := s.holdsOrders(read.Rule, table); yes {
		claim.orders = table.String()
	}
	var why string
	var cause error
	switch ahead := row.ahead(claim); {
	// A reader who is counted already needs no margin and no place in the queue.
	case held != nil && (!e.needsLease(row) || row.lease != nil) && (held.claimed || ahead == 0 || float64(ahead+1)*row.take() <= row.room):
		held.claimed, held.orders, claim = true, claim.orders, held
		held.inTransaction, held.shared = held.inTransaction || txn.Open, held.shared && !txn.Open
		held.stopTimer()
	default:
		if held != nil {
			claim.shape, claim.score, claim.among = held.shape, held.score, held.among
			e.drop(held)
		}
		if e.mayEnter(row, claim) {
			e.admit(row, claim)
		} else {
			timeout, _ := s.lockTimeout(read, time.Until(deadline))
			why, cause = s.await(read, claim, time.Now().Add(timeout))
		}
	}
	elsewhere := why != "" && row.lease == nil && e.needsLease(row) && !row.isQuiet()
	if claim.row == nil {
		claim.room = e.label(row)
		row.add(claim)
	}
	if claim != held {
		s.sections = append(s.sections, claim)
	}
	if cause != nil || e.ample(row) {
		return claim, nil, cause
	}
	if yes, maybe := s.holdsOrders(read.Rule, table); !yes && maybe {
		s.askPeers(read.Rule, table)
	}
	if yes, _ := s.holdsOrders(read.Rule, table); yes { // which may have been learnt during the wait
		claim.orders = table.String()
	}
	s.refreshRoom(read)
	left := row.room
	if why != "" {
		left -= float64(row.ahead(claim)) * row.take()
	}
	if claim.orders == "" || !elsewhere && left >= min(read.Room, row.take()) {
		return claim, nil, nil
	}
	return claim, &rules.Refusal{Rule: read.Rule, Reason: rules.Bounds,
		Cause:  fmt.Sprintf("others have bought what was left since it was read, so the order was not saved in %s", table),
		Change: &rules.Change{Rule: read.Rule, Row: read.Row, Verdict: rules.Verdict{Base: read.Value}}}, nil
}

// AfterInsert is called after each INSERT that the server has accepted. ID is the one that it gave the row, or 0.
// The table's database may be empty, if the statement names none and WatchesInserts is false.
func (s *Session) AfterInsert(table rules.TableName, spelled string, id uint64) {
	s.committed.inserted(spelled, id)
	q := &s.request
	q.claims = nil
	known := slices.ContainsFunc(q.tables, func(inserted insertion) bool { return inserted.table == table })
	if len(q.visits) == 0 || table.Schema == "" || known || len(q.tables) == requestTables {
		return
	}
	if q.tables = append(q.tables, insertion{table, q.reads}); !s.conn.Txn().Open {
		q.committed = len(q.tables)
	}
}
