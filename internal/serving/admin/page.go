package admin

import (
	"bytes"
	"crypto/sha256"
	_ "embed" // the page's files
	"encoding/base64"
	"html/template"
	"net/http"
	"time"

	"stockgate/internal/serving/monitor"
	"stockgate/rules"
)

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

// card shows a rule with its counts.
type card struct {
	Rule *rules.Rule
	monitor.Totals

	Chart chart
}

func (p livePage) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	v := view{Status: p.source.Status()}
	turns := p.source.Turns()
	v.Now = time.Now()
	v.Snapshot, v.Unready = p.counts.Snapshot(v.Now, turns), unready(v.Status)
	for _, rule := range v.Status.Rules {
		counted := v.Rules[rule.Name()]
		v.Cards = append(v.Cards, card{&rule, counted.Totals, newChart(counted.History[:])})
	}
	var page bytes.Buffer
	if err := pageTemplate.Execute(&page, v); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_, _ = page.WriteTo(w) // a reader that has left needs no answer
}
