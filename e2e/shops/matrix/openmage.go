package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"time"
)

// openMage is OpenMage 20. It needs guest checkout, flat rate shipping and payment by check, which a new shop has, and no flat catalog.
type openMage struct {
	site
	sale sale
	// first is the id of the first of mageGoods, which the rest follow. Color is the id of that attribute.
	first, color int
	coupon       string
	// admin is logged in to the back office, where orderList is the address of the orders.
	admin     *browser
	orderList string
}

// mageParent is the configurable product that red and blue are sold under.
const mageParent item = "parent"

var mageGoods = map[item]int{product: 0, extra: 1, mageParent: 2, red: 3, blue: 4}

func init() {
	shops["openmage"] = func(s site) shop {
		s.adminURL = cmp.Or(s.adminURL, s.url+"/index.php/admin")
		return &openMage{site: s}
	}
}

func (m *openMage) id(name item) string { return strconv.Itoa(m.first + mageGoods[name]) }

// hue is the id of a variant's value of color.
func (*openMage) hue(name item) string { return strconv.Itoa(9000 + mageGoods[name]) }

func (m *openMage) stage(ctx context.Context, s sale) (err error) {
	sameSettings := m.admin != nil && s.stocking == m.sale.stocking && s.lowStock == m.sale.lowStock && s.abroad == m.sale.abroad
	m.sale, m.coupon = s, fmt.Sprint("M", time.Now().UnixMilli())
	err = m.db.QueryRowContext(ctx, m.prefixed(`SELECT attribute_id, (SELECT COALESCE(MAX(entity_id), 0) + 1 FROM #_catalog_product_entity)
		FROM #_eav_attribute WHERE attribute_code = 'color'`)).Scan(&m.color, &m.first)
	if err != nil {
		return err
	}
	zone := "UTC"
	if s.abroad {
		zone = otherZone
	}
	const set = "REPLACE INTO #_core_config_data (path, value) VALUES ('%s', %v)"
	statements := []string{
		fmt.Sprintf("SET sql_mode = '', @color = %d, @parent = %s, @code = '%s', @uses = %d", m.color, m.id(mageParent), m.coupon, max(s.couponLimit, 0)),
		fmt.Sprintf(set, "cataloginventory/item_options/backorders", s.stocking == shopBackorders),
		fmt.Sprintf(set, "cataloginventory/item_options/manage_stock", s.stocking != untracked),
		fmt.Sprintf(set, "cataloginventory/item_options/notify_stock_qty", max(s.lowStock, 1)),
		fmt.Sprintf(set, "general/locale/timezone", "'"+zone+"'"),
		"UPDATE #_salesrule SET is_active = 0 WHERE name = 'Matrix'",
		"INSERT INTO #_salesrule (name, is_active, simple_action, discount_amount, coupon_type, uses_per_coupon) VALUES ('Matrix', 1, 'by_percent', 10, 2, @uses)",
		"INSERT INTO #_salesrule_website (rule_id, website_id) VALUES (LAST_INSERT_ID(), 1)",
		"INSERT INTO #_salesrule_customer_group (rule_id, customer_group_id) VALUES (LAST_INSERT_ID(), 0)",
		"INSERT INTO #_salesrule_coupon (rule_id, code, usage_limit, is_primary) VALUES (LAST_INSERT_ID(), @code, NULLIF(@uses, 0), 1)",
		`INSERT IGNORE INTO #_eav_entity_attribute (entity_type_id, attribute_set_id, attribute_group_id, attribute_id)
			SELECT 4, 4, MIN(attribute_group_id), @color FROM #_eav_attribute_group WHERE attribute_set_id = 4`,
	}
	for _, name := range []item{product, extra, mageParent, red, blue} {
		statements = append(statements, m.goods(name)...)
	}
	if err := m.exec(ctx, statements...); err != nil || sameSettings {
		return err
	}
	return m.refresh(ctx)
}

// goods returns the statements that make one product.
func (m *openMage) goods(name item) []string {
	attribute := func(table, code, value string) string {
		return fmt.Sprintf(`INSERT INTO #_catalog_product_entity_%s (entity_type_id, attribute_id, entity_id, value)
			SELECT 4, attribute_id, @id, %s FROM #_eav_attribute WHERE entity_type_id = 4 AND attribute_code = '%s'`, table, value, code)
	}
	statements := []string{
		fmt.Sprintf("SET @id = %s, @name = '%s', @hue = %s, @own = %t", m.id(name), name, m.hue(name), m.sale.stocking == productBackorders),
		`INSERT INTO #_catalog_product_entity (entity_id, entity_type_id, attribute_set_id, type_id, sku)
			VALUES (@id, 4, 4, IF(@id = @parent, 'configurable', 'simple'), CONCAT(@name, '-', @id))`,
		"INSERT INTO #_catalog_product_website (product_id, website_id) VALUES (@id, 1)",
		attribute("varchar", "name", "@name"), attribute("decimal", "price", "10"), attribute("decimal", "weight", "1"),
		attribute("int", "status", "1"), attribute("int", "visibility", "4"), attribute("int", "tax_class_id", "0"),
		fmt.Sprintf(`INSERT INTO #_cataloginventory_stock_item (product_id, stock_id, qty, is_in_stock, backorders, use_config_backorders)
			VALUES (@id, 1, %d, 1, @own, NOT @own)`, m.sale.stock[name]),
		fmt.Sprintf("INSERT INTO #_cataloginventory_stock_status (product_id, website_id, stock_id, qty, stock_status) VALUES (@id, 1, 1, %d, 1)", m.sale.stock[name]),
	}
	switch name {
	case mageParent:
		return append(statements, "INSERT INTO #_catalog_product_super_attribute (product_id, attribute_id) VALUES (@id, @color)")
	case red, blue:
		return append(statements, attribute("int", "color", "@hue"),
			"REPLACE INTO #_eav_attribute_option (option_id, attribute_id) VALUES (@hue, @color)",
			"INSERT INTO #_eav_attribute_option_value (option_id, value) VALUES (@hue, @name)",
			"INSERT INTO #_catalog_product_super_link (product_id, parent_id) VALUES (@id, @parent)",
			"INSERT INTO #_catalog_product_relation (parent_id, child_id) VALUES (@parent, @id)")
	default:
		return statements
	}
}

const mageKey = `name="form_key" (?:type="hidden" )?value="(\w+)"`

// follow loads the address that a pattern finds on a page. Those of the back office cannot be guessed.
func (m *openMage) follow(ctx context.Context, from page, pattern string) (page, error) {
	address, err := from.find(`(http[^"' ]*/` + pattern + `[^"' ]*)`)
	if err != nil {
		return page{}, err
	}
	return m.admin.get(ctx, address)
}

// refresh logs in to the back office and empties the cache, which has the settings.
func (m *openMage) refresh(ctx context.Context) error {
	m.admin = newBrowser()
	shown, err := m.admin.get(ctx, m.adminURL)
	if err != nil {
		return err
	}
	key, err := shown.find(mageKey)
	if err != nil {
		return err
	}
	if shown, err = m.admin.post(ctx, m.adminURL, fields("form_key", key, "login[username]", m.adminUser, "login[password]", m.adminPassword)); err != nil {
		return err
	}
	for _, link := range []string{"cache/index/", "cache/flushSystem/"} {
		if shown, err = m.follow(ctx, shown, link); err != nil {
			return err
		}
	}
	if m.orderList, err = shown.find(`(http[^"]*/sales_order/index/[^"]*)`); err != nil {
		return err
	}
	return m.look(ctx, newBrowser())
}

func (m *openMage) page(path string) string { return m.url + "/index.php/" + path }

func (m *openMage) look(ctx context.Context, visitor *browser) error {
	_, err := visitor.get(ctx, m.page("catalog/product/view/id/"+m.id(product)))
	return err
}

// key returns the session's form key.
func (m *openMage) key(ctx context.Context, b *buyer) (string, error) {
	shown, err := b.get(ctx, m.page("customer/account/login"))
	if err != nil {
		return "", err
	}
	return shown.find(mageKey)
}

func (m *openMage) add(ctx context.Context, b *buyer, l line) (page, error) {
	form := fields("form_key", b.token, "product", m.id(l.item), "qty", strconv.Itoa(l.units))
	if l.item == red || l.item == blue {
		form.Set("product", m.id(mageParent))
		form.Set(fmt.Sprintf("super_attribute[%d]", m.color), m.hue(l.item))
	}
	return b.post(ctx, m.page("checkout/cart/add"), form)
}

func (m *openMage) fill(ctx context.Context, b *buyer) (err error) {
	if b.token, err = m.key(ctx, b); err != nil {
		return err
	}
	for _, l := range b.lines {
		if _, err := m.add(ctx, b, l); err != nil {
			return err
		}
	}
	if m.sale.couponLimit != 0 {
		if _, err := b.post(ctx, m.page("checkout/cart/couponPost"), fields("form_key", b.token, "coupon_code", m.coupon)); err != nil {
			return err
		}
	}
	return m.review(ctx, b)
}

// step posts one step of the checkout, whose reply must have a pattern.
func (m *openMage) step(ctx context.Context, b *buyer, name, pattern string, form url.Values) error {
	form.Set("form_key", b.token)
	shown, err := b.post(ctx, m.page("checkout/onepage/"+name), form)
	if err != nil {
		return err
	}
	if _, err := shown.find(pattern); err != nil {
		return errors.New(name + ": " + shown.words())
	}
	return nil
}

// review goes from the cart to the last step of the checkout.
func (m *openMage) review(ctx context.Context, b *buyer) error {
	billing := fields("billing[email]", b.email, "billing[firstname]", "Ann", "billing[lastname]", "Buyer", "billing[street][]", "1 Main Street",
		"billing[city]", "Leeds", "billing[postcode]", "LS1 1AA", "billing[country_id]", "GB", "billing[telephone]", "5550100", "billing[use_for_shipping]", "1")
	_, err := b.get(ctx, m.page("checkout/onepage"))
	return cmp.Or(err,
		m.step(ctx, b, "saveMethod", `^(\[\])$`, fields("method", "guest")),
		m.step(ctx, b, "saveBilling", `("goto_section":"shipping_method")`, billing),
		m.step(ctx, b, "saveShippingMethod", `("goto_section":"payment")`, fields("shipping_method", "flatrate_flatrate")),
		m.step(ctx, b, "savePayment", `("goto_section":"review")`, fields("payment[method]", "checkmo")))
}

func (m *openMage) order(ctx context.Context, b *buyer) error {
	b.pause()
	return m.step(ctx, b, "saveOrder", `("success":true)`, fields("payment[method]", "checkmo"))
}

func (m *openMage) reconsider(ctx context.Context, b *buyer) error {
	if _, err := m.add(ctx, b, line{extra, 1}); err != nil {
		return err
	}
	id, err := m.number(ctx, "SELECT item_id FROM #_sales_flat_quote_item WHERE product_id = "+m.id(extra))
	if err != nil {
		return err
	}
	if _, err := b.post(ctx, m.page(fmt.Sprint("checkout/cart/delete/id/", id)), fields("form_key", b.token)); err != nil {
		return err
	}
	return m.review(ctx, b)
}

func (m *openMage) restock(ctx context.Context, units int) error {
	return m.supply(ctx, fmt.Sprintf("UPDATE #_cataloginventory_stock_item SET qty = qty + %d WHERE product_id = %s", units, m.id(product)))
}

func (m *openMage) cancel(ctx context.Context, b *buyer) error {
	id, err := m.number(ctx, fmt.Sprintf("SELECT entity_id FROM #_sales_flat_order WHERE customer_email = '%s'", b.email))
	if err != nil {
		return err
	}
	shown, err := m.admin.get(ctx, m.orderList)
	for _, action := range []string{"view", "cancel"} {
		if err == nil {
			shown, err = m.follow(ctx, shown, fmt.Sprintf("sales_order/%s/order_id/%d/", action, id))
		}
	}
	return err
}

func (m *openMage) books(ctx context.Context) (b books, err error) {
	b.orders, err = m.orders(ctx, fmt.Sprintf(`SELECT o.entity_id, o.customer_email, o.discount_amount <> 0, o.state = 'canceled', l.name, l.qty_ordered
		FROM #_sales_flat_order o LEFT JOIN #_sales_flat_order_item l ON l.order_id = o.entity_id AND l.product_type = 'simple'
		WHERE o.quote_id IN (SELECT quote_id FROM #_sales_flat_quote_item WHERE product_id >= %d)`, m.first))
	if err != nil {
		return b, err
	}
	err = m.eachRow(ctx, "SELECT recipient_email FROM #_core_email_queue_recipients", func(rows *sql.Rows) error {
		b.queuedMail = append(b.queuedMail, "")
		return rows.Scan(&b.queuedMail[len(b.queuedMail)-1])
	})
	if err != nil {
		return b, err
	}
	if b.couponUses, err = m.number(ctx, "SELECT times_used FROM #_salesrule_coupon WHERE code = '"+m.coupon+"'"); err != nil || m.sale.stocking == untracked {
		return b, err
	}
	b.left = map[item]int{}
	for name := range m.sale.stock {
		if b.left[name], err = m.number(ctx, "SELECT FLOOR(qty) FROM #_cataloginventory_stock_item WHERE product_id = "+m.id(name)); err != nil {
			break
		}
	}
	return b, err
}
