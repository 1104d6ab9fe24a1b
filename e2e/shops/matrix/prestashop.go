package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// prestaShop is PrestaShop 8. It needs guest checkout, payment by check and the United States, and -admin is an e-mail address.
type prestaShop struct {
	site
	sale sale
	// first is the id of the sale's product. The extra and the product with combinations have the next two,
	// and the combinations have the ids of the first two.
	first, country, state int
	voucher               string
	// admin is logged in to the back office, where its addresses end in adminToken.
	admin      *browser
	adminToken string
}

func init() {
	shops["prestashop"] = func(s site) shop {
		s.prefix, s.adminURL = cmp.Or(s.prefix, "ps_"), cmp.Or(s.adminURL, s.url+"/admin")
		return &prestaShop{site: s}
	}
}

// prestaUses stands in for no limit, which a voucher cannot have.
const prestaUses = 1_000_000

func (p *prestaShop) ids(name item) (id, combination int) {
	switch name {
	case red:
		return p.first + 2, p.first
	case blue:
		return p.first + 2, p.first + 1
	case extra:
		return p.first + 1, 0
	default:
		return p.first, 0
	}
}

func (p *prestaShop) uses() int {
	if p.sale.couponLimit > 0 {
		return p.sale.couponLimit
	}
	return prestaUses
}

func (p *prestaShop) stage(ctx context.Context, s sale) (err error) {
	if s.lowStock > 0 {
		return errNoSuchCase
	}
	p.sale, p.voucher = s, fmt.Sprint("M", time.Now().UnixMilli())
	err = p.db.QueryRowContext(ctx, p.prefixed(`SELECT s.id_country, s.id_state, 1 + GREATEST((SELECT COALESCE(MAX(id_product), 0) FROM #_product),
		(SELECT COALESCE(MAX(id_product_attribute), 0) FROM #_product_attribute)) FROM #_state s WHERE s.name = 'Oregon'`)).Scan(&p.country, &p.state, &p.first)
	if err != nil {
		return err
	}
	zone, whenOut := "UTC", 2 // 2 follows the shop's setting
	if s.abroad {
		zone = otherZone
	}
	if s.stocking == productBackorders {
		whenOut = 1
	}
	const set = "UPDATE #_configuration SET value = %v WHERE name = 'PS_%s'"
	statements := []string{
		"SET sql_mode = ''",
		fmt.Sprintf(set, s.stocking == shopBackorders, "ORDER_OUT_OF_STOCK"),
		fmt.Sprintf(set, s.stocking != untracked, "STOCK_MANAGEMENT"),
		fmt.Sprintf(set, "'"+zone+"'", "TIMEZONE"),
		fmt.Sprintf(set, 1, "CART_RULE_FEATURE_ACTIVE"),
		fmt.Sprintf(`INSERT INTO #_cart_rule (code, quantity, quantity_per_user, reduction_percent, date_from, date_to, active, date_add)
			VALUES ('%s', %d, 1, 10, '2020-01-01', '2099-01-01', 1, NOW())`, p.voucher, p.uses()),
		"INSERT INTO #_cart_rule_lang (id_cart_rule, id_lang, name) SELECT LAST_INSERT_ID(), id_lang, 'Matrix' FROM #_lang",
		"INSERT IGNORE INTO #_carrier_zone (id_carrier, id_zone) SELECT id_carrier, id_zone FROM #_carrier, #_zone",
		"INSERT IGNORE INTO #_attribute_group (id_attribute_group, group_type) VALUES (9000, 'select')",
		"INSERT IGNORE INTO #_attribute_group_shop VALUES (9000, 1)",
		"INSERT IGNORE INTO #_attribute_group_lang (id_attribute_group, id_lang, name, public_name) SELECT 9000, id_lang, 'Hue', 'Hue' FROM #_lang",
	}
	const stock = "INSERT INTO #_stock_available (id_product, id_product_attribute, id_shop, quantity, out_of_stock) VALUES (%d, %d, 1, %d, %d)"
	for i, units := range []int{s.stock[product], s.stock[extra], s.stock[red] + s.stock[blue]} {
		const columns = "id_category_default, price, active, redirect_type, date_add, date_upd"
		const values = "2, 10, 1, '404', NOW(), NOW()"
		statements = append(statements, fmt.Sprint("SET @id = ", p.first+i),
			fmt.Sprintf("INSERT INTO #_product (id_product, reference, %s) VALUES (@id, '%s', %s)", columns, []item{product, extra, "variants"}[i], values),
			"INSERT INTO #_product_shop (id_product, id_shop, "+columns+") VALUES (@id, 1, "+values+")",
			"INSERT INTO #_product_lang (id_product, id_lang, name, link_rewrite) SELECT @id, id_lang, 'Matrix', 'matrix' FROM #_lang",
			"INSERT INTO #_category_product (id_category, id_product) VALUES (2, @id)",
			fmt.Sprintf(stock, p.first+i, 0, units, whenOut))
	}
	for i, name := range []item{red, blue} {
		id, combination := p.ids(name)
		statements = append(statements, fmt.Sprintf("SET @hue = %d, @combination = %d, @name = '%s'", 9000+i, combination, name),
			"INSERT IGNORE INTO #_attribute (id_attribute, id_attribute_group) VALUES (@hue, 9000)",
			"INSERT IGNORE INTO #_attribute_shop VALUES (@hue, 1)",
			"INSERT IGNORE INTO #_attribute_lang (id_attribute, id_lang, name) SELECT @hue, id_lang, @name FROM #_lang",
			"INSERT INTO #_product_attribute (id_product_attribute, id_product, reference, default_on) VALUES (@combination, @id, @name, IF(@name = 'red', 1, NULL))",
			"INSERT INTO #_product_attribute_shop (id_product_attribute, id_product, id_shop, default_on) VALUES (@combination, @id, 1, IF(@name = 'red', 1, NULL))",
			"INSERT INTO #_product_attribute_combination (id_attribute, id_product_attribute) VALUES (@hue, @combination)",
			fmt.Sprintf(stock, id, combination, s.stock[name], whenOut))
	}
	if err := p.exec(ctx, statements...); err != nil || !s.busy {
		return err
	}
	return p.logIn(ctx)
}

func (p *prestaShop) logIn(ctx context.Context) error {
	p.admin = newBrowser()
	shown, err := p.admin.post(ctx, p.adminURL+"/index.php?controller=AdminLogin",
		fields("ajax", "1", "submitLogin", "1", "email", p.adminUser, "passwd", p.adminPassword, "redirect", "AdminOrders"))
	if err != nil {
		return err
	}
	reply, err := decode[struct{ Redirect string }](shown)
	if err != nil || reply.Redirect == "" {
		return errors.New("logging in: " + shown.words())
	}
	next, err := shown.url.Parse(reply.Redirect)
	if err != nil {
		return err
	}
	if shown, err = p.admin.get(ctx, next.String()); err == nil {
		p.adminToken, err = shown.find(`/sell/orders/(\?_token=[\w.-]+)`)
	}
	return err
}

func (p *prestaShop) page(controller string) string {
	return p.url + "/index.php?controller=" + controller
}

func (p *prestaShop) look(ctx context.Context, visitor *browser) error {
	id, _ := p.ids(p.sale.baskets[0][len(p.sale.baskets[0])-1].item)
	_, err := visitor.get(ctx, p.page(fmt.Sprint("product&id_product=", id)))
	return err
}

const prestaToken = `"static_token":"(\w+)"`

// change adds a line to the cart, or deletes it.
func (p *prestaShop) change(ctx context.Context, b *buyer, how string, l line, token string) error {
	id, combination := p.ids(l.item)
	shown, err := b.post(ctx, p.page("cart"), fields(how, "1", "ajax", "1", "action", "update", "token", token,
		"id_product", strconv.Itoa(id), "id_product_attribute", strconv.Itoa(combination), "qty", strconv.Itoa(l.units)))
	if err == nil {
		_, err = shown.find(`("success":true)`)
	}
	return err
}

func (p *prestaShop) token(ctx context.Context, b *buyer) (string, error) {
	shown, err := b.get(ctx, p.page("cart&action=show"))
	if err != nil {
		return "", err
	}
	return shown.find(prestaToken)
}

func (p *prestaShop) fill(ctx context.Context, b *buyer) error {
	token, err := p.token(ctx, b)
	if err != nil {
		return err
	}
	for _, l := range b.lines {
		if err := p.change(ctx, b, "add", l, token); err != nil {
			return err
		}
	}
	if p.sale.couponLimit != 0 {
		if _, err := b.post(ctx, p.page("cart"), fields("addDiscount", "1", "discount_name", p.voucher, "ajax", "1", "action", "update", "token", token)); err != nil {
			return err
		}
	}
	shown, err := b.post(ctx, p.page("order"), fields("submitCreate", "1", "continue", "1", "firstname", "Ann", "lastname", "Buyer",
		"email", b.email, "password", "", "customer_privacy", "1", "psgdpr", "1"))
	if err != nil {
		return err
	}
	if token, err = shown.find(`name="token" value="(\w+)"`); err != nil {
		return err
	}
	shown, err = b.post(ctx, p.page("order"), fields("submitAddress", "1", "saveAddress", "delivery", "use_same_address", "1", "confirm-addresses", "1",
		"token", token, "firstname", "Ann", "lastname", "Buyer", "address1", "1 Main Street", "city", "Salem", "postcode", "97301", "phone", "5550100",
		"id_country", strconv.Itoa(p.country), "id_state", strconv.Itoa(p.state)))
	if err != nil {
		return err
	}
	carrier := regexp.MustCompile(`name="(delivery_option\[\d+\])"[^>]* value="([\d,]+)"`).FindStringSubmatch(shown.body)
	if carrier == nil {
		return errors.New("no carrier is offered")
	}
	if shown, err = b.post(ctx, p.page("order"), fields("confirmDeliveryOption", "1", carrier[1], carrier[2])); err == nil {
		_, err = shown.find(`(data-module-name="ps_checkpayment")`)
	}
	return err
}

// check is the last look at the stock, which the pay button takes.
func (p *prestaShop) check(ctx context.Context, b *buyer) error {
	shown, err := b.post(ctx, p.page("order"), fields("ajax", "1", "action", "checkCartStillOrderable"))
	if err == nil && !strings.Contains(shown.body, `"errors":false`) {
		return errors.New("sent back to the cart")
	}
	return err
}

func (p *prestaShop) order(ctx context.Context, b *buyer) error {
	if err := p.check(ctx, b); err != nil {
		return err
	}
	b.pause()
	shown, err := b.post(ctx, p.page("validation&fc=module&module=ps_checkpayment"), nil)
	if err == nil && !strings.Contains(shown.body, `id="order-confirmation"`) {
		return errors.New("sent back to the checkout")
	}
	return err
}

func (p *prestaShop) reconsider(ctx context.Context, b *buyer) error {
	if err := p.check(ctx, b); err != nil {
		return err
	}
	token, err := p.token(ctx, b)
	if err != nil {
		return err
	}
	return errors.Join(p.change(ctx, b, "add", line{extra, 1}, token), p.check(ctx, b), p.change(ctx, b, "delete", line{extra, 1}, token))
}

func (p *prestaShop) restock(ctx context.Context, units int) error {
	return p.supply(ctx, fmt.Sprintf("UPDATE #_stock_available SET quantity = quantity + %d WHERE id_product = %d", units, p.first))
}

func (p *prestaShop) cancel(ctx context.Context, b *buyer) error {
	id, err := p.number(ctx, fmt.Sprintf("SELECT id_order FROM #_orders JOIN #_customer USING (id_customer) WHERE email = '%s'", b.email))
	if err == nil {
		_, err = p.admin.post(ctx, fmt.Sprintf("%s/index.php/sell/orders/list/%d/status%s", p.adminURL, id, p.adminToken), fields("value", "6"))
	}
	return err
}

// books counts every saved order, since the back office lists one that never got a state too.
func (p *prestaShop) books(ctx context.Context) (b books, err error) {
	b.orders, err = p.orders(ctx, fmt.Sprintf(`SELECT o.id_order, c.email, o.total_discounts > 0, o.current_state = 6, l.product_reference, l.product_quantity
		FROM #_orders o JOIN #_customer c USING (id_customer) LEFT JOIN #_order_detail l USING (id_order)
		WHERE o.id_cart IN (SELECT id_cart FROM #_cart_product WHERE id_product >= %d)`, p.first))
	if err != nil {
		return b, err
	}
	if b.couponUses, err = p.number(ctx, fmt.Sprintf("SELECT %d - quantity FROM #_cart_rule WHERE code = '%s'", p.uses(), p.voucher)); err != nil {
		return b, err
	}
	b.left = map[item]int{}
	for name := range p.sale.stock {
		id, combination := p.ids(name)
		b.left[name], err = p.number(ctx, fmt.Sprintf("SELECT quantity FROM #_stock_available WHERE id_product = %d AND id_product_attribute = %d", id, combination))
		if err != nil {
			break
		}
	}
	return b, err
}
