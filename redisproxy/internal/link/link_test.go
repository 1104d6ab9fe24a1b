package link_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"stockgate/redisproxy/internal/link"
	"stockgate/redisproxy/internal/resp"
)

// joined returns a link, and the far ends of its connections.
func joined(t *testing.T) (l *link.Link, app, redis net.Conn) {
	app, client := net.Pipe()
	redis, server := net.Pipe()
	t.Cleanup(func() { _, _ = app.Close(), redis.Close() })
	return link.New(client, server), app, redis
}

func TestAPanicInATapReachesTheCaller(t *testing.T) {
	l, _, redis := joined(t)
	go func() {
		_, _ = redis.Read(make([]byte, 64))
		_, _ = redis.Write(resp.OK)
	}()
	l.Tap(resp.Encode("PING"), func(resp.Reply) { panic("a bug") })
	if l.Settle() == nil {
		t.Error("the link goes on")
	}
	defer func() {
		if cause := fmt.Sprint(recover()); !strings.HasPrefix(cause, "a bug") {
			t.Errorf("Close panicked with %s", cause)
		}
	}()
	l.Close()
}

func TestAnswersDoNotWaitForALaterRead(t *testing.T) {
	l, app, _ := joined(t)
	defer l.Close()
	answered := make(chan struct{})
	go func() {
		_, _ = io.ReadFull(app, make([]byte, len(resp.OK)))
		close(answered)
	}()
	_ = l.Answer(resp.OK)
	_ = l.Idle(func(context.Context) {
		select {
		case <-answered:
		case <-time.After(10 * time.Second):
			t.Error("the answer is held back")
		}
	})
}

// A pipe holds nothing, so the answer cannot go out before the client's next request has been read ahead.
func TestARequestThatArrivesDuringASlowAnswerIsServed(t *testing.T) {
	l, client, _ := joined(t)
	defer l.Close()
	go func() {
		_, _ = client.Write(resp.Encode("PING"))
		_, _ = client.Read(make([]byte, 16))
	}()
	defer time.AfterFunc(10*time.Second, func() { _ = client.Close() }).Stop()
	if err := errors.Join(l.Answer(resp.OK), l.Fill()); err != nil || l.Buffered() == 0 {
		t.Errorf("%d bytes, %v", l.Buffered(), err)
	}
}
