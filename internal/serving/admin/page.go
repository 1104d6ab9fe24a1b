package admin

import (
	"bytes"
	"crypto/sha256"
	_ "embed" // the page's files
	"encoding/base64"
	"html/template"
	"net/http"
	"slices"
	"time"

	"stockgate/internal/serving/monitor"
	"stockgate/rules"
)

// shownRefusals keeps the refusals from pushing the sections off the screen.
const shownRefusals = 4

// The page is made whole on the server, where the template escapes all text.
// Its script only fetches it again.
var (
	//go:embed page.html
	pageHTML string
	//go:embed page.css
	pageCSS string
	//go:embed page.js
	pageJS string

	pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
		"style":  func() template.CSS { return template.CSS(pageCSS) },
		"script": func() template.JS { return template.JS(pageJS) },
		"count":  count, "text": visible, "key": keyText, "value": value, "ms": milliseconds, "age": age, "words": words,
	}).Parse(pageHTML))

	contentPolicy = "default-src 'none'; style-src " + hashSource(pageCSS) + "; script-src " + hashSource(pageJS) +
		"; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

type livePage struct {
	counts *monitor.Monitor
	source monitor.Source
}

// view is what the template shows.
type view struct {
	monitor.Snapshot
	Status  monitor.Status
	Now     time.Time
	Unready string
	Cards   []card
}

// card shows the rules of one name, which share their counts.
type card struct {
	Name  string
	Rules []rules.Rule
	monitor.Totals
	Learnt monitor.Learnt
	Chart  chart
}

// Observes and Enforces are both true if the rules differ in that.
func (c card) Observes() bool { return slices.ContainsFunc(c.Rules, observes) }

func (c card) Enforces() bool {
	return slices.ContainsFunc(c.Rules, func(rule rules.Rule) bool { return !observes(rule) })
}

func (c card) OncePer() bool { return c.Rules[0].OncePer }

func (c card) IsState() bool { return c.Rules[0].State }

func (c card) IsTotal() bool { return c.Rules[0].IsTotal() }

func observes(rule rules.Rule) bool { return !rule.Enforced() }

func (p livePage) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	v := view{Status: p.source.Status()}
	turns := p.source.Turns()
	v.Now = time.Now()
	v.Snapshot, v.Unready = p.counts.Snapshot(v.Now, turns), unready(v.Status)
	v.Refusals = v.Refusals[:min(len(v.Refusals), shownRefusals)]
	v.Cards = cards(v.Status.Rules, v.Rules)
	var page bytes.Buffer
	if err := pageTemplate.Execute(&page, v); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_, _ = page.WriteTo(w) // a reader that has left needs no answer
}

func cards(inForce []rules.Rule, counts map[string]monitor.RuleSnapshot) []card {
	var all []card
	for _, rule := range inForce {
		name := rule.Name()
		i := slices.IndexFunc(all, func(c card) bool { return c.Name == name })
		if i < 0 {
			counted := counts[name]
			i, all = len(all), append(all, card{Name: name, Totals: counted.Totals, Learnt: counted.Learnt, Chart: newChart(counted.History[:])})
		}
		all[i].Rules = append(all[i].Rules, rule)
	}
	return all
}
