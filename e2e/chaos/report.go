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
)

type result struct {
	setting
	books.Evidence
}

// figures are sums over shops.
type figures struct{ sold, unknown, declined, vouchers, merged, leasesLost int }

func (f *figures) add(s books.Shop) {
	f.sold += books.Count(s.Purchases, books.Acknowledged)
	f.unknown += books.Count(s.Purchases, books.Unknown)
	f.declined += books.Count(s.Purchases, books.Declined)
	f.vouchers += books.Count(s.Claims, books.Acknowledged)
	f.merged += s.Audit.Merged
	f.leasesLost += s.Audit.LeasesLost
}

func (f figures) String() string {
	return fmt.Sprintf("%d\t%d\t%d\t%d\t%d\t%d", f.sold, f.unknown, f.declined, f.vouchers, f.merged, f.leasesLost)
}

func printFigures(results []result) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "\nstage\tmode\tsold\tunknown\tdeclined\tvouchers\tmerged\tleases lost")
	var total figures
	recoveries, faults := map[string][]time.Duration{}, 0
	for _, r := range results {
		for _, shop := range r.Shops {
			var own figures
			own.add(shop)
			total.add(shop)
			fmt.Fprintf(table, "%s\t%s\t%s\n", r.setting, shop.Mode, own)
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
	for _, r := range results {
		for _, finding := range books.Check(r.Evidence) {
			err = errors.Join(err, fmt.Errorf("%s: %s", r.setting, finding))
		}
		var total figures
		for _, shop := range r.Shops {
			total.add(shop)
			if books.Count(shop.Claims, books.Acknowledged) == 0 {
				err = errors.Join(err, fmt.Errorf("%s: no voucher was claimed in %s mode", r.setting, shop.Mode))
			}
		}
		if total.merged == 0 || total.leasesLost == 0 {
			err = errors.Join(err, fmt.Errorf("%s: want merged writes and lost leases in the audit logs, got %d and %d", r.setting, total.merged, total.leasesLost))
		}
	}
	if err == nil {
		fmt.Println("The books balance.")
	}
	return err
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
