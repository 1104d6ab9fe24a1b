package suggest

import "slices"

// narrow is the most columns that a read may return and still be about each of them.
const narrow = 3

// selection is what one SELECT takes from one table.
type selection struct {
	*source
	returns []string // * for all columns
	summed  []string
	// focused is set if the SELECT returns few columns, and alone if it has no other table.
	focused, alone bool
	// counts is set if it asks only whether, or how many, rows exist.
	counts bool
	locks  bool
	shape  string
}

func (sel *selection) reads(name string) bool {
	return slices.Contains(sel.returns, name) || slices.Contains(sel.returns, "*") ||
		slices.ContainsFunc(sel.compared, func(c comparison) bool { return c.column == name })
}

// singlesOut reports whether the read is about this column in particular.
func (sel *selection) singlesOut(name string) bool {
	return sel.focused && slices.Contains(sel.returns, name) || slices.Contains(sel.summed, name)
}

// selections covers subqueries and the arms of a UNION too.
func (s statement) selections() []*selection {
	var all []*selection
	for i, blocks := 0, 0; i < s.All().To && max(blocks, len(all)) < maxSources; i++ {
		if s.Is(i, "select") {
			blocks++
			end := s.Find(between(i, s.All().To), ")", "union", "except", "intersect")
			all = append(all, s.selectBlock(between(i, end))...)
		}
	}
	return all
}

func (s statement) selectBlock(block span) []*selection {
	from := s.Find(block, "from")
	end := s.Find(between(from, block.To), "group", "having", "order", "limit", "for", "lock", "into", "window")
	where := s.Find(between(from, end), "where")
	sc := s.scope(between(from+1, where), between(where+1, end))
	list := between(block.From+1, s.Find(between(block.From, from), "into"))
	for s.Is(list.From, "distinct", "all", "sql_no_cache", "sql_cache", "sql_calc_found_rows", "straight_join", "high_priority") {
		list.From++
	}
	items := s.List(list)
	common := selection{
		focused: len(items) <= narrow,
		alone:   len(sc) == 1,
		counts:  len(items) == 1 && (s.Is(list.From, "count") && s.Is(list.From+1, "(") || s.IsValue(list.From)) || s.Is(block.From-2, "exists"),
		locks:   s.Find(block, "for", "lock") < block.To,
		shape:   s.shape(between(block.From, from), 70) + " " + s.shape(between(from, block.To), 160),
	}
	selections := make([]*selection, len(sc))
	for i, src := range sc {
		sel := common
		sel.source = src
		for _, item := range items {
			s.addItem(&sel, sc, item)
		}
		selections[i] = &sel
	}
	return selections
}

func (s statement) addItem(sel *selection, sc scope, item span) {
	if sel.counts {
		return
	}
	mentioned := s.columns(item)
	if s.Is(item.From, "*") {
		mentioned = []column{{name: "*"}}
	}
	for _, c := range mentioned {
		if !slices.Contains(sc.owners(c), sel.source) {
			continue
		}
		sel.returns = appendUpTo(sel.returns, maxColumns, c.name)
		if s.Is(item.From, "sum") || s.Is(item.From+2, "sum") {
			sel.summed = appendUpTo(sel.summed, maxColumns, c.name)
		}
	}
}
