package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// vendure is Vendure 3. It needs a shipping method to Ireland, and a payment method that settles at once, with the code card.
// The sale's goods are variants of one product. Its time zone is that of its process, so no case changes it.
type vendure struct {
	site
	sale     sale
	clerk    *browser
	variants map[item]string
	// code is the product's slug and the coupon's code.
	code      string
	lastOrder int
}

func init() { shops["vendure"] = func(s site) shop { return &vendure{site: s} } }

// answer has the fields that any query asks for.
type answer struct {
	ID, Message string
	Options     []answer
}

// ask runs one field of a query or a mutation. An error that is part of the result counts too.
func ask(ctx context.Context, visitor *browser, api, kind, field string) (answer, error) {
	body, _ := json.Marshal(map[string]string{"query": kind + " { result: " + field + " }"}) // text always encodes
	shown, err := visitor.postJSON(ctx, api, string(body))
	if err != nil {
		return answer{}, err
	}
	if token := shown.header.Get("vendure-auth-token"); token != "" {
		visitor.header.Set("Authorization", "Bearer "+token)
	}
	reply, err := decode[struct {
		Data   struct{ Result answer }
		Errors []answer
	}](shown)
	if problem := append(reply.Errors, reply.Data.Result)[0].Message; problem != "" {
		err = errors.New(problem)
	}
	return reply.Data.Result, err
}

const orError = " { ... on ErrorResult { message } }"

func (v *vendure) manage(ctx context.Context, field string) (answer, error) {
	// Each call has a browser of its own, since several may run at once.
	clerk := newBrowser()
	clerk.client, clerk.header = v.clerk.client, v.clerk.header.Clone()
	return ask(ctx, clerk, v.adminURL, "mutation", field)
}

func (v *vendure) stage(ctx context.Context, s sale) (err error) {
	if s.abroad || s.lowStock > 0 {
		return errNoSuchCase
	}
	v.sale, v.code, v.clerk, v.adminURL = s, fmt.Sprint("m", time.Now().UnixMilli()), newBrowser(), cmp.Or(v.adminURL, v.url+"/admin-api")
	if _, err := ask(ctx, v.clerk, v.adminURL, "mutation", fmt.Sprintf("login(username: %q, password: %q)"+orError, v.adminUser, v.adminPassword)); err != nil {
		return err
	}
	threshold, limit := 0, "null"
	if s.stocking == shopBackorders {
		threshold = -1000
	}
	if s.couponLimit > 0 {
		limit = fmt.Sprint(s.couponLimit)
	}
	_, err = v.manage(ctx, fmt.Sprintf(`updateGlobalSettings(input: {trackInventory: %t, outOfStockThreshold: %d}) { __typename }
		createPromotion(input: {enabled: true, couponCode: %q, usageLimit: %s, %s, conditions: [],
			actions: [{code: "order_percentage_discount", arguments: [{name: "discount", value: "10"}]}]}) { __typename }`,
		s.stocking != untracked, threshold, v.code, limit, named(v.code)))
	if err == nil {
		err = v.stageGoods(ctx)
	}
	if err == nil {
		v.lastOrder, err = v.number(ctx, "SELECT COALESCE(MAX(id), 0) FROM `#_order`")
	}
	return err
}

func named(name string) string {
	return fmt.Sprintf("translations: [{languageCode: en, name: %q}]", name)
}

func (v *vendure) stageGoods(ctx context.Context) error {
	items := slices.Sorted(maps.Keys(v.sale.stock))
	var options, variants []string
	for _, name := range items {
		options = append(options, fmt.Sprintf("{code: %q, %s}", name, named(string(name))))
	}
	goods, err := v.manage(ctx, fmt.Sprintf(`createProduct(input: {translations: [{languageCode: en, name: "Tea", slug: %q, description: ""}]}) { id }`, v.code))
	if err != nil {
		return err
	}
	group, err := v.manage(ctx, fmt.Sprintf("createProductOptionGroup(input: {code: %q, %s, options: %s}) { id options { id } }", v.code, named("Kind"), options))
	if err != nil {
		return err
	}
	for i, name := range items {
		variants = append(variants, fmt.Sprintf(`{productId: %q, optionIds: [%q], sku: %q, price: 1000, stockOnHand: %d, %s,
			useGlobalOutOfStockThreshold: %t, outOfStockThreshold: -1000}`,
			goods.ID, group.Options[i].ID, name, v.sale.stock[name], named(string(name)), v.sale.stocking != productBackorders))
	}
	_, err = v.manage(ctx, fmt.Sprintf("addOptionGroupToProduct(productId: %q, optionGroupId: %q) { id } createProductVariants(input: %s) { id }", goods.ID, group.ID, variants))
	v.variants = map[item]string{}
	for _, name := range items {
		id, failed := v.number(ctx, fmt.Sprintf("SELECT MAX(id) FROM #_product_variant WHERE sku = '%s'", name))
		v.variants[name], err = fmt.Sprint(id), cmp.Or(err, failed)
	}
	return err
}

func (v *vendure) look(ctx context.Context, visitor *browser) error {
	_, err := ask(ctx, visitor, v.url+"/shop-api", "query", fmt.Sprintf("product(slug: %q) { name variants { priceWithTax stockLevel } }", v.code))
	return err
}

// change takes steps with a buyer's order, each in a request of its own.
func (v *vendure) change(ctx context.Context, b *buyer, steps ...string) error {
	for _, step := range steps {
		if _, err := ask(ctx, b.browser, v.url+"/shop-api", "mutation", step+orError); err != nil {
			name, _, _ := strings.Cut(step, "(")
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (v *vendure) add(l line) string {
	return fmt.Sprintf("addItemToOrder(productVariantId: %q, quantity: %d)", v.variants[l.item], l.units)
}

func (v *vendure) fill(ctx context.Context, b *buyer) error {
	var steps []string
	for _, l := range b.lines {
		steps = append(steps, v.add(l))
	}
	steps = append(steps, fmt.Sprintf(`setCustomerForOrder(input: {firstName: "A", lastName: "Buyer", emailAddress: %q})`, b.email),
		`setOrderShippingAddress(input: {streetLine1: "1 Main Street", countryCode: "IE"})`, "setOrderShippingMethod(shippingMethodId: [1])")
	if v.sale.couponLimit != 0 {
		steps = append(steps, fmt.Sprintf("applyCouponCode(couponCode: %q)", v.code))
	}
	return v.change(ctx, b, steps...)
}

const toPayment = `transitionOrderToState(state: "ArrangingPayment")`

func (v *vendure) order(ctx context.Context, b *buyer) error {
	if err := v.change(ctx, b, toPayment); err != nil {
		return err
	}
	b.pause()
	return v.change(ctx, b, `addPaymentToOrder(input: {method: "card", metadata: {}})`)
}

func (v *vendure) reconsider(ctx context.Context, b *buyer) error {
	return v.change(ctx, b, toPayment, `transitionOrderToState(state: "AddingItems")`, v.add(line{extra, 1}), "removeAllOrderLines",
		v.add(b.lines[0]), "setOrderShippingMethod(shippingMethodId: [1])")
}

// restock sets what is on hand, which an order leaves as it is until it is shipped.
func (v *vendure) restock(ctx context.Context, units int) error {
	_, err := v.manage(ctx, fmt.Sprintf("updateProductVariant(input: {id: %q, stockOnHand: %d}) { id }", v.variants[product], v.sale.stock[product]+units))
	return err
}

func (v *vendure) cancel(ctx context.Context, b *buyer) error {
	id, err := v.number(ctx, fmt.Sprintf("SELECT o.id FROM `#_order` o JOIN #_customer c ON c.id = o.customerId WHERE c.emailAddress = '%s'", b.email))
	if err == nil {
		_, err = v.manage(ctx, fmt.Sprintf(`cancelOrder(input: {orderId: "%d", cancelShipping: true})`+orError, id))
	}
	return err
}

func (v *vendure) books(ctx context.Context) (saved books, err error) {
	saved.orders, err = v.orders(ctx, fmt.Sprintf(`SELECT o.id, c.emailAddress, o.id IN (SELECT orderId FROM #_order_promotions_promotion),
		o.state = 'Cancelled', v.sku, l.orderPlacedQuantity FROM `+"`#_order`"+` o JOIN #_customer c ON c.id = o.customerId
		LEFT JOIN #_order_line l ON l.orderId = o.id LEFT JOIN #_product_variant v ON v.id = l.productVariantId
		WHERE o.id > %d AND o.orderPlacedAt IS NOT NULL`, v.lastOrder))
	for _, o := range saved.orders {
		if o.discounted { // the shop keeps no count but these
			saved.couponUses++
		}
	}
	if err == nil && v.sale.stocking != untracked {
		saved.left, err = v.stock(ctx, "SELECT v.sku, s.stockOnHand - s.stockAllocated FROM #_stock_level s JOIN #_product_variant v ON v.id = s.productVariantId WHERE v.id IN ("+
			strings.Join(slices.Collect(maps.Values(v.variants)), ", ")+")")
	}
	return saved, err
}
