package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// tally is what an outcome comes to.
type tally struct {
	orders, discounts, cancelled, refused, mailed int
	// broken counts orders that differ from the basket, or from what the buyer was told.
	broken        int
	mailedRefused int
	sold          map[item]int
}

func (o *outcome) tally() tally {
	t := tally{orders: len(o.orders), sold: map[item]int{}}
	byBuyer := map[string][]order{}
	for _, saved := range o.orders {
		byBuyer[saved.email] = append(byBuyer[saved.email], saved)
		if saved.discounted {
			t.discounts++
		}
		if saved.cancelled {
			t.cancelled++
			continue
		}
		for name, units := range saved.units {
			t.sold[name] += units
		}
	}
	for i, b := range o.customers {
		saved, thanked := byBuyer[b.email], o.told[i] == nil
		if thanked && (len(saved) != 1 || !b.wanted(saved[0])) || !thanked && len(saved) > 0 {
			t.broken++
		}
		if !thanked {
			t.refused++
		}
		if o.mailed[b.email] {
			t.mailed++
		}
		if o.mailed[b.email] && !thanked {
			t.mailedRefused++
		}
	}
	return t
}

// wanted reports whether an order has just what the buyer's basket had.
func (b *buyer) wanted(saved order) bool {
	basket := map[item]int{}
	for _, l := range b.lines {
		basket[l.item] += l.units
	}
	return maps.Equal(basket, saved.units)
}

// wrong lists the ways in which the outcome is not the right one.
func (o *outcome) wrong() (wrong []string) {
	t := o.tally()
	expect := func(what string, got, want int) {
		if got != want {
			wrong = append(wrong, fmt.Sprintf("%s: %d, not %d", what, got, want))
		}
	}
	if o.couponLimit == 0 {
		expect("orders", t.orders, o.right)
	} else {
		expect("discounts", t.discounts, o.right)
		expect("the coupon's count", o.couponUses, t.discounts)
	}
	supply := maps.Clone(o.stock)
	if o.busy {
		supply[product] += restocked
		expect("cancelled orders", t.cancelled, cancellations)
	}
	for _, name := range slices.Sorted(maps.Keys(o.left)) {
		expect("stock of "+string(name), o.left[name], supply[name]-t.sold[name])
	}
	expect("broken orders", t.broken, 0)
	expect("refused buyers with mail", t.mailedRefused, 0)
	expect("late refusals", o.late, 0)
	expect("other errors", len(o.faults), 0)
	return wrong
}

func (o *outcome) String() string {
	t := o.tally()
	var left []string
	for _, name := range slices.Sorted(maps.Keys(o.left)) {
		left = append(left, fmt.Sprintf("%s %d", name, o.left[name]))
	}
	verdict := "right"
	if wrong := o.wrong(); wrong != nil {
		verdict = "WRONG: " + strings.Join(wrong, "; ")
	}
	return fmt.Sprintf("%2d orders, %2d discounts, %2d refused, %2d mailed, %2d pages, %4.1f s, left: %s; %s",
		t.orders, t.discounts, t.refused, t.mailed, o.pages, o.took.Seconds(), strings.Join(left, ", "), verdict)
}

// messages returns what buyers and others were told, each with how many times.
func (o *outcome) messages() (messages []string) {
	times := map[string]int{}
	for _, err := range slices.Concat(o.told, o.faults) {
		if err != nil {
			times[err.Error()]++
		}
	}
	for _, text := range slices.Sorted(maps.Keys(times)) {
		messages = append(messages, fmt.Sprintf("%d times: %q", times[text], text))
	}
	return messages
}
