package e2e

import (
	"context"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"stockgate/internal/testbed"
)

// opsBrowse returns the page's DOM after some seconds on Chromium's virtual clock, and what its console said.
func opsBrowse(t *testing.T, address string, seconds int) (dom, console string) {
	t.Helper()
	profile, err := os.MkdirTemp("", "stockgate-chromium-")
	must(t, err)
	defer func() { _ = os.RemoveAll(profile) }() // its helper processes may still be writing there
	args := []string{"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + profile, "--enable-logging=stderr",
		fmt.Sprintf("--virtual-time-budget=%d", seconds*1000), "--dump-dom"}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it does not start as root otherwise
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	var log strings.Builder
	chromium := exec.CommandContext(ctx, "chromium", append(args, address)...)
	chromium.Stderr, chromium.WaitDelay = &log, patience
	output, err := chromium.Output()
	if err != nil {
		t.Fatalf("chromium (`make test` installs it): %v\n%s", err, &log)
	}
	return string(output), strings.Join(regexp.MustCompile(`(?m):CONSOLE.*`).FindAllString(log.String(), -1), "\n")
}

// opsSection is the text of the element with an id, as a reader sees it.
func opsSection(dom, id string) string {
	_, rest, _ := strings.Cut(dom, `<section id="`+id+`">`)
	markup, _, _ := strings.Cut(rest, "</section>")
	text := regexp.MustCompile(`<(?:"[^"]*"|[^">])*>`).ReplaceAllString(markup, " ")
	return html.UnescapeString(strings.Join(strings.Fields(text), " "))
}

// The browser loads a page from before the sale, refreshes it once, and then
// finds the proxy gone. So all that it shows of the sale came through its script.
func TestAdminPageInABrowser(t *testing.T) {
	const key = `<img src=x onerror="document.title='run'"></code><script>alert(1)</script>&amp;`
	const alias = "`<img src=y>`"
	s := openOpsShop(t, "lock", testbed.ProxyConfig{Database: testbed.Databases(t)[0]})
	_, err := s.direct.Exec("INSERT INTO stock VALUES (?, 10)", key)
	must(t, err)
	_, before := adminGet(s.t, s.Proxy, "/")

	holder, late := s.connect(), s.connect()
	holder.wantRead(key, 10)
	holder.do("UPDATE stock AS "+alias+" SET qty = ? WHERE sku = ?", 9, key)
	wantRefusal(t, holder.try(opsTake, 10, key), opsBounds)
	holder.wantRead(key, 9)
	served := late.queue(key)
	s.wantMetric(1, `waiting_reads{rule=%q}`, s.stock)
	var id int
	must(t, holder.QueryRowContext(t.Context(), "SELECT CONNECTION_ID()").Scan(&id))

	dom, console := opsBrowse(t, opsThreeVisits(t, s, before), 3)
	for part, wants := range map[string][]string{
		"rows":     {s.stock + " " + key + " 1 1 10 1 waiting", s.config.Database.User + " from 127.0.0.1:", fmt.Sprintf("connection %d", id)},
		"latest":   {key + " committed checked 10 -1", "UPDATE stock AS " + alias + " SET qty = ?"},
		"refusals": {key + " refused bounds"},
	} {
		for _, want := range wants {
			if got := opsSection(dom, part); !strings.Contains(got, want) {
				t.Errorf("%s reads %q, want %q in it", part, got, want)
			}
		}
	}
	for _, want := range []string{"<title>stockgate</title>", "<h2>" + s.orders + "</h2>", `<body class="stale">`} {
		if !strings.Contains(dom, want) {
			t.Errorf("no %s in:\n%s", want, dom)
		}
	}
	if console != "" {
		t.Errorf("the console has:\n%s", console)
	}
	holder.do(opsSet, 8, key)
	served(8)
}

// opsThreeVisits relays to the admin listener, but answers the first visit with an older page and those after the second with 502.
func opsThreeVisits(t *testing.T, s *opsShop, older string) string {
	var visits atomic.Int32
	relay := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.AdminAddr})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/" {
			if r.URL.Path != "/favicon.ico" {
				t.Errorf("the page asked for %s", r.URL)
			}
			return
		}
		switch visits.Add(1) {
		case 1:
			now := httptest.NewRecorder()
			relay.ServeHTTP(now, r)
			w.Header().Set("Content-Security-Policy", now.Header().Get("Content-Security-Policy"))
			fmt.Fprint(w, older)
		case 2:
			relay.ServeHTTP(w, r)
		default:
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}
