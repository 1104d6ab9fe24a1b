package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"strings"
)

func (o *opencart) route(name string) string { return o.url + "/index.php?route=" + name }

// opencartAnswer returns the error that a step of the checkout or the back office answered with, if any.
func opencartAnswer(p page, err error) error {
	if err != nil {
		return err
	}
	answer, err := decode[struct {
		Error    json.RawMessage
		Redirect string
	}](p)
	if answer.Error != nil || answer.Redirect != "" && !strings.Contains(answer.Redirect, "checkout/success") {
		return errors.New(p.words())
	}
	return err
}

func (o *opencart) look(ctx context.Context, visitor *browser) error {
	id := cmp.Or(o.goods[product].Get("product_id"), o.goods[red].Get("product_id"))
	_, err := visitor.get(ctx, o.route("product/product&product_id="+id))
	return err
}

func (o *opencart) add(ctx context.Context, b *buyer, l line) error {
	form := maps.Clone(o.goods[l.item])
	form.Set("quantity", fmt.Sprint(l.units))
	return opencartAnswer(b.post(ctx, o.route("checkout/cart.add"), form))
}

func (o *opencart) fill(ctx context.Context, b *buyer) error {
	for _, l := range b.lines {
		if err := o.add(ctx, b, l); err != nil {
			return err
		}
	}
	return o.choose(ctx, b)
}

// choose gives the coupon, the address and the methods. One form serves all the steps.
func (o *opencart) choose(ctx context.Context, b *buyer) error {
	form := url.Values{"coupon": {o.tag}, "firstname": {"Ann"}, "lastname": {o.tag}, "email": {b.email}, "telephone": {"5550100"},
		"shipping_address_1": {"1 High Street"}, "shipping_city": {"Fresno"}, "shipping_postcode": {"93650"}, "shipping_country_id": {"223"},
		"shipping_zone_id": {"3624"}, "shipping_method": {"flat.flat"}, "payment_method": {"cod.cod"}}
	steps := []string{"extension/opencart/checkout/coupon.save", "checkout/register.save", "checkout/shipping_method.quote",
		"checkout/shipping_method.save", "checkout/payment_method.getMethods", "checkout/payment_method.save"}
	if o.sale.couponLimit == 0 {
		steps = steps[1:]
	}
	for _, step := range steps {
		if err := opencartAnswer(b.post(ctx, o.route(step), form)); err != nil {
			return fmt.Errorf("%s: %w", step, err)
		}
	}
	return nil
}

// confirm loads the last step, which saves an unpaid order and shows the button to pay.
func (o *opencart) confirm(ctx context.Context, b *buyer) error {
	p, err := b.get(ctx, o.route("checkout/confirm.confirm"))
	switch {
	case err != nil || strings.Contains(p.body, "payment/cod.confirm"):
		return err
	case strings.Contains(p.body, "<table"):
		return errors.New("the order's summary, with no button to pay")
	}
	return errors.New(p.words())
}

func (o *opencart) order(ctx context.Context, b *buyer) error {
	if err := o.confirm(ctx, b); err != nil {
		return err
	}
	b.pause()
	return opencartAnswer(b.get(ctx, o.route("extension/opencart/payment/cod.confirm")))
}

// reconsider loads the last step twice, which saves the order again, and then adds a line, which abandons it.
func (o *opencart) reconsider(ctx context.Context, b *buyer) error {
	b.lines = append([]line{{extra, 1}}, b.lines...)
	return cmp.Or(o.confirm(ctx, b), o.confirm(ctx, b), o.add(ctx, b, b.lines[0]), o.choose(ctx, b))
}
