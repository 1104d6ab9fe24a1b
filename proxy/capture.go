package proxy

import (
	"bytes"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/engine"
	"stockgate/internal/serving/wire"
	"stockgate/rules"
	"stockgate/rules/rewrite"
)

// A result is held back only up to these sizes. A larger one streams.
const (
	heldBytes   = 1 << 20
	cursorBytes = 8 << 20
)

// capture takes one result of a protected read off the backend: it learns the
// rows, drops the hidden columns, and either holds the packets or relays them.
type capture struct {
	*reading
	form    rewrite.Form
	changed bool

	rows    wire.Rows
	decoder *rewrite.Decoder
	cells   [][]byte
	scratch []byte

	// held is set while the client has had nothing, so that the read may run again.
	held bool
	// sent is set once the client has had a packet.
	sent bool
	// head has the packets before the rows, and body the rows.
	head, body [][]byte
	size       int
	// overflow is set for a cursor's result that is too large to hold.
	overflow bool

	// seen has the protected rows, until they are too many and it is a listing.
	seen    []rules.RowRead
	listing bool
	// remembered counts those of seen that the app has been given, and learned all that it has.
	remembered, learned int
	end                 reply
}

func (r *reading) capture(form rewrite.Form, hold bool) (*capture, error) {
	plan := r.plan.Read
	r.ownCursor = r.prepared != nil && r.execute.Flags&wire.CursorFlag != 0 && !plan.Into
	k := &capture{reading: r, form: form, held: hold || r.ownCursor}
	var query rewrite.Query
	query, k.changed = plan.SQL(r.call, form)
	r.turns.Sending()
	k.rows.Binary = r.prepared != nil
	var err error
	if k.end, err = k.fetch(query); err != nil {
		return nil, err
	}
	if k.held {
		k.end = k.end.Clone() // the proxy may ask the server something before it is released
	}
	if plan.Into && k.end.Err == nil && k.end.Affected > 0 {
		err = k.takeVariables()
	}
	k.held = k.held && hold && !k.listing && !k.overflow
	return k, err
}

// takeVariables learns the row of a SELECT … INTO.
func (k *capture) takeVariables() error {
	result, err := k.backend.Afterwards(&k.end, k.plan.Read.Variables())
	if k.decoder = k.plan.Read.Decoder(nil); len(result.Rows) == 1 {
		k.seen = k.decoder.Decode(nil, result.Rows[0])
	}
	return err
}

func (k *capture) take(part wire.Part, packet []byte) error {
	switch part {
	case wire.PartCount:
		count := wire.NewReader(packet)
		k.rows.Keep = int(count.VarUint()) - k.plan.Read.Hidden
		packet = wire.AppendVarUint(k.scratch[:0], uint64(k.rows.Keep))
	case wire.PartColumn:
		column, err := wire.ParseColumn(packet)
		if k.rows.Columns = append(k.rows.Columns, column); err != nil || len(k.rows.Columns) > k.rows.Keep {
			return err
		}
	case wire.PartColumnsEnd:
		if k.ownCursor {
			return nil
		}
	case wire.PartRow:
		return k.takeRow(packet)
	}
	return k.emit(&k.head, packet)
}

func (k *capture) takeRow(packet []byte) (err error) {
	r := k.plan.Read
	if k.decoder == nil {
		origins, dialect := make([]rewrite.ResultColumn, len(k.rows.Columns)), &k.backend.Settings.Dialect
		for i, column := range k.rows.Columns {
			origins[i] = rewrite.ResultColumn{Table: dialect.Decode(column.Table), Name: dialect.Decode(column.Origin)}
		}
		k.decoder = r.Decoder(origins)
	}
	learning := k.learned <= engine.RowsPerConnection && !k.overflow
	if learning || r.Hidden > 0 {
		var kept []byte
		if k.cells, kept, err = k.rows.Decode(packet, k.cells[:0], k.scratch); err != nil {
			return err
		}
		if packet = kept; k.rows.Binary && r.Hidden > 0 {
			k.scratch = kept
		}
	}
	if learning {
		k.seen = k.decoder.Decode(k.seen, k.cells)
		k.listing = k.listing || len(k.seen) > rules.FewRows
	}
	return k.emit(&k.body, packet)
}

func (k *capture) emit(list *[][]byte, packet []byte) error {
	k.size += len(packet)
	switch {
	case k.ownCursor && k.size > cursorBytes:
		k.overflow, k.body, k.seen = true, nil, nil
		return nil
	case k.ownCursor || k.held && !k.listing && k.size <= heldBytes:
		*list = append(*list, bytes.Clone(packet))
		return nil
	}
	k.flush()
	k.Client.WritePacket(packet)
	k.sent = true
	return k.Client.WriteErr()
}

// flush gives up on holding. Rows are remembered before the client can see them.
func (k *capture) flush() {
	k.remember()
	for _, packet := range append(k.head, k.body...) {
		k.Client.WritePacket(packet)
	}
	k.held, k.head, k.body = false, nil, nil
}

func (k *capture) remember() {
	for _, seen := range k.seen[k.remembered:] {
		k.learned++
		k.turns.Remember(seen)
	}
	if k.learned > engine.RowsPerConnection && len(k.seen) > 0 {
		k.engine.Doubt(k.plan.Read.Unlearnt())
	}
	if k.listing {
		k.seen = k.seen[:0]
	}
	k.remembered = len(k.seen)
}

// release gives the client whatever it has not had, but for the final packet.
func (k *capture) release() (reply, error) {
	if k.overflow {
		return k.readBlindly()
	}
	if k.decoder != nil {
		k.engine.Doubt(k.decoder.Unlearnt)
	}
	if !k.ownCursor {
		k.flush()
		return k.end, nil
	}
	if k.end.Err == nil {
		k.prepared.cursor, k.body = &cursor{rows: k.body}, nil
		k.flush()
		k.end.SetStatus(k.end.Packet, k.end.Status|mysql.SERVER_STATUS_CURSOR_EXISTS)
	}
	return k.end, nil
}

// cursor holds the rows of a protected read that the client fetches bit by bit.
// The proxy must see them all at once, to lock and learn them.
type cursor struct{ rows [][]byte }

func (s *statements) fetch(p *prepared, count uint64) {
	c := s.conn
	rows := p.cursor.rows
	batch := rows[:min(count, uint64(len(rows)))]
	for _, row := range batch {
		c.Client.WritePacket(row)
	}
	status := c.txn.Status() | mysql.SERVER_STATUS_CURSOR_EXISTS
	if p.cursor.rows = rows[len(batch):]; uint64(len(batch)) < count {
		p.cursor, status = nil, c.txn.Status()|mysql.SERVER_STATUS_LAST_ROW_SEND
	}
	c.Client.WritePacket(wire.EndOfRows(c.Capabilities, status))
}
