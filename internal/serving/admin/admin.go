// Package admin is the HTTP listener for health, metrics and the live page. No request changes how apps are served.
package admin

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"

	"stockgate/internal/serving/monitor"
)

const (
	requestTimeout = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	longestHeader  = 64 << 10
)

// Listener is a running admin listener.
type Listener struct {
	addr    string
	server  *http.Server
	serving sync.WaitGroup
}

// Listen starts to serve on a host:port.
func Listen(address string, counts *monitor.Monitor, source monitor.Source, log *zap.Logger) (*Listener, error) {
	listener, err := takePort(address)
	if err != nil {
		return nil, fmt.Errorf("admin.listen: %w", err)
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) { answerReady(w, source.Status()) })
	routes.Handle("GET /metrics", promhttp.HandlerFor(counts.Gatherer(source), promhttp.HandlerOpts{}))
	routes.Handle("GET /{$}", livePage{counts, source})
	l := &Listener{addr: listener.Addr().String(), server: &http.Server{
		Handler: guard(hostName(address), routes), ErrorLog: zap.NewStdLog(log), MaxHeaderBytes: longestHeader,
		ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, IdleTimeout: idleTimeout,
	}}
	routes.Handle("POST "+handoverPath, l.handOver(listener, source, log))
	l.serving.Go(func() {
		if err := l.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			log.Error("the admin listener failed", zap.Error(err))
		}
	})
	return l, nil
}

// Addr is the address that it listens on.
func (l *Listener) Addr() string { return l.addr }

// Close stops listening, and cuts the requests in flight.
func (l *Listener) Close() {
	_ = l.server.Close() // nothing is left to do about a listener that will not close
	l.serving.Wait()
}

// unready says why apps should not be sent here, or nothing if they may be. The
// lock store has no say: writes are checked without it, and all proxies share its outage.
func unready(status monitor.Status) string {
	switch {
	case status.Draining:
		return "draining"
	case !status.DatabaseUp:
		return "the database is unreachable"
	}
	return ""
}

func answerReady(w http.ResponseWriter, status monitor.Status) {
	if why := unready(status); why != "" {
		http.Error(w, why, http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ready")
}

// guard keeps web pages of other origins from reading or framing the answers.
func guard(ownName string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-store")
		if mayBeRebound(r, ownName) {
			http.Error(w, "stockgate: on loopback, ask for localhost or an IP address, not another host name", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// mayBeRebound reports a request that came over loopback for a name which a
// stranger's DNS could have pointed there, to make this the origin of their page.
func mayBeRebound(r *http.Request, ownName string) bool {
	local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	if ok && !local.IP.IsLoopback() {
		return false
	}
	name := hostName(r.Host)
	_, notIP := netip.ParseAddr(name)
	// A browser always sends a name; a load balancer's HTTP/1.0 check may not.
	return notIP != nil && name != "" && name != "localhost" && name != ownName
}

func hostName(hostPort string) string {
	return strings.ToLower((&url.URL{Host: hostPort}).Hostname())
}
