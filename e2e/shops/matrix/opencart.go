package main

// OpenCart needs what a new install has: guest checkout with no payment address, flat-rate shipping, cash on delivery and coupons.
// It sends mail only once a mail engine is chosen. It has no backorders for a single product.

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"time"
)

func init() {
	shops["opencart"] = func(s site) shop {
		s.prefix, s.adminURL = cmp.Or(s.prefix, "oc_"), cmp.Or(s.adminURL, s.url+"/admin")
		return &opencart{site: s}
	}
}

// opencartCanceled is the id of that status.
const opencartCanceled = "7"

type opencart struct {
	site
	admin     *browser
	userToken string

	sale sale
	// tag is the model of the sale's products, its coupon's code and its buyers' last name.
	tag string
	// goods has the form that puts each item in the cart.
	goods map[item]url.Values
}

func (o *opencart) stage(ctx context.Context, s sale) error {
	if s.stocking == productBackorders {
		return errNoSuchCase
	}
	if s.busy {
		if err := o.logIn(ctx); err != nil {
			return err
		}
	}
	o.sale, o.tag = s, fmt.Sprint("sale", time.Now().UnixMilli())
	zone := "UTC"
	if s.abroad {
		zone = otherZone
	}
	statements := []string{
		fmt.Sprintf("SET @tag = '%s', @subtract = %t", o.tag, s.stocking != untracked),
		"UPDATE #_setting s SET value = 0 WHERE s.key = 'config_error_display'", // races in its file cache would put warnings in the JSON
		fmt.Sprintf("UPDATE #_setting s SET value = '%s' WHERE s.key = 'config_timezone'", zone),
		fmt.Sprintf("UPDATE #_setting s SET value = %t WHERE s.key = 'config_stock_checkout'", s.stocking == shopBackorders),
		fmt.Sprintf(`INSERT INTO #_coupon SET name = @tag, code = @tag, type = 'F', discount = 1, total = 0,
			date_start = '2020-01-01', date_end = '2099-01-01', uses_total = %d, status = 1`, max(s.couponLimit, 0)),
	}
	addProduct := func(name item, units int) {
		statements = append(statements,
			fmt.Sprintf(`INSERT INTO #_product SET model = @tag, location = '%s', quantity = %d, subtract = @subtract, price = 10, variant = '', override = '',
				image = '', status = 1, date_available = '2020-01-01', date_added = NOW(), date_modified = NOW()`, name, units),
			"SET @product = LAST_INSERT_ID()",
			"INSERT INTO #_product_to_store SET product_id = @product, store_id = 0",
			fmt.Sprintf(`INSERT INTO #_product_description (product_id, language_id, name, description, tag, meta_title, meta_description, meta_keyword)
				SELECT @product, language_id, '%s', '', '', '', '', '' FROM #_language`, name))
	}
	for _, name := range []item{extra, product} {
		if units, sold := s.stock[name]; sold {
			addProduct(name, units)
		}
	}
	// Variants are the values of an option. Their product has a stock too, which is their sum.
	if _, varies := s.stock[red]; varies {
		addProduct("", s.stock[red]+s.stock[blue])
		statements = append(statements, "INSERT INTO #_option SET type = 'select', sort_order = 0", "SET @option = LAST_INSERT_ID()",
			"INSERT INTO #_option_description (option_id, language_id, name) SELECT @option, language_id, 'Colour' FROM #_language",
			"INSERT INTO #_product_option SET product_id = @product, option_id = @option, value = '', required = 1", "SET @choice = LAST_INSERT_ID()")
		for _, name := range []item{red, blue} {
			statements = append(statements, "INSERT INTO #_option_value SET option_id = @option, image = '', sort_order = 0", "SET @value = LAST_INSERT_ID()",
				fmt.Sprintf("INSERT INTO #_option_value_description (option_value_id, language_id, option_id, name) SELECT @value, language_id, @option, '%s' FROM #_language", name),
				fmt.Sprintf(`INSERT INTO #_product_option_value SET product_option_id = @choice, product_id = @product, option_id = @option,
					option_value_id = @value, quantity = %d, subtract = 1, price = 0, weight = 0`, s.stock[name]))
		}
	}
	if err := o.exec(ctx, statements...); err != nil {
		return err
	}
	o.goods = map[item]url.Values{}
	return o.eachRow(ctx, "SELECT COALESCE(d.name, p.location), p.product_id, v.product_option_id, v.product_option_value_id"+o.fromGoods(), func(rows *sql.Rows) error {
		var name item
		var id string
		var option, value sql.NullString
		err := rows.Scan(&name, &id, &option, &value)
		if o.goods[name] = (url.Values{"product_id": {id}}); option.Valid {
			o.goods[name].Set("option["+option.String+"]", value.String)
		}
		return err
	})
}

// fromGoods is the end of a query for the sale's items.
func (o *opencart) fromGoods() string {
	return ` FROM #_product p LEFT JOIN #_product_option_value v ON v.product_id = p.product_id
		LEFT JOIN #_option_value_description d ON d.option_value_id = v.option_value_id WHERE p.model = '` + o.tag + "'"
}

func (o *opencart) restock(ctx context.Context, units int) error {
	return o.supply(ctx, fmt.Sprintf("UPDATE #_product SET quantity = quantity + %d WHERE product_id = %s", units, o.goods[product].Get("product_id")))
}

func (o *opencart) logIn(ctx context.Context) error {
	o.admin = newBrowser()
	form, err := o.admin.get(ctx, o.adminURL+"/index.php")
	if err != nil {
		return err
	}
	token, err := form.find(`login_token=(\w+)`)
	if err != nil {
		return err
	}
	answer, err := o.admin.post(ctx, o.adminURL+"/index.php?route=common/login.login&login_token="+token, url.Values{"username": {o.adminUser}, "password": {o.adminPassword}})
	if err == nil {
		o.userToken, err = answer.find(`user_token=(\w+)`)
	}
	return err
}

func (o *opencart) cancel(ctx context.Context, b *buyer) error {
	id, err := o.number(ctx, "SELECT MAX(order_id) FROM #_order WHERE email = '"+b.email+"'")
	if err != nil {
		return err
	}
	return opencartAnswer(o.admin.post(ctx, o.adminURL+"/index.php?route=sale/order.call&call=history_add&user_token="+o.userToken,
		url.Values{"order_id": {fmt.Sprint(id)}, "order_status_id": {opencartCanceled}}))
}

// books counts an order that OpenCart has denied, since its buyer is thanked and its stock is taken.
func (o *opencart) books(ctx context.Context) (b books, err error) {
	if b.orders, err = o.orders(ctx, fmt.Sprintf(`SELECT o.order_id, o.email,
		EXISTS (SELECT 1 FROM #_order_total t WHERE t.order_id = o.order_id AND t.code = 'coupon'), o.order_status_id = %s, COALESCE(x.value, l.name), l.quantity
		FROM #_order o LEFT JOIN #_order_product l ON l.order_id = o.order_id LEFT JOIN #_order_option x ON x.order_product_id = l.order_product_id
		WHERE o.order_status_id > 0 AND o.lastname = '%s'`, opencartCanceled, o.tag)); err != nil {
		return b, err
	}
	if b.left, err = o.stock(ctx, "SELECT COALESCE(d.name, p.location), COALESCE(v.quantity, p.quantity)"+o.fromGoods()+" AND p.subtract"); err != nil {
		return b, err
	}
	b.couponUses, err = o.number(ctx, "SELECT COUNT(*) FROM #_coupon_history JOIN #_coupon USING (coupon_id) WHERE code = '"+o.tag+"'")
	return b, err
}
