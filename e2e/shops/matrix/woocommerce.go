package main

// WooCommerce needs guest checkout, coupons, and an administrator who logs in at wp-login.php. Either order store will do.
// The driver turns on cash on delivery, and PayPal Standard for orders that stay unpaid. It never follows the link to PayPal.

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"time"
)

func init() {
	for name, classic := range map[string]bool{"woocommerce": false, "woocommerce-classic": true} {
		shops[name] = func(s site) shop {
			s.prefix = cmp.Or(s.prefix, "wp_")
			return &woocommerce{site: s, classic: classic}
		}
	}
}

type woocommerce struct {
	site
	// classic chooses the checkout of the shortcode over that of the blocks.
	classic      bool
	checkoutPage int
	admin        *browser

	sale sale
	// tag is in the names of the sale's goods, and is its coupon's code.
	tag   string
	goods map[item]int
	// shown is the product that lookers load.
	shown int
	// nonces has each buyer's for the classic checkout, and placed the id of each buyer's order.
	nonces, placed sync.Map
}

// rest returns the address of a route, which works with any permalinks.
func (w *woocommerce) rest(route string) string { return w.url + "/?rest_route=/" + route }

// save posts to the back office's API, and returns the id of what it saved.
func (w *woocommerce) save(ctx context.Context, route, body string) (int, error) {
	p, err := w.admin.postJSON(ctx, w.rest(route), body)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", route, err)
	}
	saved, _ := decode[struct{ ID int }](p) // settings have no number
	return saved.ID, nil
}

func (w *woocommerce) logIn(ctx context.Context) error {
	w.admin = newBrowser()
	nonceURL := cmp.Or(w.adminURL, w.url+"/wp-admin") + "/admin-ajax.php?action=rest-nonce"
	nonce, err := w.admin.post(ctx, w.url+"/wp-login.php", url.Values{"log": {w.adminUser}, "pwd": {w.adminPassword}, "redirect_to": {nonceURL}})
	if err != nil || nonce.url.String() != nonceURL {
		w.admin = nil
		return fmt.Errorf("cannot log in: %s", cmp.Or(nonce.words(), fmt.Sprint(err)))
	}
	w.admin.header.Set("X-WP-Nonce", nonce.body)
	if w.classic {
		if w.checkoutPage, err = w.save(ctx, "wp/v2/pages", `{"title":"Classic checkout","status":"publish","content":"[woocommerce_checkout]"}`); err != nil {
			return err
		}
	}
	return w.exec(ctx, `REPLACE INTO #_options (option_name, option_value) VALUES
		('woocommerce_cod_settings', 'a:2:{s:7:"enabled";s:3:"yes";s:18:"enable_for_virtual";s:3:"yes";}'),
		('woocommerce_paypal_settings', 'a:3:{s:7:"enabled";s:3:"yes";s:5:"email";s:16:"shop@example.org";s:8:"testmode";s:3:"yes";}')`)
}

// stage makes new goods for each sale, through the back office's API.
func (w *woocommerce) stage(ctx context.Context, s sale) (err error) {
	if s.stocking == shopBackorders {
		return errNoSuchCase
	}
	if w.admin == nil {
		if err := w.logIn(ctx); err != nil {
			return err
		}
	}
	w.sale, w.tag, w.goods = s, fmt.Sprint("sale", time.Now().UnixMilli()), map[item]int{}
	save := func(route, body string) (id int) {
		if err == nil {
			id, err = w.save(ctx, route, body)
		}
		return id
	}
	zone, backorders := "UTC", "no"
	if s.abroad {
		zone = otherZone
	}
	if s.stocking == productBackorders {
		backorders = "yes"
	}
	save("wp/v2/settings", fmt.Sprintf(`{"timezone":%q}`, zone))
	if s.couponLimit != 0 {
		save("wc/v3/coupons", fmt.Sprintf(`{"code":%q,"amount":"1","usage_limit":%d}`, w.tag, max(s.couponLimit, 0)))
	}
	if _, varies := s.stock[red]; varies {
		w.shown = save("wc/v3/products", fmt.Sprintf(`{"name":%q,"type":"variable","attributes":[{"name":"colour","variation":true,"options":["red","blue"]}]}`, w.tag))
	}
	for name, units := range s.stock {
		fields := fmt.Sprintf(`"sku":"%s-%s","regular_price":"10","virtual":true,"manage_stock":%t,"stock_quantity":%d,"backorders":%q,"low_stock_amount":%d`,
			w.tag, name, s.stocking != untracked, units, backorders, s.lowStock)
		if name == red || name == blue {
			w.goods[name] = save(fmt.Sprintf("wc/v3/products/%d/variations", w.shown), fmt.Sprintf(`{%s,"attributes":[{"name":"colour","option":%q}]}`, fields, name))
		} else {
			w.goods[name] = save("wc/v3/products", fmt.Sprintf(`{%s,"name":%q}`, fields, name))
		}
	}
	w.shown = cmp.Or(w.goods[product], w.shown)
	return err
}

func (w *woocommerce) look(ctx context.Context, visitor *browser) error {
	_, err := visitor.get(ctx, fmt.Sprintf("%s/?post_type=product&p=%d", w.url, w.shown))
	return err
}

// restock is a stock feed. The back office can only set the stock, which would undo the sales in between.
func (w *woocommerce) restock(ctx context.Context, units int) error {
	return w.supply(ctx, fmt.Sprintf("UPDATE #_postmeta SET meta_value = meta_value + %d WHERE post_id = %d AND meta_key = '_stock'", units, w.goods[product]))
}

func (w *woocommerce) cancel(ctx context.Context, b *buyer) error {
	id, _ := w.placed.Load(b)
	_, err := w.save(ctx, fmt.Sprint("wc/v3/orders/", id), `{"status":"cancelled"}`)
	return err
}

func (w *woocommerce) books(ctx context.Context) (b books, err error) {
	sql := strings.NewReplacer("$tag", w.tag, "$first", fmt.Sprint(w.shown), "$busy", fmt.Sprint(w.sale.busy)).Replace
	ownTables, err := w.number(ctx, "SELECT COUNT(*) FROM #_options WHERE option_name = 'woocommerce_custom_orders_table_enabled' AND option_value = 'yes'")
	if err != nil {
		return b, err
	}
	orders := "SELECT id, status, billing_email email FROM #_wc_orders"
	if ownTables == 0 {
		orders = "SELECT ID id, post_status status, meta_value email FROM #_posts JOIN #_postmeta ON post_id = ID AND meta_key = '_billing_email'"
	}
	// Orders and products share one series of ids. Outside a busy sale, a cancelled order is one that its buyer never paid.
	if b.orders, err = w.orders(ctx, sql(`SELECT o.id, o.email,
		EXISTS (SELECT 1 FROM #_woocommerce_order_items c WHERE c.order_id = o.id AND c.order_item_type = 'coupon'), o.status = 'wc-cancelled',
		SUBSTRING_INDEX(sku.meta_value, '-', -1), q.meta_value
		FROM (`+orders+`) o
		LEFT JOIN #_woocommerce_order_items l ON l.order_id = o.id AND l.order_item_type = 'line_item'
		LEFT JOIN #_woocommerce_order_itemmeta q ON q.order_item_id = l.order_item_id AND q.meta_key = '_qty'
		LEFT JOIN #_postmeta sku ON sku.meta_key = '_sku' AND sku.post_id = (SELECT MAX(m.meta_value + 0) FROM #_woocommerce_order_itemmeta m
			WHERE m.order_item_id = l.order_item_id AND m.meta_key IN ('_product_id', '_variation_id'))
		WHERE o.id > $first AND (o.status IN ('wc-processing', 'wc-on-hold', 'wc-completed') OR o.status = 'wc-cancelled' AND $busy)`)); err != nil {
		return b, err
	}
	if b.left, err = w.stock(ctx, sql(`SELECT SUBSTRING_INDEX(sku.meta_value, '-', -1), s.meta_value FROM #_postmeta sku
		JOIN #_postmeta s ON s.post_id = sku.post_id AND s.meta_key = '_stock' AND s.meta_value IS NOT NULL
		WHERE sku.meta_key = '_sku' AND sku.meta_value LIKE '$tag-%'`)); err != nil {
		return b, err
	}
	b.couponUses, err = w.number(ctx, sql(`SELECT COALESCE(MAX(meta_value), 0) FROM #_posts JOIN #_postmeta ON post_id = ID AND meta_key = 'usage_count'
		WHERE post_type = 'shop_coupon' AND post_title = '$tag'`))
	return b, err
}
