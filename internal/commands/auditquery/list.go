package auditquery

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"stockgate/internal/common/audit"
	"stockgate/internal/common/number"
	"stockgate/internal/common/plain"
)

const timeLayout = "2006-01-02T15:04:05.000Z"

// View is a way to print records, one on each line.
type View struct {
	// header names the cells, with spaces to keep room for longer ones. A view with none is not aligned.
	header []string
	cells  func(*Entry) []string
}

// Listing prints records as they are read.
type Listing struct {
	View
	JSON   bool
	Follow bool
	// Out gets the records and gaps, and Warnings the caveats.
	Out, Warnings io.Writer
}

// List prints the wanted records. Only a listing that follows heeds ctx.
func (q Query) List(ctx context.Context, l Listing) error {
	out := bufio.NewWriter(l.Out)
	table, printed := &streamedTable{out: out, header: l.header}, false
	visit := func(e *Entry) (err error) {
		switch printed = true; {
		case l.JSON:
			err = plain.JSON(out, e)
		case e.Kind == audit.Gap:
			_, err = fmt.Fprintf(out, "%s  GAP: %s lost before this, in %s\n", timeText(e), plain.Count(e.Lost, "record"), plain.Text(e.Log))
		default:
			err = table.add(l.cells(e))
		}
		if err == nil && l.Follow { // The next read of a pipe may block.
			err = out.Flush()
		}
		return err
	}
	var told []string
	idle := func(caveats Caveats) error {
		err, notes := out.Flush(), caveats.Notes()
		printNotes(l.Warnings, slices.DeleteFunc(slices.Clone(notes), func(note string) bool { return slices.Contains(told, note) }))
		told = notes
		return err
	}
	if l.Follow {
		return q.follow(ctx, visit, idle)
	}
	caveats, err := q.each(visit)
	if err != nil {
		return errors.Join(err, out.Flush())
	}
	if !printed && !l.JSON {
		fmt.Fprintln(l.Warnings, "No record matches.")
	}
	return idle(caveats)
}

// Records shows all that each record says.
func Records() View {
	return View{cells: func(e *Entry) []string {
		fields := []string{timeText(e), e.Rule, keyText(e.Key), fate(e)}
		add := func(name, value, none string) {
			if value != none {
				fields = append(fields, name+"="+value)
			}
		}
		add("read", numberText(e.Read), "-")
		add("wrote", numberText(e.Wrote), "-")
		add("change", numberText(e.Change), "-")
		add("rows", fmt.Sprint(e.Rows), "0")
		add("waited_ms", fmt.Sprint(e.WaitedMS), "0")
		add("held_ms", fmt.Sprint(e.HeldMS), "0")
		add("inserted", insertedText(e), "-")
		fields = append(fields, "client="+clientText(e))
		return append(append(fields, remarks(e)...), e.Statement)
	}}
}

// History is for one item. NET is the sum of each rule's committed changes so
// far, and has a question mark once a change of unknown size or fate has passed.
func History() View {
	net, doubt, states := map[string]number.Number{}, map[string]string{}, map[string]bool{}
	return View{
		header: []string{"TIME", "OUTCOME                 ", "READ ", "WROTE", "CHANGE", "NET   ", "RULE", "CLIENT"},
		cells: func(e *Entry) []string {
			if e.Outcome == audit.Committed {
				net[e.Rule] = net[e.Rule].Add(e.Change)
			}
			if e.Outcome == audit.Unknown || unmeasured(&e.Record) {
				doubt[e.Rule] = "?"
			}
			sum := cmp.Or(net[e.Rule], number.Zero).String() + doubt[e.Rule]
			states[e.Rule] = e.IsState() || states[e.Rule] && e.Change.IsNull()
			if states[e.Rule] {
				sum = "-"
			}
			rest := append([]string{clientText(e)}, remarks(e)...)
			if len(e.Inserted) > 0 {
				rest = append(rest, "inserted="+insertedText(e))
			}
			return append([]string{timeText(e), fate(e), numberText(e.Read), numberText(e.Wrote), numberText(e.Change),
				sum, e.Rule}, rest...)
		},
	}
}

// Refusals shows the ids that each refused connection had just inserted, and marks the refusals that stopped an order itself.
func Refusals() View {
	return View{
		header: []string{"TIME", "RULE", "KEY", "REASON  ", "CLIENT", "JUST INSERTED"},
		cells: func(e *Entry) []string {
			cells := []string{timeText(e), e.Rule, keyText(e.Key), e.Reason, clientText(e), insertedText(e)}
			if e.ClaimRefused() {
				cells = append(cells, "claim="+e.Orders)
			} else if e.Kind == audit.Late {
				cells[3] = fate(e)
				cells = append(cells, remarks(e)...)
			}
			return cells
		},
	}
}

func timeText(e *Entry) string { return e.Time.UTC().Format(timeLayout) }

// fate starts with the kind for a record that has no outcome, as in learnt/pool.
func fate(e *Entry) string {
	return strings.TrimSuffix(cmp.Or(string(e.Outcome), string(e.Kind))+"/"+e.Reason, "/")
}

func clientText(e *Entry) string { return fmt.Sprintf("%s@%s#%d", e.Account, e.Client, e.Connection) }

func numberText(n number.Number) string {
	if n.IsNull() {
		return "-"
	} else if n.IsWord() {
		return keyText([]string{n.String()})
	}
	return n.String()
}

func insertedText(e *Entry) string {
	ids := make([]string, len(e.Inserted))
	for i, row := range e.Inserted {
		ids[i] = fmt.Sprintf("%s:%d", row.Table, row.ID)
	}
	return cmp.Or(strings.Join(ids, ","), "-")
}

func remarks(e *Entry) (words []string) {
	add := func(applies bool, word string) {
		if applies {
			words = append(words, word)
		}
	}
	add(e.Room != "", "room="+string(e.Room))
	add(e.Kind == audit.Learnt && e.Reason == audit.LearntOrders, "orders="+cmp.Or(e.Orders, "-"))
	add(e.Kind != audit.Learnt && e.Orders != "", "claim="+e.Orders)
	add(e.Tables != nil, "tables="+strings.Join(e.Tables, ","))
	add(e.Merged > 1, fmt.Sprintf("merged=%d", e.Merged))
	add(e.LeaseLost, "lease_lost")
	if o := e.Observed; o != nil {
		add(o.LostUpdate, "lost_update")
		add(o.CrossedBound, "crossed_bound")
		add(o.Duplicate, "duplicate")
		var modes []string
		for _, mode := range slices.Sorted(maps.Keys(o.WouldRefuse)) {
			modes = append(modes, mode+":"+o.WouldRefuse[mode])
		}
		add(len(modes) > 0, "would_refuse="+strings.Join(modes, ","))
	}
	return words
}
