package rehearse

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"stockgate/internal/common/number"
	"stockgate/internal/common/plain"
)

// UnitsEnv tells a command how many to buy, or to put in stock.
const UnitsEnv = "STOCKGATE_UNITS"

const commandTimeout = 5 * time.Minute

var errNoInput = errors.New("standard input has ended; with nobody to ask, give all of --look, --buy and --restock")

// operator is the person at the terminal, and the commands that stand in for them.
type operator struct {
	ctx   context.Context
	lines func() <-chan string

	mu  sync.Mutex
	out io.Writer
}

func newOperator(ctx context.Context, in io.Reader, out io.Writer) *operator {
	// Nothing is read until a question is asked, so a rehearsal with commands can run in the background.
	return &operator{ctx: ctx, out: out, lines: sync.OnceValue(func() <-chan string {
		lines := make(chan string)
		go func() {
			defer close(lines)
			for scanner := bufio.NewScanner(in); scanner.Scan(); {
				lines <- scanner.Text()
			}
		}()
		return lines
	})}
}

// say prints lines, which may hold the app's own names and values.
func (o *operator) say(text string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for line := range strings.SplitSeq(text, "\n") {
		_, _ = fmt.Fprintln(o.out, plain.Text(line)) // the exit status still gives the verdict
	}
}

func (o *operator) ask(question string) (string, error) {
	o.say(question)
	select {
	case line, open := <-o.lines():
		if !open {
			return "", errNoInput
		}
		return strings.TrimSpace(line), nil
	case <-o.ctx.Done():
		return "", context.Cause(o.ctx)
	}
}

// askNumber asks until it gets a number of at least least.
func (o *operator) askNumber(question string, least int64) (number.Number, error) {
	for {
		answer, err := o.ask(question)
		if n, isNumber := number.Parse(answer); err != nil || isNumber && n.Cmp(number.Int(least)) >= 0 {
			return n, err
		}
		question = fmt.Sprintf("  Type a number, %d or more, and press Enter.", least)
	}
}

// do runs a step's command or, if it has none, asks the person to do the step.
func (o *operator) do(flag, command string, units number.Number, request string) error {
	if command == "" {
		_, err := o.ask("  " + request + " Then press Enter.")
		return err
	}
	if said, err := o.run(command, units); err != nil {
		return fmt.Errorf("%s failed with %s=%v: %w; it printed: %s", flag, UnitsEnv, units, err, said)
	}
	return nil
}

// run returns the last line that a command printed. If the rehearsal is interrupted, all of its processes are killed.
func (o *operator) run(command string, units number.Number) (said string, err error) {
	ctx, cancel := context.WithTimeoutCause(o.ctx, commandTimeout, fmt.Errorf("it ran for longer than %v", commandTimeout))
	defer cancel()
	var output tail
	cmd := exec.CommandContext(ctx, "sh", "-c", command)
	cmd.Env = append(os.Environ(), UnitsEnv+"="+units.String())
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &output, &output, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err = cmd.Run(); errors.Is(err, exec.ErrWaitDelay) { // it has left a process in the background
		err = nil
	}
	text := bytes.TrimSpace(output)
	return cmp.Or(fmt.Sprintf("%.100s", text[bytes.LastIndexByte(text, '\n')+1:]), "nothing"), cmp.Or(context.Cause(ctx), err)
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	const kept = 4096
	all := append(*t, p...)
	*t = all[max(len(all)-kept, 0):]
	return len(p), nil
}
