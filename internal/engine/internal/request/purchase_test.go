package request_test

import (
	"slices"
	"testing"
	"testing/synctest"

	"stockgate/rules"
)

func TestWhichRowsAnOrderClaims(t *testing.T) {
	order := func(c *conn) { c.Inserted(true) }
	address := func(c *conn) { c.Inserted(false) }
	refused := func(c *conn) { c.OrderRefused(row(2)) }
	var manyReads []command
	var last64 []int
	for id := range 65 {
		manyReads, last64 = append(manyReads, read(id, 5)), append(last64, id)
	}
	last64 = last64[1:]

	for name, test := range map[string]struct {
		commands []command
		inPool   bool
		want     []int
	}{
		"it claims each row of its request once":          {commands: []command{read(1, 5), read(2, 5), read(1, 4)}, want: []int{2, 1}},
		"it leaves an earlier request's rows":             {commands: []command{read(1, 5), ping, read(2, 5)}, want: []int{2}},
		"a ping before every statement skips no claim":    {commands: []command{read(1, 5), ping, read(2, 5), ping}, want: []int{1, 2}},
		"a pause for a payment skips no claim":            {commands: []command{read(1, 5), pause(30 * hold)}, want: []int{1}},
		"another INSERT skips no claim":                   {commands: []command{read(1, 5), address}, want: []int{1}},
		"a read older than remember is not claimed":       {commands: []command{read(1, 5), pause(rule.Remember + 1)}},
		"an order uses up the reads":                      {commands: []command{read(1, 5), order}},
		"a take uses up the reads":                        {commands: []command{read(1, 5), func(c *conn) { c.Took(rules.Row{}) }}},
		"a retry meets the row that was refused":          {commands: []command{read(1, 5), read(2, 1), refused}, want: []int{2}},
		"a new read leaves the refused row behind":        {commands: []command{read(2, 1), refused, read(3, 5)}, want: []int{3}},
		"in a pool it claims only its transaction's rows": {commands: []command{read(1, 5), begin, read(2, 5)}, inPool: true, want: []int{2}},
		"past 64 rows the oldest are skipped":             {commands: manyReads, want: last64},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				got := run(test.commands...).Basket(counter, test.inPool)
				if !slices.EqualFunc(got, test.want, func(read rules.RowRead, id int) bool { return read.Row == row(id) }) {
					t.Errorf("got %v, want rows %v", got, test.want)
				}
			})
		})
	}
}
