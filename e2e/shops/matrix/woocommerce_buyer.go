package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
)

// store calls the Store API. Both checkouts use the cart that it fills.
func (w *woocommerce) store(ctx context.Context, b *buyer, route, body string) (page, error) {
	p, err := b.postJSON(ctx, w.rest("wc/store/v1/"+route), body)
	if refusal, _ := decode[struct{ Message string }](p); err != nil && refusal.Message != "" {
		err = errors.New(words(refusal.Message))
	}
	return p, err
}

func (w *woocommerce) add(ctx context.Context, b *buyer, l line) error {
	_, err := w.store(ctx, b, "cart/add-item", fmt.Sprintf(`{"id":%d,"quantity":%d}`, w.goods[l.item], l.units))
	return err
}

func (w *woocommerce) fill(ctx context.Context, b *buyer) error {
	cart, err := b.get(ctx, w.rest("wc/store/v1/cart"))
	if err != nil {
		return err
	}
	b.header.Set("Nonce", cart.header.Get("Nonce"))
	for _, l := range b.lines {
		if err := w.add(ctx, b, l); err != nil {
			return err
		}
	}
	if w.sale.couponLimit != 0 {
		if _, err := w.store(ctx, b, "cart/apply-coupon", fmt.Sprintf(`{"code":%q}`, w.tag)); err != nil {
			return err
		}
	}
	if !w.classic {
		return nil
	}
	form, err := b.get(ctx, fmt.Sprintf("%s/?page_id=%d", w.url, w.checkoutPage))
	if err != nil {
		return err
	}
	nonce, err := form.find(`name="woocommerce-process-checkout-nonce" value="(\w+)"`)
	w.nonces.Store(b, nonce)
	return err
}

// wooAnswer is what either checkout answers.
type wooAnswer struct {
	OrderID            int `json:"order_id"`
	Redirect, Messages string
	Payment            struct {
		Redirect string `json:"redirect_url"`
	} `json:"payment_result"`
}

// place presses the last button, and returns where the buyer is sent.
func (w *woocommerce) place(ctx context.Context, b *buyer, method string) (next string, err error) {
	address := map[string]string{"first_name": "Ann", "last_name": "Buyer", "address_1": "1 High Street", "city": "Fresno",
		"state": "CA", "postcode": "93650", "country": "US", "phone": "5550100", "email": b.email}
	var p page
	if w.classic {
		nonce, _ := w.nonces.Load(b)
		form := url.Values{"payment_method": {method}, "woocommerce-process-checkout-nonce": {fmt.Sprint(nonce)}, "terms": {"on"}}
		for field, value := range address {
			form.Set("billing_"+field, value)
		}
		p, err = b.post(ctx, w.url+"/?wc-ajax=checkout", form)
	} else {
		billing, _ := json.Marshal(address) // strings cannot fail
		p, err = w.store(ctx, b, "checkout", fmt.Sprintf(`{"billing_address":%s,"payment_method":%q}`, billing, method))
	}
	if err != nil {
		return "", err
	}
	answer, err := decode[wooAnswer](p)
	if next = cmp.Or(answer.Redirect, answer.Payment.Redirect); next == "" {
		return "", cmp.Or(err, errors.New(words(cmp.Or(answer.Messages, p.body))))
	}
	w.placed.Store(b, answer.OrderID)
	return next, nil
}

func (w *woocommerce) order(ctx context.Context, b *buyer) error {
	if !w.sale.paysLater {
		_, err := w.place(ctx, b, "cod")
		return err
	}
	if _, err := w.place(ctx, b, "paypal"); err != nil {
		return err
	}
	b.pause()
	// This completes the payment by the same call as a provider's notice does.
	id, _ := w.placed.Load(b)
	_, err := w.save(ctx, fmt.Sprint("wc/v3/orders/", id), `{"set_paid":true}`)
	return err
}

// reconsider comes back by the provider's link to cancel. Without it, WooCommerce itself keeps the units for the unpaid order.
func (w *woocommerce) reconsider(ctx context.Context, b *buyer) error {
	next, err := w.place(ctx, b, "paypal")
	if err != nil {
		return err
	}
	provider, err := url.Parse(next)
	if err != nil {
		return err
	}
	if _, err := b.get(ctx, provider.Query().Get("cancel_return")); err != nil {
		return err
	}
	b.lines = append([]line{{extra, 1}}, b.lines...)
	return w.add(ctx, b, b.lines[0])
}
