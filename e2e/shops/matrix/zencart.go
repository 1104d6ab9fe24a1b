package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"
)

// zenCart is Zen Cart 2. It needs the flat rate and money order modules, which a new shop has, and -admin-url.
// It has no guests, so each buyer opens an account. Its time zone is set in a file, so no case changes it.
type zenCart struct {
	site
	sale     sale
	products map[item]int
	// coupon is the code of the sale's coupon, and lastOrder the id of the last order before the sale.
	coupon    string
	lastOrder int
	// deleted has the cancelled orders, of which the shop keeps nothing. Clerk guards it.
	deleted []order
	clerk   sync.Mutex
}

func init() { shops["zencart"] = func(s site) shop { return &zenCart{site: s} } }

func (z *zenCart) stage(ctx context.Context, s sale) (err error) {
	if _, variants := s.stock[red]; variants || s.stocking == productBackorders || s.abroad || s.lowStock > 0 {
		return errNoSuchCase
	}
	z.sale, z.deleted, z.products, z.coupon = s, nil, map[item]int{}, fmt.Sprint("M", time.Now().UnixMilli())
	const set = "UPDATE #_configuration SET configuration_value = '%t' WHERE configuration_key IN (%s)"
	err = z.exec(ctx,
		fmt.Sprintf(set, s.stocking == shopBackorders, "'STOCK_ALLOW_CHECKOUT'"),
		fmt.Sprintf(set, s.stocking != untracked, "'STOCK_CHECK', 'STOCK_LIMITED'"),
		"INSERT IGNORE INTO #_categories (categories_id) VALUES (9000)",
		"INSERT IGNORE INTO #_categories_description (categories_id, categories_name, categories_description) VALUES (9000, 'Matrix', '')",
		fmt.Sprintf(`INSERT INTO #_coupons (coupon_code, coupon_amount, coupon_start_date, coupon_expire_date, uses_per_coupon)
			VALUES ('%s', 1, '2020-01-01', '2099-01-01', %d)`, z.coupon, max(s.couponLimit, 0)),
		"INSERT INTO #_coupons_description (coupon_id, language_id, coupon_name) VALUES (LAST_INSERT_ID(), 1, 'Matrix')")
	if err != nil {
		return err
	}
	for name, units := range s.stock {
		err = z.exec(ctx,
			fmt.Sprintf(`INSERT INTO #_products (products_model, products_quantity, products_price, products_weight, products_status, master_categories_id)
				VALUES ('%s', %d, 10, 1, 1, 9000)`, name, units),
			fmt.Sprintf("INSERT INTO #_products_description (products_id, products_name) VALUES (LAST_INSERT_ID(), '%s')", name),
			"INSERT INTO #_products_to_categories SELECT MAX(products_id), 9000 FROM #_products")
		if err != nil {
			return err
		}
		if z.products[name], err = z.number(ctx, "SELECT MAX(products_id) FROM #_products"); err != nil {
			return err
		}
	}
	z.lastOrder, err = z.number(ctx, "SELECT COALESCE(MAX(orders_id), 0) FROM #_orders")
	return err
}

func (z *zenCart) page(name string) string { return z.url + "/index.php?main_page=" + name }

func (z *zenCart) look(ctx context.Context, visitor *browser) error {
	shown, err := visitor.get(ctx, z.page(fmt.Sprint("product_info&products_id=", z.products[product])))
	// The shop takes a product off sale when it runs out.
	if strings.Contains(shown.body, "productInfoNoProductMainContent") {
		return nil
	}
	return err
}

const zenToken = `name="securityToken" value="(\w+)"`

// submit posts a form with the session's token, which any page with a form has.
func (z *zenCart) submit(ctx context.Context, b *buyer, from page, to string, form url.Values) (page, error) {
	token, err := from.find(zenToken)
	if err != nil {
		return page{}, err
	}
	form.Set("securityToken", token)
	return b.post(ctx, z.page(to), form)
}

func (z *zenCart) fill(ctx context.Context, b *buyer) error {
	shown, err := b.get(ctx, z.page("create_account"))
	if err != nil {
		return err
	}
	_, err = z.submit(ctx, b, shown, "create_account", fields("action", "process", "email_address", b.email, "firstname", "Ann", "lastname", "Buyer",
		"street_address", "1 Main Street", "city", "Miami", "postcode", "33101", "state", "Florida", "zone_id", "18", "zone_country_id", "223",
		"telephone", "5550100", "password", b.email, "confirmation", b.email, "email_format", "TEXT"))
	if err != nil {
		return err
	}
	for _, l := range b.lines {
		if err := z.add(ctx, b, l); err != nil {
			return err
		}
	}
	return z.confirm(ctx, b)
}

func (z *zenCart) add(ctx context.Context, b *buyer, l line) error {
	id := strconv.Itoa(z.products[l.item])
	shown, err := b.get(ctx, z.page("product_info&products_id="+id))
	if err == nil {
		_, err = z.submit(ctx, b, shown, "product_info&action=add_product&products_id="+id, fields("products_id", id, "cart_quantity", strconv.Itoa(l.units)))
	}
	return err
}

// confirm goes from the cart to the last page of the checkout, which is the last to check the stock.
func (z *zenCart) confirm(ctx context.Context, b *buyer) error {
	shown, err := b.get(ctx, z.page("checkout_shipping"))
	if err != nil {
		return err
	}
	if shown, err = z.submit(ctx, b, shown, "checkout_shipping", fields("action", "process", "shipping", "flat_flat")); err != nil {
		return err
	}
	form := fields("payment", "moneyorder")
	if z.sale.couponLimit != 0 {
		form.Set("dc_redeem_code", z.coupon)
	}
	if shown, err = z.submit(ctx, b, shown, "checkout_confirmation", form); err != nil {
		return err
	}
	_, err = shown.find(`(main_page=checkout_process)`)
	return err
}

func (z *zenCart) order(ctx context.Context, b *buyer) error {
	b.pause()
	shown, err := b.get(ctx, z.page("checkout_process"))
	if landed := shown.url; err == nil && landed.Query().Get("main_page") != "checkout_success" {
		return errors.New("sent back to " + landed.RequestURI())
	}
	return err
}

func (z *zenCart) reconsider(ctx context.Context, b *buyer) error {
	if err := z.add(ctx, b, line{extra, 1}); err != nil {
		return err
	}
	if err := z.confirm(ctx, b); err != nil {
		return err
	}
	if _, err := b.get(ctx, z.page(fmt.Sprint("shopping_cart&action=remove_product&product_id=", z.products[extra]))); err != nil {
		return err
	}
	return z.confirm(ctx, b)
}

func (z *zenCart) restock(ctx context.Context, units int) error {
	return z.supply(ctx, fmt.Sprintf("UPDATE #_products SET products_quantity = products_quantity + %d WHERE products_id = %d", units, z.products[product]))
}

// cancel deletes the order, which is the only way to have its units put back.
func (z *zenCart) cancel(ctx context.Context, b *buyer) error {
	z.clerk.Lock()
	defer z.clerk.Unlock()
	id, err := z.number(ctx, fmt.Sprintf("SELECT orders_id FROM #_orders WHERE customers_email_address = '%s'", b.email))
	if err != nil {
		return err
	}
	saved, err := z.orders(ctx, fmt.Sprintf(zenOrders, true, "=", id))
	if err != nil {
		return err
	}
	z.deleted = append(z.deleted, saved...)
	admin := newBrowser()
	shown, err := admin.get(ctx, z.adminURL+"/index.php?cmd=login")
	if err != nil {
		return err
	}
	token, err := shown.find(zenToken)
	if err != nil {
		return err
	}
	login := fields("securityToken", token, "action", "do"+token, "admin_name", z.adminUser, "admin_pass", z.adminPassword)
	if _, err = admin.post(ctx, z.adminURL+"/index.php?cmd=login&camefrom=orders.php", login); err != nil {
		return err
	}
	_, err = admin.post(ctx, fmt.Sprint(z.adminURL, "/index.php?cmd=orders&action=deleteconfirm&oID=", id),
		fields("securityToken", token, "oID", strconv.Itoa(id), "restock", "1"))
	return err
}

const zenOrders = `SELECT o.orders_id, o.customers_email_address,
	EXISTS (SELECT 1 FROM #_orders_total t WHERE t.orders_id = o.orders_id AND t.class = 'ot_coupon'), %t, l.products_model, l.products_quantity
	FROM #_orders o LEFT JOIN #_orders_products l ON l.orders_id = o.orders_id WHERE o.orders_id %s %d`

func (z *zenCart) books(ctx context.Context) (b books, err error) {
	if b.orders, err = z.orders(ctx, fmt.Sprintf(zenOrders, false, ">", z.lastOrder)); err != nil {
		return b, err
	}
	b.orders = append(b.orders, z.deleted...)
	if b.couponUses, err = z.number(ctx, "SELECT COUNT(*) FROM #_coupon_redeem_track WHERE order_id > "+strconv.Itoa(z.lastOrder)); err != nil || z.sale.stocking == untracked {
		return b, err
	}
	b.left, err = z.stock(ctx, fmt.Sprint("SELECT products_model, products_quantity FROM #_products ORDER BY products_id DESC LIMIT ", len(z.products)))
	return b, err
}
