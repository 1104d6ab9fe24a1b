package browsing

import (
	"strconv"
	"testing"

	"stockgate/rules"
)

const page, checkout Shape = 1, 2

func row(id int) rules.Row {
	return rules.Row{Counter: "shop.stock.qty", Key: rules.NewKey(strconv.Itoa(id))}
}

func look(s *Scores, shape Shape, r rules.Row, times int) {
	for range times {
		s.Looked(shape, r)
	}
}

func TestBrowsingStartsAndStops(t *testing.T) {
	s := New()
	if look(s, page, row(1), browsingScore-1); s.Browsing(page, row(1)) {
		t.Fatal("two looks count as browsing")
	}
	if look(s, page, row(1), 1000); !s.Browsing(page, row(1)) {
		t.Fatal("a thousand looks do not count as browsing")
	}
	purchases := 0
	for ; s.Browsing(page, row(1)) && purchases < 100; purchases++ {
		s.Looked(page, row(1))
		s.Bought([]Shape{page}, row(1))
	}
	if purchases != 5 {
		t.Errorf("reads queue again after %d purchases, want 5", purchases)
	}
}

func TestShapesAndRowsAreApart(t *testing.T) {
	s := New()
	s.Browsing(page, row(2))
	look(s, page, row(1), 10)
	if s.Browsing(checkout, row(1)) || s.Browsing(page, row(2)) {
		t.Error("browsing spread to another shape, or to a row with a rowScore of its own")
	}
	if !s.Browsing(page, row(3)) {
		t.Error("a new row does not start with its shape's rowScore")
	}
	for range 10 {
		s.Bought([]Shape{checkout}, row(1))
	}
	if !s.Browsing(page, row(1)) {
		t.Error("the checkout's writes made the product page queue")
	}
}

func TestMemoryIsBounded(t *testing.T) {
	s := New()
	for i := range 3 * rememberedRows {
		s.Looked(Shape(i), row(i))
		s.Looked(Shape(i), row(0))
	}
	hot, _ := s.rows.Peek(row(0))
	if s.rows.Len() != rememberedRows || s.shapes.Len() != rememberedShapes || len(hot) != shapesPerRow {
		t.Errorf("kept %d rows, %d shapes and %d shapes of one row", s.rows.Len(), s.shapes.Len(), len(hot))
	}
}
