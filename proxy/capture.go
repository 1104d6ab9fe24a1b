package proxy

import (
	"bytes"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/common/collect"
	"stockgate/internal/engine"
	"stockgate/internal/serving/wire"
	"stockgate/internal/sqlsyntax"
	"stockgate/proxy/internal/backend"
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
	plan    *rewrite.Read
	dialect *sqlsyntax.Dialect
	client  *wire.Conn
	turns   *engine.Read
	engine  *engine.Session

	// form is how the read was sent, and changed is set unless that was as the app wrote it.
	form    rewrite.Form
	changed bool
	// forCursor is set if the rows are kept for the client to fetch.
	forCursor bool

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
	// passing is set once it has had more rows than are remembered.
	passing bool
	// err is how the read ended.
	err error
}

// isRelay reports whether the rest of the rows go to the client as they are, unread.
func (k *capture) isRelay() bool { return k.passing && k.plan.Hidden == 0 && !k.forCursor }

// satisfies reports whether there is a result, and it has the row locks that a form asks for.
func (k *capture) satisfies(form rewrite.Form) bool {
	return k != nil && (k.form.ForUpdate || !form.ForUpdate)
}

// takeVariables learns the row of a SELECT … INTO.
func (k *capture) takeVariables(st *statement) error {
	result, err := st.backend.Afterwards(&st.end, nil, k.plan.Variables())
	k.decoder = k.plan.Decoder(nil)
	if len(result.Rows) == 1 {
		k.seen = k.decoder.Decode(nil, result.Rows[0])
	}
	return backend.Fatal(err)
}

func (k *capture) take(part wire.Part, packet []byte) error {
	switch part {
	case wire.PartCount:
		count := wire.NewReader(packet)
		k.rows.Keep = int(count.VarUint()) - k.plan.Hidden
		packet = mysql.AppendLengthEncodedInteger(k.scratch[:0], uint64(k.rows.Keep))
	case wire.PartColumn:
		column, err := wire.ParseColumn(packet)
		k.rows.Columns = append(k.rows.Columns, column)
		if err != nil || len(k.rows.Columns) > k.rows.Keep {
			return err
		}
	case wire.PartColumnsEnd:
		if k.forCursor {
			return nil
		}
	case wire.PartRow:
		return k.takeRow(packet)
	}
	return k.emit(&k.head, packet)
}

func (k *capture) takeRow(packet []byte) (err error) {
	if k.decoder == nil {
		k.decoder = k.plan.Decoder(collect.Map(k.rows.Columns, func(column wire.Column) rewrite.ResultColumn {
			return rewrite.ResultColumn{Table: k.dialect.Decode(column.Table), Name: k.dialect.Decode(column.Origin)}
		}))
	}
	learning := k.learned < engine.RowsPerConnection && !k.overflow
	if !learning && !k.overflow && !k.passing {
		k.engine.Doubt(k.plan.Unlearnt())
		k.passing = true
	}
	if learning || k.plan.Hidden > 0 {
		var kept []byte
		if k.cells, kept, err = k.rows.Decode(packet, k.cells[:0], k.scratch); err != nil {
			return err
		}
		packet = kept
		if k.rows.Binary && k.plan.Hidden > 0 {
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
	case k.forCursor && k.size > cursorBytes:
		k.overflow, k.body, k.seen = true, nil, nil
		return nil
	case k.forCursor || k.held && !k.listing && k.size <= heldBytes:
		*list = append(*list, bytes.Clone(packet))
		return nil
	}
	k.flush()
	k.client.WritePacket(packet)
	k.sent = true
	return k.client.WriteErr()
}

// flush gives up on holding. Rows are remembered before the client can see them.
func (k *capture) flush() {
	k.remember()
	for _, packets := range [...][][]byte{k.head, k.body} {
		for _, packet := range packets {
			k.client.WritePacket(packet)
		}
	}
	k.held, k.head, k.body = false, nil, nil
}

func (k *capture) remember() {
	for _, seen := range k.seen[k.remembered:] {
		k.learned++
		k.turns.Remember(seen)
	}
	if k.learned > engine.RowsPerConnection && len(k.seen) > 0 {
		k.engine.Doubt(k.plan.Unlearnt())
	}
	if k.listing {
		k.seen = k.seen[:0]
	}
	k.remembered = len(k.seen)
}
