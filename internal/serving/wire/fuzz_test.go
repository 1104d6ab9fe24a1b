package wire_test

import (
	"bytes"
	"reflect"
	"slices"
	"testing"

	"stockgate/internal/serving/wire"
)

func framed(packets ...string) []byte {
	recorded := &tape{}
	c := wire.NewConn(recorded)
	for _, packet := range packets {
		_ = c.Send([]byte(packet))
	}
	return recorded.data.Bytes()
}

// addCuts seeds f with every truncation of packet.
func addCuts(f *testing.F, packet string) {
	for size := range len(packet) + 1 {
		f.Add([]byte(packet[:size]))
	}
}

func FuzzConn(f *testing.F) {
	addCuts(f, string(framed("abc", "")))
	f.Add([]byte("\xff\xff\xff\x00a"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		read, readErr := playing(stream).ReadPacket(nil, wire.MaxPacket)
		to := playing(nil)
		if err := playing(stream).CopyPacket(to); (err == nil) != (readErr == nil) {
			t.Fatalf("copying gave %v, and reading %v", err, readErr)
		}
		_ = to.Flush()
		if copied, _ := to.ReadPacket(nil, wire.MaxPacket); !bytes.Equal(copied, read) {
			t.Errorf("copied %q, and read %q", copied, read)
		}
	})
}

func FuzzReply(f *testing.F) {
	for _, c := range replies {
		f.Add(c.command, c.noEOF, framed(c.packets...))
	}
	f.Fuzz(func(t *testing.T, command byte, noEOF bool, stream []byte) {
		for c, reply := playing(stream), newReply(command, noEOF); !reply.Done; {
			packet, err := c.ReadPacket(nil, len(stream))
			if err != nil {
				return
			}
			part, err := reply.Step(len(packet), packet)
			if err != nil {
				return
			}
			if part == wire.PartEnd || part == wire.PartColumnsEnd {
				before := slices.Clone(packet)
				reply.OK.Matched(packet)
				if reply.OK.SetStatus(packet, reply.OK.Status); !bytes.Equal(packet, before) {
					t.Errorf("its own status turned %q into %q", before, packet)
				}
			}
		}
	})
}

func FuzzSinglePackets(f *testing.F) {
	for _, packet := range []string{failed, column, prepared, "\xfe\xff\xff\xff\xff\xff\xff\xff\xff"} {
		addCuts(f, packet)
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		if e, err := wire.ParseError(packet); err == nil && !bytes.Equal(e.Packet()[1:], packet[1:]) {
			t.Errorf("%q was encoded again as %q", packet, e.Packet())
		}
		if c, err := wire.ParseColumn(packet); err == nil && !bytes.Contains(packet, []byte(c.Origin)) {
			t.Errorf("%q has no column %q", packet, c.Origin)
		}
		if _, err := wire.ParsePrepared(packet); (err == nil) != (len(packet) >= 9) {
			t.Errorf("%q: %v", packet, err)
		}
		r := wire.NewReader(packet)
		if taken := len(r.Terminated()) + len(r.VarBytes()); taken+len(r.Rest()) > len(packet) {
			t.Errorf("%d bytes were taken from %q", taken, packet)
		}
	})
}

func FuzzRows(f *testing.F) {
	f.Add(sevenTinies, true, uint8(2), []byte("\x00\x18\x01\x01\x04\x05\x06"))
	f.Add([]byte{11, 12, 4}, true, uint8(1), []byte("\x00\x00\x01\x01\x04\xe8\x07\x02\x1d\x00\x00\xc0\x7f"))
	f.Add([]byte{3, 3}, false, uint8(1), []byte("\xfb\xfc\x01\x00a"))
	f.Fuzz(func(t *testing.T, types []byte, binary bool, keep uint8, packet []byte) {
		kept := min(int(keep), len(types))
		cells, short, err := rowsOf(types, binary, kept).Decode(packet, nil, nil)
		if err != nil {
			return
		}
		again, _, err := rowsOf(types[:kept], binary, kept).Decode(short, nil, nil)
		if err != nil || !slices.EqualFunc(again, cells[:kept], func(a, b []byte) bool { return reflect.DeepEqual(a, b) }) {
			t.Errorf("%q has %q, and what was kept has %q; %v", packet, cells, again, err)
		}
	})
}

func FuzzExecute(f *testing.F) {
	for size := range len(execution) + 1 {
		f.Add([]byte(execution[:size]), uint8(3), uint8(size%4))
	}
	f.Fuzz(func(t *testing.T, packet []byte, count, longAt uint8) {
		parse := func(packet []byte) (wire.Execute, error) {
			return wire.ParseExecute(packet, int(count), wire.BoundTypes(packet, int(count)), map[int][]byte{int(longAt): []byte("long")})
		}
		e, err := parse(packet)
		if err != nil {
			return
		}
		for _, param := range e.Params {
			if param.Null != (param.Text() == nil) {
				t.Errorf("%+v reads as %q", param, param.Text())
			}
		}
		if again, err := parse(e.Append(nil)); err != nil || !reflect.DeepEqual(again, e) {
			t.Errorf("%+v was encoded as %+v; %v", e, again, err)
		}
	})
}
