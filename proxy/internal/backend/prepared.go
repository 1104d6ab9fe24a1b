package backend

import (
	"cmp"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules/rewrite"
)

const (
	// keptSubstitutes bounds the statements that the proxy keeps prepared on one
	// connection. They count against the server's max_prepared_stmt_count.
	keptSubstitutes = 8
	longDataChunk   = 1 << 20
)

// substitute is a statement that the proxy has prepared, to run in the place of one of the app's.
type substitute struct {
	id           uint32
	text, schema string
	dialect      sqlsyntax.Dialect
}

// PostLongData buffers a parameter's long data, to go with the next command.
func (c *Conn) PostLongData(id uint32, param int, data []byte) {
	for first := true; first || len(data) > 0; first = false {
		chunk := data[:min(len(data), longDataChunk)]
		c.packet, data = wire.LongData(c.packet[:0], id, param, chunk), data[len(chunk):]
		c.Post(c.packet)
	}
}

// SendExecute sends COM_STMT_EXECUTE.
func (c *Conn) SendExecute(execute wire.Execute) error {
	c.packet = execute.Append(c.packet[:0])
	return c.Send(c.packet)
}

// SendSubstitute runs query with the app's parameters, prepared with schema as the default database.
func (c *Conn) SendSubstitute(query rewrite.Query, params []wire.Param, schema string) error {
	id, err := c.substitute(query.Text, schema)
	if err != nil {
		return err
	}
	execute := wire.Execute{ID: id, Params: make([]wire.Param, len(query.Args))}
	for i, arg := range query.Args {
		if !arg.Number.IsNull() {
			execute.Params[i] = wire.Param{Type: wire.Type{Code: mysql.MYSQL_TYPE_NEWDECIMAL}, Value: []byte(arg.Number.String())}
			continue
		}
		execute.Params[i] = params[arg.Param]
		if execute.Params[i].Long {
			c.PostLongData(id, i, execute.Params[i].Value)
		}
	}
	return c.SendExecute(execute)
}

func (c *Conn) substitute(text []byte, schema string) (id uint32, err error) {
	same := func(s substitute) bool {
		return s.text == string(text) && s.schema == schema && s.dialect == c.Dialect
	}
	if i := slices.IndexFunc(c.substitutes, same); i >= 0 {
		found := c.substitutes[i]
		c.substitutes = append(slices.Delete(c.substitutes, i, i+1), found)
		return found.id, nil
	}
	if len(c.substitutes) == keptSubstitutes {
		c.Post(wire.Command(nil, mysql.COM_STMT_CLOSE, c.substitutes[0].id))
		c.substitutes = slices.Delete(c.substitutes, 0, 1)
	}
	head, _, err := c.prepare(text, schema)
	if err == nil {
		c.substitutes = append(c.substitutes, substitute{head.ID, string(text), schema, c.Dialect})
	}
	return head.ID, err
}

// Describe returns the columns of a query, which it prepares and does not run.
func (c *Conn) Describe(text []byte, schema string) (Result, error) {
	head, definitions, err := c.prepare(text, schema)
	if err != nil {
		return Result{}, err
	}
	c.Post(wire.Command(nil, mysql.COM_STMT_CLOSE, head.ID))
	var r Result
	for _, packet := range definitions[min(head.Params, len(definitions)):] {
		err = cmp.Or(err, r.addColumn(packet))
	}
	return r, err
}

// prepare returns the first packet of the server's answer, and the definitions of the parameters and then the columns.
func (c *Conn) prepare(text []byte, schema string) (head wire.Prepared, definitions [][]byte, err error) {
	var packets [][]byte
	err = c.InSchema(schema, func() error {
		if err := c.Send(append([]byte{mysql.COM_STMT_PREPARE}, text...)); err != nil {
			return err
		}
		last, err := c.Consume(func(_ wire.Part, packet []byte) error {
			packets = append(packets, slices.Clone(packet))
			return nil
		})
		packets = append(packets, last.Clone().Packet)
		return err
	})
	if err != nil {
		return head, nil, err
	}
	head, err = wire.ParsePrepared(packets[0])
	return head, slices.DeleteFunc(packets[1:], func(packet []byte) bool { return packet[0] == mysql.EOF_HEADER }), err
}
