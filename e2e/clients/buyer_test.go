//go:build clients

package clients

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

const patience = time.Minute

// buyer is a running shop. Its methods return what it printed, as README.md describes.
type buyer interface {
	mixed() string
	// read starts a purchase, and returns a way to wait for the stock that it saw.
	read(product int, form string) (stock func() string)
	write() string
}

func (c client) start(t *testing.T, s *site) buyer {
	if c.shell {
		args := []string{"--batch", "--force", "--unbuffered", "--skip-column-names", "--skip-reconnect", "--show-warnings"}
		cmd := s.tool(t, c.command[0], append(args, c.command[1:]...)...)
		return &shell{t: t, process: spawn(t, cmd, "%s;\nSELECT '.';\n", "DO 0")}
	}
	return c.startApp(t, s)
}

func (c client) startApp(t *testing.T, s *site) app {
	cmd := exec.CommandContext(t.Context(), c.command[0], c.command[1:]...)
	cmd.Dir = "apps"
	cmd.Env = append(os.Environ(), "DB_PORT="+s.port(), "DB_NAME="+s.schema, "DB_USER="+s.db.User, "DB_PASSWORD="+s.db.Password)
	return app{spawn(t, cmd, "%s\n", "ready")}
}

// process answers each request with some lines, and then a line with a full stop.
type process struct {
	t      *testing.T
	format string
	in     io.Writer
	pipe   *os.File
	out    *bufio.Reader
}

// spawn returns once the process has answered greeting. It is killed when the test ends.
func spawn(t *testing.T, cmd *exec.Cmd, format, greeting string) *process {
	pipe, output, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	in, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatalf("%v; `make test-clients` installs the clients", err)
	}
	t.Cleanup(func() { _, _ = cmd.Wait(), pipe.Close() })
	p := &process{t: t, format: format, in: in, pipe: pipe, out: bufio.NewReader(pipe)}
	p.ask(greeting)
	return p
}

func (p *process) send(request string) {
	fmt.Fprintf(p.in, p.format, request) // if the process has gone, reply says why
}

func (p *process) reply() string {
	p.t.Helper()
	if err := p.pipe.SetReadDeadline(time.Now().Add(patience)); err != nil {
		p.t.Fatal(err)
	}
	var text strings.Builder
	for {
		line, err := p.out.ReadString('\n')
		if err != nil {
			p.t.Fatalf("the client's reply broke off: %v\n%s%s", err, text.String()[max(text.Len()-3000, 0):], line)
		}
		if line == ".\n" {
			return strings.TrimSuffix(text.String(), "\n")
		}
		text.WriteString(line)
	}
}

func (p *process) ask(request string) string {
	p.t.Helper()
	p.send(request)
	return p.reply()
}

// app is a program in apps.
type app struct{ *process }

func (a app) mixed() string { return a.ask("mixed") }
func (a app) write() string { return a.ask("write") }

func (a app) read(product int, form string) func() string {
	a.send(fmt.Sprintf("read %d %s", product, form))
	return a.reply
}

// shell is the shop as a script around a command-line client would run it.
type shell struct {
	t            *testing.T
	process      *process
	product, qty int
}

var shellError = regexp.MustCompile(`(?m)^ERROR (\d+) (\(\w+\)) at line \d+:`)

// echo is the failed statement, which MariaDB's client prints before the error.
var echo = regexp.MustCompile(`(?s)-{14}\n.*?\n-{14}\n\n`)

func (s *shell) run(sql string) string {
	return shellError.ReplaceAllString(echo.ReplaceAllString(s.process.ask(sql), ""), "error $1 $2")
}

func (s *shell) mixed() string {
	var transcript []string
	for _, line := range regexp.MustCompile(`(?m)^\w.*`).FindAllString(appFile(s.t, "workload.tsv"), -1) {
		fields := strings.SplitN(line+"\t\t", "\t", 3)
		if fields[1] == "" {
			fields[1] = fields[0]
		}
		for row := range strings.SplitSeq(fields[2], "\t|\t") {
			transcript = append(transcript, s.run(inline(fields[1], row)+";\nSELECT ROW_COUNT(), LAST_INSERT_ID()"))
		}
	}
	return strings.Join(transcript, "\n")
}

// inline puts a row of the workload's arguments in place of a statement's marks.
func inline(sql, row string) string {
	parts, args := strings.Split(sql, "?"), strings.Split(row, "\t")
	for i := range parts[1:] {
		switch text := args[i][2:]; args[i][0] {
		case 's':
			parts[i] += "'" + strings.NewReplacer(`\`, `\\`, `'`, `''`).Replace(text) + "'"
		case 'b':
			parts[i] += "0x" + text
		case 'n':
			parts[i] += "NULL"
		default:
			parts[i] += text
		}
	}
	return strings.Join(parts, "")
}

func (s *shell) read(product int, form string) func() string {
	if s.product = product; form == "transaction" {
		s.run("BEGIN")
	}
	s.process.send(fmt.Sprintf("SELECT qty FROM stock WHERE id = %d", product))
	return func() string {
		reply := s.process.reply()
		s.qty, _ = strconv.Atoi(reply) // the caller checks the reply
		return reply
	}
}

func (s *shell) write() string {
	if s.qty <= 0 {
		return s.run("COMMIT") + "sold out"
	}
	if failure := s.run(fmt.Sprintf("UPDATE stock SET qty = %d WHERE id = %d", s.qty-1, s.product)); failure != "" {
		return failure + s.run("ROLLBACK")
	}
	return s.run(fmt.Sprintf("INSERT INTO orders (stock_id) VALUES (%d);\nCOMMIT", s.product)) + "sold"
}
