package admin

import (
	"context"
	"errors"
	"net"
	"net/http"
	"syscall"
	"time"

	"go.uber.org/zap"

	"stockgate/internal/serving/monitor"
)

// A draining proxy keeps its port, so that it can be watched, until a proxy that starts on the same host asks for it.
const (
	handoverPath = "/handover"
	// handoverHeader is one that no web page of another origin can send.
	handoverHeader  = "Stockgate-Successor"
	handoverTimeout = 2 * time.Second
)

// takePort listens on address, even if a draining proxy has it.
func takePort(address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if !errors.Is(err, syscall.EADDRINUSE) {
		return listener, err
	}
	askForPort(address)
	return net.Listen("tcp", address)
}

// askForPort has no result: a second try shows whether the port is free, also if its holder has exited meanwhile.
func askForPort(address string) {
	ctx, cancel := context.WithTimeout(context.Background(), handoverTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+address+handoverPath, nil)
	if err != nil {
		return
	}
	request.Host = "localhost"
	request.Header.Set(handoverHeader, "1")
	direct := http.Transport{DisableKeepAlives: true} // which follows no redirect and uses no HTTP proxy
	if response, err := direct.RoundTrip(request); err == nil {
		_ = response.Body.Close()
	}
}

func (l *Listener) handOver(port net.Listener, source monitor.Source, log *zap.Logger) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get(handoverHeader) == "" || !fromThisHost(r):
			http.Error(w, "stockgate: only a proxy on this host may ask for the port", http.StatusForbidden)
		case !source.Status().Draining:
			http.Error(w, "stockgate: this proxy is not draining", http.StatusConflict)
		default:
			_ = port.Close() // fails only if it is closed already
			// A scraper's kept connection would go on reaching this proxy.
			l.server.SetKeepAlivesEnabled(false)
			log.Info("the admin port goes to a successor")
		}
	}
}

func fromThisHost(r *http.Request) bool {
	local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	remote := net.ParseIP(hostName(r.RemoteAddr))
	return remote.IsLoopback() || ok && remote.Equal(local.IP)
}
