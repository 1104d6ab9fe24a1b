package turns

import (
	"hash/maphash"
	"slices"
	"sync/atomic"

	"stockgate/rules"
)

// A product page and a checkout can send the same SQL, so the only sign of browsing is that no write follows. A read
// that leads to none adds one to a score, and a write takes off two. So reads queue while about half of them or more
// lead to a write, a few idle holders are enough to stop that, and a few purchases to start it again.
const (
	browsingScore, highestScore, writeCredit = 3, 8, 2

	shapesPerRow, keptVisits = 8, 64
	// rereads is how often one request is taken to read a row before it writes. More is browsing.
	rereads = 16
)

var seed = maphash.MakeSeed()

// shape identifies a statement without its literals.
type shape uint16

func shapeOf(text string) shape {
	return shape(maphash.String(seed, text) % uint64(len(shapeScores{})))
}

// shapeScores has each shape's score over all rows, with which a row that is new to it starts.
type shapeScores [1 << 14]atomic.Int32

// score is that of one shape of read on one row.
type score struct {
	shape  shape
	points int32
}

func (r *row) score(s shape) *score {
	i := slices.IndexFunc(r.scores, func(known score) bool { return known.shape == s })
	if i < 0 {
		r.scores = append(r.scores[max(len(r.scores)-shapesPerRow+1, 0):], score{s, r.queues.shapes[s].Load()})
		i = len(r.scores) - 1
	}
	return &r.scores[i]
}

func (r *row) addPoints(s shape, points int32) {
	own, overall := r.score(s), &r.queues.shapes[s]
	own.points = min(max(own.points+points, 0), highestScore)
	overall.Store(min(max(overall.Load()+points, 0), highestScore)) // a point that is lost to a race does no harm
}

func (r *row) isBrowsed(s shape) bool {
	return !r.rule.AlwaysLock && r.score(s).points >= browsingScore
}

// visit is a connection's reads of one row with one shape, since it last wrote that row.
type visit struct {
	read  rules.RowRead
	shape shape
	reads int
	// number is that of the latest, among the connection's reads.
	number uint64
}

// visit counts a read, and returns how many like it there have been.
func (h *Holder) visit(read rules.RowRead, s shape) (reads int) {
	v := visit{read: rules.RowRead{Rule: read.Rule, Row: read.Row, Total: read.Total}, shape: s, number: h.reads}
	if i := slices.IndexFunc(h.visits, func(old visit) bool { return old.read.Row == read.Row && old.shape == s }); i >= 0 {
		v.reads, h.visits = h.visits[i].reads, slices.Delete(h.visits, i, i+1)
	}
	v.reads++
	h.visits = append(h.visits[max(len(h.visits)-keptVisits+1, 0):], v)
	return v.reads
}

// credit takes the reads that have led to a write of a row out of the visits, and lowers their scores. They are
// those of the row, of any sum of its column, and of the rows that came in one result with it, such as lots or depots.
func (h *Holder) credit(id rules.Row) (led []visit) {
	var number uint64
	for _, v := range h.visits {
		if v.read.Row == id {
			number = v.number
		}
	}
	h.visits = slices.DeleteFunc(h.visits, func(v visit) bool {
		if v.read.Row.Counter != id.Counter || v.read.Row != id && !v.read.Total && v.number != number {
			return false
		}
		r := h.queues.lock(v.read)
		defer r.mu.Unlock()
		r.addPoints(v.shape, -writeCredit)
		led = append(led, v)
		return true
	})
	return led
}
