package rewrite

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"stockgate/internal/common/number"
	"stockgate/rules"
)

const fixtures = "testdata/writes.txt"

var update = flag.Bool("update", false, "rewrite the results in "+fixtures)

// TestWrites works out the indented lines of each fixture from the lines above them.
func TestWrites(t *testing.T) {
	file, err := os.ReadFile(fixtures)
	if err != nil {
		t.Fatal(err)
	}
	blocks := strings.Split(strings.TrimSpace(strings.ReplaceAll(string(file), "\r\n", "\n")), "\n\n")
	var set *Set
	for i, want := range blocks {
		f := fixture{t: t}
		for line := range strings.SplitSeq(want, "\n") {
			f.read(line)
		}
		if f.rules != nil {
			set = shopSet(f.rules...)
		}
		if f.sql != "" {
			f.lines = append(f.lines, describe(play(set, f.sql, mysqlDialect, f.rows, f.base))...)
		}
		if blocks[i] = strings.Join(f.lines, "\n"); blocks[i] != want && !*update {
			t.Errorf("got:\n%s\nwant:\n%s", blocks[i], want)
		}
	}
	if *update {
		if err := os.WriteFile(fixtures, []byte(strings.Join(blocks, "\n\n")+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

type fixture struct {
	t     *testing.T
	lines []string
	rules []rules.Rule
	rows  []Cells
	base  rules.Base
	sql   string
}

var rowSyntax = regexp.MustCompile(`^(\d+) holds (\S+), is (set|moved) to (\S+)$`)

func (f *fixture) read(line string) {
	if strings.HasPrefix(line, " ") {
		return
	}
	f.lines = append(f.lines, line)
	key, value, _ := strings.Cut(line, ": ")
	switch row := rowSyntax.FindStringSubmatch(value); {
	case strings.HasPrefix(line, "#"):
	case key == "rule":
		f.rules = append(f.rules, f.rule(value))
	case key == "row" && row != nil:
		f.rows = append(f.rows, probeCells(row[1], row[2], row[4], row[3] == "set"))
	case line == "base: in doubt":
		f.base = rules.Base{Certainty: rules.InDoubt, Why: "(why)"}
	case line == "base: reads disagree":
		f.base = rules.Base{Certainty: rules.Disagreeing, Why: "(why)"}
	case key == "base":
		f.base = rules.Base{Certainty: rules.Known, Value: f.number(value)}
	case key == "app":
		f.sql = value
	default:
		f.t.Fatalf("cannot read %q", line)
	}
}

func (f *fixture) number(text string) number.Number {
	n, ok := number.Parse(text)
	if !ok {
		f.t.Fatalf("%q is not a number", text)
	}
	return n
}

func (f *fixture) rule(text string) rules.Rule {
	keys := struct {
		Table, Column, Mode, Where, Min, Max, Step, Version string
		OncePer                                             []string `yaml:"once_per"`
	}{Mode: "lock", Min: "0"}
	if err := yaml.Unmarshal([]byte(text), &keys); err != nil {
		f.t.Fatal(err)
	}
	total := ""
	if keys.OncePer != nil {
		total, keys.Min, keys.Max = "COUNT(*)", "", "1"
	}
	return rules.Rule{Table: rules.TableName{Schema: "shop", Name: keys.Table}, Column: keys.Column, Per: keys.OncePer, OncePer: keys.OncePer != nil, Total: total, Mode: rules.Mode(keys.Mode),
		Where: keys.Where, Min: rules.Bound{SQL: keys.Min}, Max: rules.Bound{SQL: keys.Max}, Step: f.number(keys.Step), Version: keys.Version}
}

func describe(o outcome) (lines []string) {
	add := func(label, text string) { lines = append(lines, fmt.Sprintf("  %-8s %s", label+":", text)) }
	for _, probe := range o.probes {
		add("asks", abridge(probe))
	}
	for _, c := range o.changes {
		verdict := string(c.Verdict.Action)
		if !c.Verdict.Delta.IsNull() {
			verdict += ", by " + c.Verdict.Delta.String()
		}
		add("verdict", fmt.Sprintf("row %v %s", c.Row.Key.Texts(), verdict))
	}
	switch {
	case o.refusal != nil:
		add("refused", o.refusal.Error())
	case o.guarded.Text == nil:
		add("runs", "as it is")
	default:
		add("runs", abridge(o.guarded))
	}
	return lines
}

// abridge writes SQL in the shorthand that the head of the fixtures explains.
func abridge(query Query) string {
	sql := strings.Join(strings.Fields(string(query.Text)), " ")
	sql = strings.NewReplacer("( ", "(", " )", ")", " ,", ",", "`", "").Replace(sql)
	sql = strings.NewReplacer("CAST(NULLIF(CONCAT(", "N(", "), '') AS DECIMAL(65,30))", ")").Replace(sql)
	return regexp.MustCompile(`1844674407370955000(\d) \+ 2000 \*`).ReplaceAllString(sql, "GUARD$1")
}
