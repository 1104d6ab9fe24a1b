package login

import (
	"bytes"
	"compress/zlib"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
)

// envelope deflates a command.
func envelope(command string) []byte {
	n := len(command)
	var body bytes.Buffer
	w := zlib.NewWriter(&body)
	_, _ = w.Write(append([]byte{byte(n), byte(n >> 8), byte(n >> 16), 0}, command...))
	_ = w.Close()
	size, full := body.Len(), n+4
	header := []byte{byte(size), byte(size >> 8), byte(size >> 16), 0, byte(full), byte(full >> 8), byte(full >> 16)}
	return append(header, body.Bytes()...)
}

func TestClientThatCompressesUnasked(t *testing.T) {
	eachServer(t, func(t *testing.T, db server) {
		conn, _ := db.gate(t, overTCP, overTCP).greeted(t)
		q := plainRequest(db.account(t, db.with(pluginNative)))
		q.capabilities |= mysql.CLIENT_COMPRESS
		challenge, err := roundTrip(conn, q.response(false))
		must(t, err)
		_, nonce := parseSwitch(challenge)
		_, err = roundTrip(conn, mysql.CalcNativePassword(nonce[:nonceSize], []byte(password)))
		must(t, err)

		_, err = conn.Write(envelope("\x03DO '" + strings.Repeat("x", 100_000) + "'"))
		must(t, err)
		const want = "\x0b\x00\x00\x01\x00\x00\x00" + "\x07\x00\x00\x01" + "\x00\x00\x00\x02\x00\x00\x00"
		got := make([]byte, len(want))
		if _, err := io.ReadFull(conn, got); string(got) != want {
			t.Fatalf("got %q, %v; want an OK in envelope 1", got, err)
		}
	})
}

// halting times out before every byte.
type halting struct {
	net.Conn
	rest  []byte
	ready bool
}

func (c *halting) Read(p []byte) (int, error) {
	if len(c.rest) == 0 {
		return 0, io.EOF
	}
	if c.ready = !c.ready; c.ready {
		return 0, os.ErrDeadlineExceeded
	}
	n := copy(p, c.rest[:1])
	c.rest = c.rest[n:]
	return n, nil
}

func TestEnvelopeSurvivesTimeouts(t *testing.T) {
	conn := wire.NewConn(&enveloped{Conn: &halting{rest: envelope("\x03SELECT 1")}})
	for errors.Is(conn.Await(1), os.ErrDeadlineExceeded) {
		continue
	}
	if got, err := conn.ReadPacket(nil, maxPacket); string(got) != "\x03SELECT 1" {
		t.Fatalf("got %q, %v", got, err)
	}
}

func FuzzEnvelope(f *testing.F) {
	addPrefixes(f, envelope("\x03SELECT 1"))
	f.Add([]byte("\x01\x00\x00\x00\xff\xff\xff\x00"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		_, err := io.Copy(io.Discard, &enveloped{Conn: replay{r: bytes.NewReader(stream)}})
		if err != nil && !errors.Is(err, wire.ErrMalformed) {
			t.Fatal(err)
		}
	})
}
