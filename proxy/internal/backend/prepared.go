package backend

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"stockgate/internal/serving/wire"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules/rewrite"
)

const (
	// KeptStatements bounds the statements that the proxy keeps prepared on one
	// connection. They count against the server's max_prepared_stmt_count.
	KeptStatements = 8
	longDataChunk  = 1 << 20
)

// substitute is a statement that the proxy has prepared, to run in the place of one of the app's.
type substitute struct {
	id           uint32
	text, schema string
	dialect      sqlsyntax.Dialect
	types        ParamTypes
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
func (c *Conn) SendSubstitute(query rewrite.Query, params []wire.Param, schema string) (err error) {
	execute := wire.Execute{Params: make([]wire.Param, len(query.Args))}
	for i, arg := range query.Args {
		if arg.Number == "" {
			execute.Params[i] = params[arg.Param]
		} else {
			execute.Params[i] = wire.Param{Type: wire.Type{Code: mysql.MYSQL_TYPE_NEWDECIMAL}, Value: []byte(arg.Number)}
		}
	}
	if execute.ID, err = c.substitute(string(query.Text), schema, execute.AppendTypes(nil)); err != nil {
		return err
	}
	for i, param := range execute.Params {
		if param.Long {
			c.PostLongData(execute.ID, i, param.Value)
		}
	}
	return c.SendExecute(execute)
}

// Substitutes counts those that the server has.
func (c *Conn) Substitutes() int { return len(c.substitutes) }

func (c *Conn) find(text, schema string) int {
	return slices.IndexFunc(c.substitutes, func(s substitute) bool { return s.text == text && s.schema == schema && s.dialect == c.Dialect })
}

func (c *Conn) substitute(text, schema string, types []byte) (id uint32, err error) {
	if i := c.find(text, schema); i >= 0 {
		found := c.substitutes[i]
		if found.types.Admit(types) && !strings.Contains(text, "@") { // a variable's type is remembered too
			c.substitutes = append(slices.Delete(c.substitutes, i, i+1), found)
			return found.id, nil
		}
		c.closeSubstitute(i)
	}
	if len(c.substitutes) == KeptStatements {
		c.closeSubstitute(0)
	}
	if id, err = c.Prepare([]byte(text), schema); err == nil {
		c.substitutes = append(c.substitutes, substitute{id, text, schema, c.Dialect, types})
	}
	return id, err
}

func (c *Conn) closeSubstitute(i int) {
	c.Post(wire.Command(nil, mysql.COM_STMT_CLOSE, c.substitutes[i].id))
	c.substitutes = slices.Delete(c.substitutes, i, i+1)
}

// Prepare returns the id of a new statement, which has schema as its default database.
func (c *Conn) Prepare(text []byte, schema string) (id uint32, err error) {
	head, _, err := c.prepare(text, schema)
	return head.ID, err
}

// PrepareAhead has a substitute that is likely to be needed prepared in front of the next command, if there is room for it.
func (c *Conn) PrepareAhead(text string) {
	if len(c.substitutes)+len(c.ahead) >= KeptStatements || c.find(text, c.Schema) >= 0 {
		return
	}
	c.postAhead(append([]byte{mysql.COM_STMT_PREPARE}, text...), func() error {
		head, _, err := c.ReadPrepared(func([]byte) {})
		if err == nil {
			c.substitutes = append(c.substitutes, substitute{head.ID, text, c.Schema, c.Dialect, nil})
		}
		return Fatal(err)
	})
}

// ReadPrepared reads the reply to COM_STMT_PREPARE, and hands each packet but the last to take.
func (c *Conn) ReadPrepared(take func(packet []byte)) (head wire.Prepared, last Reply, err error) {
	last, err = c.Consume(func(part wire.Part, packet []byte) (err error) {
		if part == wire.PartPrepared {
			head, err = wire.ParsePrepared(packet)
		}
		take(packet)
		return err
	})
	if err == nil && head.Params+head.Columns == 0 {
		head, err = wire.ParsePrepared(last.Packet)
	}
	return head, last, err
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
	keep := func(packet []byte) {
		if packet[0] != mysql.OK_HEADER && packet[0] != mysql.EOF_HEADER {
			definitions = append(definitions, slices.Clone(packet))
		}
	}
	err = c.InSchema(schema, func() (err error) {
		if err := c.Send(append([]byte{mysql.COM_STMT_PREPARE}, text...)); err != nil {
			return err
		}
		var last Reply
		if head, last, err = c.ReadPrepared(keep); err == nil {
			keep(last.Packet)
		}
		return err
	})
	return head, definitions, err
}
