package turns

import (
	"hash/maphash"
	"slices"
	"sync/atomic"

	"stockgate/internal/common/collect"
)

// A product page and a checkout can send the same SQL, so the only sign of browsing is that no write follows. A read
// that leads to none adds one to the score of its shape on its row, and a write takes two off all the row's. So reads queue while
// about half of them or more lead to a write, a few idle holders are enough to stop that, and a few purchases to start it again.
const (
	browsingScore, highestScore, writeCredit = 3, 8, 2
	// highestOverall lets a shape's score over all rows outlast the purchases of different rows that come together.
	highestOverall = 64

	shapesPerRow, shapes = 8, 1 << 12
	// rereads is how often one request is taken to read a row before it writes. More is browsing.
	rereads = 16
)

var seed = maphash.MakeSeed()

// shapeScores has, by a hash of each shape, its score over all rows. A row that has had no sale goes by that.
type shapeScores [shapes]atomic.Int32

type score struct {
	shape   string
	points  int32
	overall *atomic.Int32
}

func (r *row) score(shape string) *score {
	i := slices.IndexFunc(r.scores, func(s score) bool { return s.shape == shape })
	if i < 0 {
		overall := &r.queues.shapes[maphash.String(seed, shape)%shapes]
		r.scores = collect.Latest(r.scores, score{shape, min(overall.Load(), highestScore), overall}, shapesPerRow)
		i = len(r.scores) - 1
	}
	s := &r.scores[i]
	if r.takes == 0 {
		s.points = max(s.points, min(s.overall.Load(), highestScore))
	}
	return s
}

func (s *score) add(points int32) {
	s.points = min(max(s.points+points, 0), highestScore)
	s.overall.Store(min(max(s.overall.Load()+points, 0), highestOverall)) // a point that is lost to a race does no harm
}

// credit is for a row that was read before a write. Unless it is the written one, it may have been a page's, and says nothing of other rows.
func (r *row) credit(written bool) {
	for i := range r.scores {
		if s := &r.scores[i]; written {
			s.add(-writeCredit)
		} else {
			s.points = max(s.points-writeCredit, 0)
		}
	}
}

func (t *turn) isBrowsing() bool {
	return !t.Rule.AlwaysLock && t.row.score(t.Shape).points >= browsingScore
}
