package testbed

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"
)

// processTimeout bounds every wait for a process. It is long because a busy machine
// is no reason to fail.
const processTimeout = 2 * time.Minute

var errExited = errors.New("exited before it was ready")

// process is a child whose output goes to a file.
type process struct {
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
	err     error // from Wait; set once exited is closed
}

func spawn(cmd *exec.Cmd, logPath string) (*process, error) {
	log, err := os.Create(logPath)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, childAttributes()

	p := &process{cmd: cmd, logPath: logPath, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux ties the death signal to the thread that forked, so keep that
		// thread for as long as the child lives.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			close(p.exited)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// await polls until ready holds. If it never does, the process is killed.
func (p *process) await(ctx context.Context, ready func(context.Context) bool) error {
	ctx, cancel := context.WithTimeout(ctx, processTimeout)
	defer cancel()
	for !ready(ctx) {
		select {
		case <-p.exited:
			return p.explain(errExited)
		case <-ctx.Done():
			p.kill()
			return p.explain(fmt.Errorf("did not get ready: %w", ctx.Err()))
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}

// wait returns how the process ended, and kills it if ctx ends first.
func (p *process) wait(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, processTimeout)
	defer cancel()
	select {
	case <-p.exited:
		if p.err != nil {
			return p.explain(p.err)
		}
		return nil
	case <-ctx.Done():
		p.kill()
		return p.explain(fmt.Errorf("did not exit: %w", ctx.Err()))
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // fails only when it has already gone
	<-p.exited
}

func (p *process) log() string {
	text, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// explain adds the program's name and the end of its output to err.
func (p *process) explain(err error) error {
	lines := strings.Split(strings.TrimSpace(p.log()), "\n")
	tail := strings.Join(lines[max(0, len(lines)-40):], "\n")
	return fmt.Errorf("%s: %w\n%s", filepath.Base(p.cmd.Path), err, tail)
}

// FreeAddr returns a loopback host:port that nothing listens on. The port is
// below the ephemeral range, so no outgoing connection takes it while its
// server restarts.
func FreeAddr() (addr string, err error) {
	for range 100 {
		addr = net.JoinHostPort("127.0.0.1", strconv.Itoa(20000+rand.IntN(12000)))
		var listener net.Listener
		if listener, err = net.Listen("tcp", addr); err == nil {
			return addr, listener.Close()
		}
	}
	return "", fmt.Errorf("no free loopback port: %w", err)
}

// onFreeAddr calls start with a free address, and again with another if the
// server exits, since something else may have taken the port first.
func onFreeAddr(start func(addr string) error) (err error) {
	for range 3 {
		var addr string
		if addr, err = FreeAddr(); err != nil {
			return err
		}
		if err = start(addr); !errors.Is(err, errExited) {
			return err
		}
	}
	return err
}

func portOf(addr string) string { return addr[strings.LastIndexByte(addr, ':')+1:] }
