package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"stockgate/e2e/chaos/books"
	"stockgate/rules"
)

type result struct {
	setting
	books.Evidence
	// apps has the shop behind each of Evidence.Shops.
	apps []*shop
}

// figures are sums over shops.
type figures struct{ sold, unknown, declined, stranded, views, vouchers, merged, leasesLost int }

func (f *figures) add(s books.Shop) {
	f.sold += books.Count(s.Purchases, books.Acknowledged)
	f.unknown += books.Count(s.Purchases, books.Unknown)
	f.declined += books.Count(s.Purchases, books.Declined)
	f.stranded += s.Stranded()
	f.views += s.Views
	f.vouchers += books.Count(s.Claims, books.Acknowledged)
	f.merged += s.Audit.Merged
	f.leasesLost += s.Audit.LeasesLost
}

func (f figures) String() string {
	return fmt.Sprintf("%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d", f.sold, f.unknown, f.declined, f.stranded, f.views, f.vouchers, f.merged, f.leasesLost)
}

func printFigures(results []result) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "\nstage\tshop\tsold\tunknown\tdeclined\tstranded\tviews\tvouchers\tmerged\tleases lost")
	var total figures
	recoveries, faults := map[string][]time.Duration{}, 0
	for _, r := range results {
		for _, shop := range r.Shops {
			var own figures
			own.add(shop)
			total.add(shop)
			fmt.Fprintf(table, "%s\t%s\t%s\n", r.setting, shop.Name, own)
		}
		for _, recovery := range r.Recoveries {
			kind, _, _ := strings.Cut(recovery.Fault, ":")
			recoveries[kind] = append(recoveries[kind], recovery.Took)
			faults++
		}
	}
	fmt.Fprintf(table, "all\t\t%s\n\nfault\ttimes\tmedian recovery\tslowest\n", total)
	for _, kind := range slices.Sorted(maps.Keys(recoveries)) {
		took := slices.Sorted(slices.Values(recoveries[kind]))
		fmt.Fprintf(table, "%s\t%d\t%v\t%v\n", kind, len(took), took[len(took)/2], took[len(took)-1])
	}
	fmt.Fprintf(table, "all\t%d\n", faults)
}

// expectBalance also fails a stage that did not reach what it is there to test.
func expectBalance(results []result) (err error) {
	lostLease := false
	for _, r := range results {
		for _, finding := range books.Check(r.Evidence) {
			err = errors.Join(err, fmt.Errorf("%s: %s", r.setting, finding))
		}
		var total figures
		for i, shop := range r.Shops {
			total.add(shop)
			for _, what := range unreached(r.apps[i], shop) {
				err = errors.Join(err, fmt.Errorf("%s: %s: %s", r.setting, shop.Name, what))
			}
		}
		if lostLease = lostLease || total.leasesLost > 0; total.merged == 0 {
			err = errors.Join(err, fmt.Errorf("%s: the audit logs show no merged write", r.setting))
		}
	}
	// The kinds of fault are dealt out over the stages, so a short run freezes a lock's holder in only some.
	if !lostLease {
		err = errors.Join(err, errors.New("the audit logs show no lost lease"))
	}
	if err == nil {
		fmt.Println("The books balance.")
	}
	return err
}

// unreached lists what a shop is there to show, and did not.
func unreached(app *shop, s books.Shop) (missing []string) {
	want := func(reached bool, otherwise string) {
		if !reached {
			missing = append(missing, otherwise)
		}
	}
	want(app.sellOuts() > 0, "it never sold out")
	want(!app.browsed || s.Views > 0, "no page was viewed")
	want(app.mode != rules.Auto || s.Audit.Scarce > 0, "no take was logged as scarce")
	if app.form != counter {
		return missing
	}
	if !app.orderFirst {
		want(books.Count(s.Claims, books.Acknowledged) > 0, "no voucher was claimed")
		want(app.mode != rules.Auto || s.Audit.Ample > 0, "no take was logged as ample")
		return missing
	}
	want(s.Audit.Claims > 0, "no order was logged as a claim")
	return missing
}

func expectOversell(results []result) error {
	for _, r := range results {
		findings := books.Check(r.Evidence)
		for _, finding := range findings {
			fmt.Printf("%s: %s\n", r.setting, finding)
		}
		if !slices.ContainsFunc(findings, func(f books.Finding) bool { return f.Kind == books.Oversold }) {
			return fmt.Errorf("%s: the checker did not catch the build that has no write check", r.setting)
		}
	}
	fmt.Println("The checker caught the build that has no write check.")
	return nil
}
