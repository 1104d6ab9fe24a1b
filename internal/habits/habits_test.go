package habits

import (
	"strconv"
	"testing"

	"stockgate/rules"
)

const page, checkout Shape = 1, 2

func row(id int) rules.Row {
	return rules.Row{Counter: "shop.stock.qty", Key: rules.NewKey(strconv.Itoa(id))}
}

func look(h *Habits, shape Shape, r rules.Row, times int) {
	for range times {
		h.Looked(shape, r)
	}
}

func TestBrowsingStartsAndStops(t *testing.T) {
	h := New()
	if look(h, page, row(1), browsingScore-1); h.Browsing(page, row(1)) {
		t.Fatal("two looks count as browsing")
	}
	if look(h, page, row(1), 1000); !h.Browsing(page, row(1)) {
		t.Fatal("a thousand looks do not count as browsing")
	}
	purchases := 0
	for ; h.Browsing(page, row(1)) && purchases < 100; purchases++ {
		h.Looked(page, row(1))
		h.Bought([]Shape{page}, row(1))
	}
	if purchases != 5 {
		t.Errorf("reads queue again after %d purchases, want 5", purchases)
	}
}

func TestShapesAndRowsAreApart(t *testing.T) {
	h := New()
	h.Browsing(page, row(2))
	look(h, page, row(1), 10)
	if h.Browsing(checkout, row(1)) || h.Browsing(page, row(2)) {
		t.Error("browsing spread to another shape, or to a row with a habit of its own")
	}
	if !h.Browsing(page, row(3)) {
		t.Error("a new row does not start with its shape's habit")
	}
	for range 10 {
		h.Bought([]Shape{checkout}, row(1))
	}
	if !h.Browsing(page, row(1)) {
		t.Error("the checkout's writes made the product page queue")
	}
}

func TestMemoryIsBounded(t *testing.T) {
	h := New()
	for i := range 3 * rememberedRows {
		h.Looked(Shape(i), row(i))
		h.Looked(Shape(i), row(0))
	}
	hot, _ := h.rows.Peek(row(0))
	if h.rows.Len() != rememberedRows || h.shapes.Len() != rememberedShapes || len(hot) != shapesPerRow {
		t.Errorf("kept %d rows, %d shapes and %d shapes of one row", h.rows.Len(), h.shapes.Len(), len(hot))
	}
}
