package sqlsyntax

import (
	"cmp"
	"strings"

	"stockgate/internal/common/collect"
)

// parser reads the tokens from at up to end. It never fails: what it does not know becomes Opaque.
// No token is read twice, and it recurses only as deep as parentheses and CASE nest.
type parser struct {
	*Statement
	at, end int
}

func (s *Statement) parser(span Span) *parser { return &parser{s, span.From, span.To} }

func (p *parser) done() bool { return p.at >= p.end }

func (p *parser) peek(words ...string) bool { return !p.done() && p.Is(p.at, words...) }

func (p *parser) take(words ...string) bool {
	found := p.peek(words...)
	if found {
		p.at++
	}
	return found
}

func (p *parser) rest() Span { return Span{p.at, max(p.at, p.end)} }

// group moves past the parentheses or CASE that open here, if they close, and returns what is inside.
func (p *parser) group(opener string) (inside Span, ok bool) {
	if next := p.Next(p.at); p.peek(opener) && next > p.at+1 && next <= p.end {
		inside, p.at = p.Inside(p.at), next
		return inside, true
	}
	return Span{}, false
}

// path reads a name of several parts, the last of which may be a star.
func (p *parser) path() (names []string) {
	p.take(".") // ODBC's spelling of the default database
	for !p.done() && (p.IsName(p.at) || names != nil && p.peek("*")) {
		names = append(names, p.Name(p.at))
		if p.at++; !p.take(".") {
			break
		}
	}
	return names
}

// Lower returns token i in lower case.
func (s *Statement) Lower(i int) string { return strings.ToLower(string(s.Text(i))) }

// Expr parses a span that should be one expression.
func (s *Statement) Expr(span Span) *Expr {
	p := s.parser(span)
	e := p.expr(0)
	if p.done() {
		return e
	}
	all := &Expr{Span: span, Args: []*Expr{e}}
	for !p.done() {
		all.Args = append(all.Args, p.expr(0))
	}
	return all
}

// The levels that the parser names. They are places in operators.
const notLevel, compareLevel, unaryLevel, suffixLevel = 5, 6, 13, 14

// operators has the infix ones by level, from the loosest. A level with none is that of prefixes.
var operators = []string{1: ":=", "or ||", "xor", "and &&",
	compareLevel: "= <=> < <= > >= <> != is in like escape regexp rlike between sounds member",
	"|", "&", "<< >>", "+ -", "* / % div mod", "^",
	suffixLevel: "collate -> ->> against"}

var levels = func() map[string]int {
	byWord := map[string]int{}
	for level, words := range operators {
		for word := range WordSet(words) {
			byWord[word] = level
		}
	}
	return byWord
}()

var synonyms = map[string]string{"||": "or", "&&": "and", "!=": "<>", "-": "+"}

// follows has the word that must come after an operator which is not reserved, or which starts a clause too.
var follows = map[string]string{"in": "(", "sounds": "like", "member": "of", "against": "("}

// operator returns the infix operator at the cursor and its level, which is 0 if there is none.
func (p *parser) operator() (word string, level int) {
	i := p.at
	if p.peek("not") {
		i++
	}
	if kind := p.Kind(i); i+1 >= p.end || kind != Word && kind != Symbol || p.Is(i, ",") {
		return "", 0
	}
	word = p.Lower(i)
	if next := follows[word]; next != "" && !p.Is(i+1, next) || i > p.at && levels[word] != compareLevel {
		return "", 0
	}
	return word, levels[word]
}

// expr reads an expression whose operators are all above a level.
func (p *parser) expr(above int) *Expr {
	from := p.at
	e := p.prefixed()
	for below := suffixLevel + 1; ; {
		_, level := p.operator()
		if level <= above || level >= below {
			return e
		}
		below = level
		e = &Expr{Op: Operator, Args: []*Expr{e}}
		for word, next := p.operator(); next == level; word, next = p.operator() {
			first := len(e.Args) == 1
			if name := p.operands(e, word, level); first {
				e.Name = name
			} else if name != e.Name || level == compareLevel {
				e.Name = ""
			}
		}
		e.Span = Span{from, p.at}
	}
}

// operands reads an operator and what follows it into e, and returns the operator's name.
func (p *parser) operands(e *Expr, word string, level int) (name string) {
	from, negated := p.at, p.take("not")
	if p.at++; word == "is" {
		negated = p.take("not")
	}
	name = cmp.Or(synonyms[word], word)
	var right *Expr
	switch word {
	case "sounds", "member":
		p.at++
		right = p.expr(level)
	case "-":
		right = p.expr(level)
		right = &Expr{Op: Operator, Name: "neg", Span: Span{from, p.at}, Args: []*Expr{right}}
	case "is", "collate":
		right = &Expr{Op: Keyword, Name: p.Lower(p.at), Span: Span{p.at, p.at + 1}}
		p.at = min(p.at+1, p.end)
	case "against":
		inside, _ := p.group("(")
		right = &Expr{Op: Row, Span: inside, Args: p.loose(inside)}
	case "between":
		if e.Args = append(e.Args, p.expr(level)); !p.take("and") {
			e.Op = Opaque
		}
		fallthrough
	default:
		right = p.expr(level)
	}
	if e.Args = append(e.Args, right); negated {
		return "not " + name
	}
	return name
}

// loosePrefixes has the level above which a prefix operator's operand is, if that is not unaryLevel.
var loosePrefixes = map[string]int{"not": notLevel, "interval": notLevel}

// prefixed reads an operand. Prefixes nest with no parentheses, so past mostPrefixes they are Opaque.
func (p *parser) prefixed() *Expr {
	from := p.at
	if p.at+1 >= p.end || !p.peek("-", "+", "~", "!", "binary", "exists", "not", "interval") || p.intervalCall() {
		return p.primary()
	}
	e := &Expr{Op: Operator, Name: p.Lower(from)}
	p.at++
	if p.prefixes++; p.prefixes > p.Depth+mostPrefixes {
		e.Op = Opaque
	} else {
		e.Args = []*Expr{p.expr(cmp.Or(loosePrefixes[e.Name], unaryLevel))}
	}
	if p.prefixes--; e.Name == "interval" {
		p.at = min(p.at+1, p.end) // the unit
	} else if e.Name == "-" {
		e.Name = "neg"
	}
	e.Span = Span{from, p.at}
	return e
}

const mostPrefixes = 64

func (p *parser) intervalCall() bool {
	return p.peek("interval") && p.Is(p.at+1, "(") && !p.IsSubquery(p.at+1) && len(p.List(p.Inside(p.at+1))) > 1
}

// WordSet makes a set of the words in a text.
func WordSet(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}

var (
	keywords = WordSet(`null true false default current_date current_time current_timestamp current_user localtime
		localtimestamp utc_date utc_time utc_timestamp \n`)
	// reserved words are never a column or a function, unless they are quoted.
	reserved = WordSet(`and as between by case cross distinct div else for from group having in inner into is join like limit
		natural not on or order select set then union update using when where with xor`)
)

func (p *parser) primary() *Expr {
	from := p.at
	e := p.unspanned()
	if e.Span == (Span{}) {
		e.Span = Span{from, p.at}
	}
	return e
}

func (p *parser) unspanned() *Expr {
	if p.done() {
		return &Expr{}
	}
	if inside, ok := p.group("("); ok {
		return p.parenthesised(inside)
	} else if inside, ok := p.group("case"); ok {
		return p.cases(inside)
	}
	kind, word := p.Kind(p.at), ""
	if kind == Word || kind == Symbol {
		word = p.Lower(p.at)
	}
	introduces := kind == Word && (word[0] == '_' || word == "date" || word == "time" || word == "timestamp") && p.at+1 < p.end && p.IsValue(p.at+1)
	switch {
	case p.IsValue(p.at) || introduces:
		if p.at++; introduces {
			p.at++
		}
		for !p.done() && p.Kind(p.at-1) == String && p.Kind(p.at) == String {
			p.at++
		}
		return &Expr{Op: Literal}
	case kind == Variable:
		p.at++
		return &Expr{Op: UserValue, Name: strings.Trim(strings.TrimPrefix(p.Lower(p.at-1), "@"), "`'\"")}
	case p.take("*"):
		return &Expr{Op: Star}
	case keywords[word] && !p.Is(p.at+1, "("):
		p.at++
		return &Expr{Op: Keyword, Name: word}
	case p.peek("next", "previous") && p.Is(p.at+1, "value") && p.Is(p.at+2, "for"):
		p.at = min(p.at+3, p.end)
		p.path()
		return &Expr{Op: Function, Name: "nextval", Path: []string{"NEXT VALUE FOR"}}
	case p.peek("{") && p.Is(p.at+1, "d", "t", "ts") && p.Is(p.at+3, "}") && p.at+3 < p.end:
		p.at += 4
		return &Expr{Op: Literal}
	case !reserved[word] && (p.IsName(p.at) || word == "." && p.IsName(p.at+1) && p.at+1 < p.end):
		return p.named()
	}
	p.at++
	return &Expr{}
}

func (p *parser) parenthesised(inside Span) *Expr {
	if p.startsQuery(inside) {
		return &Expr{Op: Subquery, Query: p.query(inside)}
	}
	items := p.List(inside)
	if len(items) == 1 {
		return p.Expr(inside)
	}
	return &Expr{Op: Row, Args: collect.Map(items, p.Expr)}
}

// startsQuery tells (SELECT 1) UNION … and (SELECT 1) LIMIT 1 from (SELECT 1) + 1.
func (s *Statement) startsQuery(span Span) bool {
	first := span.From
	if next := s.Next(first); s.Is(first, "(") && next < span.To && s.Is(next, "union", "except", "intersect", "order", "limit") {
		for s.Is(first, "(") {
			first++
		}
	}
	return s.Is(first, "select", "with", "table") || s.Is(first, "values") && s.Is(first+1, "row")
}

func (p *parser) cases(inside Span) *Expr {
	e, order := &Expr{Op: Case, Name: "when"}, "c"
	for from := inside.From; from <= inside.To; {
		to := p.Find(Span{from, inside.To}, "when", "then", "else")
		if from > inside.From {
			order += p.Lower(from - 1)[:1]
		} else if to > from {
			e.Name = "case"
		}
		if from > inside.From || to > from {
			e.Args = append(e.Args, p.Expr(Span{from, to}))
		}
		from = to + 1
	}
	if rest := strings.ReplaceAll(order, "wt", ""); rest == order || rest != "c" && (rest != "ce" || !strings.HasSuffix(order, "e")) {
		e.Op = Opaque
	}
	return e
}

// firstIsWord has the functions whose first argument is a unit or a format.
var firstIsWord = WordSet("extract timestampadd timestampdiff get_format")

// named reads a column, a star or a call.
func (p *parser) named() *Expr {
	from := p.at
	path := p.path()
	last := len(path) - 1
	if p.Is(p.at-1, "*") {
		return &Expr{Op: Star, Path: path[:last]}
	}
	inside, isCall := p.group("(")
	if !isCall {
		return &Expr{Op: Column, Path: path}
	}
	e := &Expr{Op: Function, Span: Span{from, p.at}, Name: strings.ToLower(path[last]), Path: path}
	switch {
	case p.startsQuery(inside): // ANY (SELECT …)
		e.Args = []*Expr{p.query(inside).Expr()}
	case e.Name == "convert":
		e.Args = p.loose(Span{inside.From, p.Find(inside, ",")})
	case e.Name == "json_table":
		e.Args = p.loose(Span{inside.From, p.Find(inside, "columns")})
	case firstIsWord[e.Name]:
		e.Args = p.loose(Span{inside.From + 1, inside.To})
	default:
		e.Args = p.loose(inside)
	}
	if p.peek("over") && p.at+1 < p.end && (p.IsName(p.at+1) || p.Is(p.at+1, "(")) {
		p.at++
		window, spelled := p.group("(")
		if !spelled {
			p.at++
		}
		return &Expr{Op: Operator, Name: "over", Args: append([]*Expr{e}, p.loose(window)...)}
	}
	return e
}

// fillers stand between the expressions of a call or a clause.
var fillers = strings.Fields(", : distinct both leading trailing from for in order partition by asc desc separator limit")

// loose reads the expressions of a call or a clause, and passes over the words between them.
func (s *Statement) loose(span Span) (exprs []*Expr) {
	p := s.parser(span)
	for !p.done() {
		switch between := len(exprs) > 0 && !p.Is(p.at-1, ",", ":", "by", "from", "for", "in"); {
		case p.peek("as", "using", "with"), p.peek("rows", "range") && (between || p.Is(p.at+1, "between", "unbounded", "current")),
			between && (p.peek("returning", "null", "absent", "row", "only") || p.peek("in") && p.Is(p.at+1, "boolean", "natural")):
			return exprs
		case p.take(fillers...):
		case between && p.take("offset"), p.peek("all") && !p.Is(p.at+1, "(") && p.take("all"):
		default:
			exprs = append(exprs, p.expr(0))
		}
	}
	return exprs
}
