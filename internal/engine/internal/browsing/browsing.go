// Package browsing tells browsing from buying. A product page and a checkout can
// send the same SQL, so the only sign is whether writes follow the reads.
package browsing

import (
	"slices"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"stockgate/rules"
)

// A read that leads to no write adds one to a score, and a write takes off two.
// So reads queue while about half of them or more lead to a write, a few idle
// holders are enough to stop that, and a few purchases to start it again.
const (
	browsingScore = 3
	highestScore  = 8
	writeCredit   = 2

	rememberedRows   = 20_000
	rememberedShapes = 4096
	shapesPerRow     = 8
)

// Shape identifies a statement's shape.
type Shape uint64

// Scores has a score for each shape of read on each row. A row that is new to a shape
// starts with the shape's score over all rows. It is safe for concurrent use.
type Scores struct {
	mu     sync.Mutex
	rows   *simplelru.LRU[rules.Row, []rowScore]
	shapes *simplelru.LRU[Shape, int]
}

type rowScore struct {
	shape Shape
	score int
}

// New returns Scores that take every read for a purchase.
func New() *Scores {
	rows, _ := simplelru.NewLRU[rules.Row, []rowScore](rememberedRows, nil) // fails only for a size below 1
	shapes, _ := simplelru.NewLRU[Shape, int](rememberedShapes, nil)
	return &Scores{rows: rows, shapes: shapes}
}

// Browsing reports whether reads of this shape on this row keep ending without a write.
func (s *Scores) Browsing(shape Shape, row rules.Row) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rowScore(shape, row).score >= browsingScore
}

// Looked notes a read that has led to no write so far.
func (s *Scores) Looked(shape Shape, row rules.Row) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.add(s.rowScore(shape, row), 1)
}

// Bought notes a write that followed reads of these shapes. With none given,
// as for a pool, it may have followed any read of the row.
func (s *Scores) Bought(shapes []Shape, row rules.Row) {
	s.mu.Lock()
	defer s.mu.Unlock()
	scores, _ := s.rows.Peek(row)
	for i := range scores {
		if shapes == nil || slices.Contains(shapes, scores[i].shape) {
			s.add(&scores[i], -writeCredit)
		}
	}
}

func (s *Scores) rowScore(shape Shape, row rules.Row) *rowScore {
	scores, _ := s.rows.Get(row)
	i := slices.IndexFunc(scores, func(r rowScore) bool { return r.shape == shape })
	if i < 0 {
		score, _ := s.shapes.Get(shape)
		scores = append(scores[max(len(scores)-shapesPerRow+1, 0):], rowScore{shape, score})
		i = len(scores) - 1
		s.rows.Add(row, scores)
	}
	return &scores[i]
}

func (s *Scores) add(rowScore *rowScore, points int) {
	overall, _ := s.shapes.Get(rowScore.shape)
	s.shapes.Add(rowScore.shape, min(max(overall+points, 0), highestScore))
	rowScore.score = min(max(rowScore.score+points, 0), highestScore)
}
