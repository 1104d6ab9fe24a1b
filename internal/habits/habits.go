// Package habits tells browsing from buying. A product page and a checkout can
// send the same SQL, so the only sign is whether writes follow the reads.
package habits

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

// Habits scores each shape of read on each row. A row that is new to a shape
// starts with the shape's score over all rows. It is safe for concurrent use.
type Habits struct {
	mu     sync.Mutex
	rows   *simplelru.LRU[rules.Row, []habit]
	shapes *simplelru.LRU[Shape, int]
}

type habit struct {
	shape Shape
	score int
}

// New returns Habits that take every read for a purchase.
func New() *Habits {
	rows, _ := simplelru.NewLRU[rules.Row, []habit](rememberedRows, nil) // fails only for a size below 1
	shapes, _ := simplelru.NewLRU[Shape, int](rememberedShapes, nil)
	return &Habits{rows: rows, shapes: shapes}
}

// Browsing reports whether reads of this shape on this row keep ending without a write.
func (h *Habits) Browsing(shape Shape, row rules.Row) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.habit(shape, row).score >= browsingScore
}

// Looked notes a read that has led to no write so far.
func (h *Habits) Looked(shape Shape, row rules.Row) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.add(h.habit(shape, row), 1)
}

// Bought notes a write that followed reads of these shapes. With none given,
// as for a pool, it may have followed any read of the row.
func (h *Habits) Bought(shapes []Shape, row rules.Row) {
	h.mu.Lock()
	defer h.mu.Unlock()
	habits, _ := h.rows.Peek(row)
	for i := range habits {
		if shapes == nil || slices.Contains(shapes, habits[i].shape) {
			h.add(&habits[i], -writeCredit)
		}
	}
}

func (h *Habits) habit(shape Shape, row rules.Row) *habit {
	habits, _ := h.rows.Get(row)
	i := slices.IndexFunc(habits, func(h habit) bool { return h.shape == shape })
	if i < 0 {
		score, _ := h.shapes.Get(shape)
		habits = append(habits[max(len(habits)-shapesPerRow+1, 0):], habit{shape, score})
		i = len(habits) - 1
		h.rows.Add(row, habits)
	}
	return &habits[i]
}

func (h *Habits) add(habit *habit, points int) {
	overall, _ := h.shapes.Get(habit.shape)
	h.shapes.Add(habit.shape, min(max(overall+points, 0), highestScore))
	habit.score = min(max(habit.score+points, 0), highestScore)
}
