package backend

import (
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
// Failed is the error with which the server refused to prepare it.
func (c *Conn) SendSubstitute(query rewrite.Query, params []wire.Param, schema string) (failed Reply, err error) {
	id, failed, err := c.substitute(query.Text, schema)
	if err != nil || failed.Err != nil {
		return failed, err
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
	return Reply{}, c.SendExecute(execute)
}

func (c *Conn) substitute(text []byte, schema string) (id uint32, failed Reply, err error) {
	same := func(s substitute) bool {
		return s.text == string(text) && s.schema == schema && s.dialect == c.Settings.Dialect
	}
	if i := slices.IndexFunc(c.substitutes, same); i >= 0 {
		found := c.substitutes[i]
		c.substitutes = append(slices.Delete(c.substitutes, i, i+1), found)
		return found.id, Reply{}, nil
	}
	if len(c.substitutes) == keptSubstitutes {
		c.Post(wire.Command(nil, mysql.COM_STMT_CLOSE, c.substitutes[0].id))
		c.substitutes = slices.Delete(c.substitutes, 0, 1)
	}
	head, _, failed, err := c.prepare(text, schema)
	if err == nil && failed.Err == nil {
		c.substitutes = append(c.substitutes, substitute{head.ID, string(text), schema, c.Settings.Dialect})
	}
	return head.ID, failed, err
}

// Describe returns the columns of a query, which it prepares and does not run.
func (c *Conn) Describe(text []byte, schema string) (Result, error) {
	head, definitions, failed, err := c.prepare(text, schema)
	if err != nil || failed.Err != nil {
		return Result{Reply: failed}, err
	}
	c.Post(wire.Command(nil, mysql.COM_STMT_CLOSE, head.ID))
	definitions = definitions[min(head.Params, len(definitions)):]
	columns := make([]wire.Column, len(definitions))
	for i, packet := range definitions {
		if columns[i], err = wire.ParseColumn(packet); err != nil {
			return Result{}, err
		}
	}
	return Result{Columns: columns}, nil
}

// prepare returns the first packet of the server's answer, and the definitions of the parameters and then the columns.
func (c *Conn) prepare(text []byte, schema string) (head wire.Prepared, definitions [][]byte, last Reply, err error) {
	var packets [][]byte
	last, err = c.InSchema(schema, func() (Reply, error) {
		if err := c.Send(append([]byte{mysql.COM_STMT_PREPARE}, text...)); err != nil {
			return Reply{}, err
		}
		return c.Consume(mysql.COM_STMT_PREPARE, func(_ wire.Part, packet []byte) error {
			packets = append(packets, slices.Clone(packet))
			return nil
		})
	})
	if err != nil || last.Err != nil {
		return head, nil, last, err
	}
	packets = append(packets, last.Packet)
	head, err = wire.ParsePrepared(packets[0])
	return head, slices.DeleteFunc(packets[1:], func(packet []byte) bool { return packet[0] == mysql.EOF_HEADER }), last, err
}
