package e2e

import (
	"errors"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
)

const (
	resultWaits = "waits"
	resultLost  = "disconnected"
	// resultThen separates the results of a multi-statement or a CALL.
	resultThen = " then "
)

// scriptConn is a script's connection. It reports each reply in the words of a
// transcript. Only closing its socket may overlap with another call.
type scriptConn struct {
	conn     *client.Conn
	socket   net.Conn
	multi    bool
	prepared map[string]*client.Stmt // nil to send everything as text
}

func dialScriptConn(addr, user, password, schema string, spec scriptConnSpec, prepared bool) (*scriptConn, error) {
	conn, err := client.Connect(addr, user, password, schema, func(c *client.Conn) error {
		if spec.driver != "" {
			c.SetAttributes(map[string]string{"_client_name": spec.driver})
		}
		errs := []error{c.SetCapability(mysql.CLIENT_MULTI_RESULTS), c.SetCapability(mysql.CLIENT_PS_MULTI_RESULTS)}
		if spec.multi {
			errs = append(errs, c.SetCapability(mysql.CLIENT_MULTI_STATEMENTS))
		}
		if spec.foundRows {
			errs = append(errs, c.SetCapability(mysql.CLIENT_FOUND_ROWS))
		}
		return errors.Join(errs...)
	})
	if err != nil {
		return nil, err
	}
	c := &scriptConn{conn: conn, socket: conn.Conn.Conn, multi: spec.multi}
	if prepared && !spec.text {
		c.prepared = map[string]*client.Stmt{}
	}
	return c, nil
}

// send runs one step's SQL. It calls sending just before the statement itself
// goes out, which is after any round trip to prepare it.
func (c *scriptConn) send(sql string, sending func()) string {
	text, shape, args := scriptParameters(sql)
	stmt, err := c.prepare(shape)
	sending()
	if err != nil {
		return describeScriptError(err)
	}
	var results []string
	collect := func(result *mysql.Result, err error) { results = append(results, describeScriptResult(result, err)) }
	if stmt == nil {
		_, err = c.conn.ExecuteMultiple(text, collect)
	} else {
		err = stmt.ExecuteProcedureMultiResults(func(result *mysql.Result, err error) error {
			collect(result, err)
			return nil
		}, args...)
	}
	if err != nil {
		collect(nil, err)
	}
	return strings.Join(results, resultThen)
}

// prepare returns nil for a statement that must go as text. Like a driver's
// cache, it prepares each shape once.
func (c *scriptConn) prepare(shape string) (*client.Stmt, error) {
	if strings.HasPrefix(strings.ToUpper(shape), "USE ") {
		clear(c.prepared) // a statement stays with the schema that it was prepared in
		return nil, nil
	}
	if c.prepared == nil || c.multi && strings.Contains(shape, ";") {
		return nil, nil
	}
	if stmt, ok := c.prepared[shape]; ok {
		return stmt, nil
	}
	stmt, err := c.conn.Prepare(shape)
	if refusal, ok := errors.AsType[*mysql.MyError](err); err != nil && (!ok || refusal.Code != mysql.ER_UNSUPPORTED_PS) {
		return nil, err
	}
	c.prepared[shape] = stmt
	return stmt, nil
}

var scriptCommands = map[scriptAction]byte{actReset: mysql.COM_RESET_CONNECTION, actPing: mysql.COM_PING}

// command sends COM_PING or COM_RESET_CONNECTION, as a pool does when it lends a connection or takes it back.
func (c *scriptConn) command(code byte) string {
	if code == mysql.COM_RESET_CONNECTION {
		clear(c.prepared)
	}
	c.conn.ResetSequence()
	if err := c.conn.WritePacket([]byte{0, 0, 0, 0, code}); err != nil {
		return describeScriptError(err)
	}
	return describeScriptResult(c.conn.ReadOKPacket())
}

// scriptParameterSyntax also matches strings and comments, so that braces inside them stay.
var scriptParameterSyntax = regexp.MustCompile(
	`(?s)\{(?:-?\d+(?:\.\d+)?(?:e-?\d+)?|'(?:[^'\\]|'')*'|NULL)\}|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|/\*.*?\*/`)

// scriptParameters returns sql with its {parameters} inlined, and with ? for each.
func scriptParameters(sql string) (text, shape string, args []any) {
	replace := func(with func(literal string) string) string {
		return scriptParameterSyntax.ReplaceAllStringFunc(sql, func(match string) string {
			if match[0] != '{' {
				return match
			}
			return with(match[1 : len(match)-1])
		})
	}
	text = replace(func(literal string) string { return literal })
	shape = replace(func(literal string) string {
		args = append(args, scriptArgument(literal))
		return "?"
	})
	return text, shape, args
}

// scriptArgument gives a literal the type that the server would.
func scriptArgument(literal string) any {
	if literal == "NULL" {
		return nil
	}
	if literal[0] == '\'' {
		return strings.ReplaceAll(literal[1:len(literal)-1], "''", "'")
	}
	if n, err := strconv.ParseInt(literal, 10, 64); err == nil {
		return n
	}
	if n, err := strconv.ParseUint(literal, 10, 64); err == nil {
		return n
	}
	if f, err := strconv.ParseFloat(literal, 64); err == nil && strings.Contains(literal, "e") {
		return f
	}
	return mysql.TypedBytes{Type: mysql.MYSQL_TYPE_NEWDECIMAL, Bytes: []byte(literal)}
}

func describeScriptError(err error) string {
	if reply, ok := errors.AsType[*mysql.MyError](err); ok {
		return fmt.Sprintf("error %d (%s) %s", reply.Code, reply.State, reply.Message)
	}
	return fmt.Sprintf("%s (%v)", resultLost, err)
}

func describeScriptResult(result *mysql.Result, err error) string {
	switch {
	case err != nil:
		return describeScriptError(err)
	case !result.HasResultset() && result.InsertId != 0:
		return fmt.Sprintf("ok %d id %d", result.AffectedRows, result.InsertId)
	case !result.HasResultset():
		return fmt.Sprintf("ok %d", result.AffectedRows)
	case len(result.Values) == 0:
		return "no rows"
	}
	var rows []string
	for _, row := range result.Values {
		var values []string
		for _, value := range row {
			if text := value.AsString(); value.Type == mysql.FieldValueTypeString && len(text) > 0 {
				values = append(values, string(text))
			} else {
				values = append(values, value.String())
			}
		}
		rows = append(rows, strings.Join(values, " | "))
	}
	return strings.Join(rows, "; ")
}

// scriptResultMatches compares a transcript's result with a reply. An empty want
// takes any reply that is not a failure.
func scriptResultMatches(want, got string) bool {
	if want == "" {
		return !scriptFailure.MatchString(got)
	}
	var patterns []string
	for result := range strings.SplitSeq(want, resultThen) {
		pattern := regexp.QuoteMeta(result)
		switch words := strings.SplitN(result, " ", 3); words[0] {
		case "ok":
			pattern += `( \d+)?( id \d+)?`
		case resultLost:
			pattern += ` \(.*`
		case "error":
			words = append(words, "", "")
			parts := strings.ReplaceAll(regexp.QuoteMeta(words[2]), ` \.\.\. `, ".*")
			pattern = "error " + regexp.QuoteMeta(words[1]) + " .*" + parts + ".*"
		}
		patterns = append(patterns, pattern)
	}
	return regexp.MustCompile("(?s)^" + strings.Join(patterns, resultThen) + "$").MatchString(got)
}

var scriptFailure = regexp.MustCompile(`(^|` + resultThen + `)(error \d+|` + resultLost + `) \(`)
