package server

import (
	"errors"
	"io"
	"net"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"stockgate/internal/common/config"
)

type panicking struct{ frontEnd }

func (panicking) Serve(net.Conn) { panic("a fault") }

func TestAPanicEndsOneConnectionAndIsLogged(t *testing.T) {
	core, logged := observer.New(zap.ErrorLevel)
	s := &Server{cfg: &config.Config{Limits: config.Limits{Connections: 1}}, log: zap.New(core)}
	client, accepted := net.Pipe()
	s.admit(accepted, panicking{})
	if _, err := client.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the client got %v, want the end of its connection", err)
	}
	if panics, open := logged.FilterMessageSnippet("panic").Len(), s.open.Load(); panics != 1 || open != 0 {
		t.Errorf("%d panics were logged, and %d connections count as open", panics, open)
	}
}
