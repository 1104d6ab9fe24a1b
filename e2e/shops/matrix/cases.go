package main

import "time"

// stocking is how a shop is told to treat a stock that has run out.
type stocking int

const (
	tracked stocking = iota
	productBackorders
	shopBackorders
	untracked
)

const (
	crowd = 20
	// unlimited is the uses of a coupon with no limit.
	unlimited = -1
	// otherZone is the shop's time zone in a sale abroad. It is behind the server's, where a stale order looks older than it is.
	otherZone = "America/Los_Angeles"
)

// sale is one case of the matrix.
type sale struct {
	name     string
	stock    map[item]int
	stocking stocking
	// lowStock is the level below which the shop notes that the product is running out, or 0 for the shop's default.
	lowStock int
	// baskets has what the buyers want, in rotation.
	baskets [][]line
	buyers  int
	// gap is the time from one buyer's last step to the next one's.
	gap time.Duration
	// couponLimit is the limit of the coupon that every buyer enters, or 0 if there is none.
	couponLimit int
	// reconsiders has each buyer turn back once. Busy adds a restock and cancellations.
	reconsiders, busy bool
	// paysLater has the payment come in a request of its own, and abroad puts the shop in otherZone.
	paysLater, abroad bool
	// right is how many orders there must be or, with a coupon, how many discounts.
	right int
}

// sellsOut reports whether the sale ends with nothing left, so that it is worth repeating.
func (s sale) sellsOut() bool { return s.right < s.buyers || s.stock[product] == crowd }

func sales() []sale {
	five, plenty := map[item]int{product: 5}, map[item]int{product: 500}
	variants := [][]line{{{red, 1}}, {{blue, 1}}}
	all := []sale{
		{name: "at-once", stock: five, right: 5},
		{name: "apart", stock: five, gap: 300 * time.Millisecond, right: 5},
		{name: "two-units", stock: five, baskets: [][]line{{{product, 2}}}, right: 2},
		{name: "variants", stock: map[item]int{red: 2, blue: 3}, baskets: variants, right: 5},
		{name: "basket", stock: map[item]int{extra: crowd, product: 5}, baskets: [][]line{{{extra, 1}, {product, 1}}}, right: 5},
		{name: "low-stock", stock: map[item]int{product: 10}, lowStock: 20, right: 10},
		{name: "one-each", stock: map[item]int{product: crowd}, right: crowd},
		{name: "comes-back", stock: map[item]int{extra: 500, product: 1}, buyers: 1, reconsiders: true, right: 1},
		{name: "busy", stock: plenty, gap: 50 * time.Millisecond, busy: true, right: crowd},
		{name: "ample-variants", stock: map[item]int{red: 500, blue: 500}, baskets: variants, right: crowd},
		{name: "product-backorders", stock: five, stocking: productBackorders, right: crowd},
		{name: "only-backorders", stock: map[item]int{product: 0}, stocking: productBackorders, right: crowd},
		{name: "shop-backorders", stock: five, stocking: shopBackorders, right: crowd},
		{name: "untracked", stock: five, stocking: untracked, right: crowd},
		{name: "coupon-5", stock: plenty, couponLimit: 5, right: 5},
		{name: "coupon-500", stock: plenty, couponLimit: 500, right: crowd},
		{name: "coupon-unlimited", stock: plenty, couponLimit: unlimited, right: crowd},
		{name: "pays-later", stock: five, paysLater: true, right: 5},
		{name: "abroad", stock: five, abroad: true, right: 5},
	}
	for i := range all {
		if all[i].baskets == nil {
			all[i].baskets = [][]line{{{product, 1}}}
		}
		if all[i].buyers == 0 {
			all[i].buyers = crowd
		}
	}
	return all
}
