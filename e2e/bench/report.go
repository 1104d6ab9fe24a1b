package main

import (
	"bytes"
	"cmp"
	"fmt"
	"html"
	"slices"
	"strings"
	"time"
)

func median[T cmp.Ordered](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }

// typical is the median of each figure over the rounds, with the refusals of all.
func typical(runs []sample) (s sample) {
	var rates []float64
	var p50s, p99s, proxies, servers []time.Duration
	for _, run := range runs {
		rates, p50s, p99s = append(rates, run.rate), append(p50s, run.p50), append(p99s, run.p99)
		proxies, servers = append(proxies, run.proxy), append(servers, run.server)
		s.refused += run.refused
	}
	s.rate, s.p50, s.p99 = median(rates), median(p50s), median(p99s)
	s.proxy, s.server = median(proxies), median(servers)
	return s
}

func (c comparison) ratios() []float64 {
	ratios := make([]float64, len(c.ourRuns))
	for i := range ratios {
		ratios[i] = c.ourRuns[i].rate / c.theirRuns[i].rate
	}
	return ratios
}

func (c comparison) goal() string {
	if c.target == 0 {
		return "none"
	}
	return fmt.Sprintf("%gx, %s", c.target, verdict(median(c.ratios()) >= c.target))
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

func (s sample) String() string {
	text := fmt.Sprintf("%.0f/s, %.1f ms, %.1f ms", s.rate, s.p50.Seconds()*1000, s.p99.Seconds()*1000)
	if s.server > 0 {
		text += fmt.Sprintf(", %d + %d µs", s.proxy.Microseconds(), s.server.Microseconds())
	}
	if s.refused > 0 {
		text += fmt.Sprintf(", %d retries", s.refused)
	}
	return text
}

// printTable writes Markdown.
func printTable(title string, results []comparison) {
	if len(results) == 0 {
		return
	}
	fmt.Printf("## %s\n\n| Through stockgate | Against | Ratio (range) | Target | Ours: rate, p50, p99, processor time of proxy + server | Theirs |\n| --- | --- | --- | --- | --- | --- |\n", title)
	for _, c := range results {
		ratios := c.ratios()
		fmt.Printf("| %s | %s | %.2fx (%.2f to %.2f) | %s | %s | %s |\n", c.ours.label, c.theirs.label,
			median(ratios), slices.Min(ratios), slices.Max(ratios), c.goal(), typical(c.ourRuns), typical(c.theirRuns))
	}
	fmt.Println()
}

// chart draws each pair as two bars, scaled to the faster of the two.
func chart(results []comparison) []byte {
	const width, left, longest, top, step = 860, 330, 380, 50, 62
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`+"\n", width, top+step*len(results))
	svg.WriteString(`<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	svg.WriteString(`<text x="16" y="28" font-size="15" font-weight="bold">Requests a second, through stockgate (blue) and without it (grey)</text>` + "\n")
	for i, c := range results {
		ours, theirs, y := typical(c.ourRuns).rate, typical(c.theirRuns).rate, top+step*i
		bar := func(y int, label string, rate float64, colour string) {
			length := longest * rate / max(ours, theirs)
			fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y+15, html.EscapeString(strings.ReplaceAll(label, "`", "")))
			fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.0f" height="20" fill="%s"/>`, left, y, length, colour)
			fmt.Fprintf(&svg, `<text x="%.0f" y="%d">%.0f</text>`+"\n", left+length+6, y+15, rate)
		}
		bar(y, c.ours.label, ours, "#2166ac")
		bar(y+22, c.theirs.label, theirs, "#b0b0b0")
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end" font-size="18" font-weight="bold">%.2fx</text>`+"\n", width-16, y+28, median(c.ratios()))
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}
