package testbed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"

	"stockgate/internal/common/audit"
)

// binaryEnv names a variable with the path of a stockgate to use instead of
// building one.
const binaryEnv = "STOCKGATE_BINARY"

// BuildProxy builds stockgate into dir and returns its path. It has the race
// detector if the caller has. The working directory must be inside the module.
func BuildProxy(ctx context.Context, dir string) (string, error) {
	if path := os.Getenv(binaryEnv); path != "" {
		return exec.LookPath(path)
	}
	path, err := filepath.Abs(filepath.Join(dir, "stockgate"))
	if err != nil {
		return "", err
	}
	build := exec.CommandContext(ctx, "go", "build", fmt.Sprintf("-race=%t", raceDetector), "-buildvcs=false",
		"-o", path, "stockgate/cmd/stockgate")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build stockgate: %w\n%s", err, output)
	}
	return path, nil
}

// Proxy is a running `stockgate serve`.
type Proxy struct {
	Addr       string
	RedisAddr  string // empty without ProxyConfig.Redis
	AdminAddr  string // empty without ProxyConfig.Admin
	AuditPath  string
	ConfigPath string

	dir     string
	process *process
	killed  atomic.Bool
}

// StartProxy returns once the proxy listens. ctx bounds only the start. Its
// files outlive Stop, so that they can be read; Remove deletes them.
func StartProxy(ctx context.Context, binary string, cfg ProxyConfig) (*Proxy, error) {
	dir, err := os.MkdirTemp("", "stockgate-proxy-")
	if err != nil {
		return nil, err
	}
	p := &Proxy{dir: dir, AuditPath: filepath.Join(dir, "audit.jsonl"), ConfigPath: filepath.Join(dir, "config.yaml")}
	if err := p.launch(ctx, binary, cfg); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return p, nil
}

func (p *Proxy) launch(ctx context.Context, binary string, cfg ProxyConfig) (err error) {
	if err := os.WriteFile(p.ConfigPath, []byte(cfg.YAML(p.AuditPath)), 0o600); err != nil {
		return err
	}
	serve := exec.Command(binary, "serve", "--config", p.ConfigPath)
	// A race-built program otherwise sleeps for a second as it exits.
	serve.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	if p.process, err = spawn(serve, filepath.Join(p.dir, "proxy.log")); err != nil {
		return err
	}
	return p.process.await(ctx, func(context.Context) bool {
		log := p.Log()
		p.Addr, p.AdminAddr = loggedAddress(log, "listening"), loggedAddress(log, "admin listening")
		p.RedisAddr = loggedAddress(log, "redis listening")
		return (p.Addr != "" || cfg.Database == nil && p.RedisAddr != "") && (p.AdminAddr != "" || !cfg.Admin)
	})
}

func loggedAddress(log, message string) string {
	for line := range strings.Lines(log) {
		var entry struct{ Msg, Address string }
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Msg == message {
			return entry.Address
		}
	}
	return ""
}

// PID is the proxy's process id.
func (p *Proxy) PID() int { return p.process.cmd.Process.Pid }

// Signal sends the proxy a signal.
func (p *Proxy) Signal(signal os.Signal) error { return p.process.cmd.Process.Signal(signal) }

// Kill ends the proxy with SIGKILL. Stop does not count that as a bad exit.
func (p *Proxy) Kill() {
	p.killed.Store(true)
	p.process.kill()
}

// Restart kills the proxy if it still runs, and starts another on the same audit log. Addr changes.
func (p *Proxy) Restart(ctx context.Context, binary string, cfg ProxyConfig) error {
	p.process.kill()
	return p.launch(ctx, binary, cfg)
}

// Stop sends SIGTERM and then does as Wait. It may be called more than once.
func (p *Proxy) Stop() error {
	// Both fail only when the process has gone. SIGCONT wakes a frozen proxy.
	_ = p.Signal(syscall.SIGTERM)
	_ = p.Signal(syscall.SIGCONT)
	return p.Wait()
}

// Wait returns once the proxy has exited, with an error if it reported a data
// race or its exit status was not 0.
func (p *Proxy) Wait() error {
	err := p.process.wait(context.Background())
	if _, report, found := strings.Cut(p.Log(), "WARNING: DATA RACE"); found {
		return fmt.Errorf("stockgate reported a data race:%s", report)
	}
	if p.killed.Load() {
		return nil
	}
	return err
}

// Remove kills the proxy if it still runs, and deletes its files.
func (p *Proxy) Remove() error {
	p.process.kill()
	return os.RemoveAll(p.dir)
}

// Log returns what the proxy has printed so far.
func (p *Proxy) Log() string { return p.process.log() }

// Audit returns the records written so far. After Stop that is all of them.
func (p *Proxy) Audit() ([]audit.Record, error) { return ReadAudit(p.AuditPath) }

// FinalAudit stops the proxies, which completes their logs, and returns one's records after another's.
func FinalAudit(proxies ...*Proxy) (all []audit.Record, err error) {
	for _, p := range proxies {
		if err := p.Stop(); err != nil {
			return nil, err
		}
		records, err := p.Audit()
		if err != nil {
			return nil, err
		}
		all = append(all, records...)
	}
	return all, nil
}

// ReadAudit reads one audit file. It leaves out a last line that is cut short,
// as a running or killed proxy's may be, and fails on any other damage.
func ReadAudit(path string) ([]audit.Record, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	var records []audit.Record
	for decoder := json.NewDecoder(file); ; {
		var record audit.Record
		switch err := decoder.Decode(&record); {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return records, nil
		case err != nil:
			return records, fmt.Errorf("%s: record %d: %w", path, len(records)+1, err)
		}
		records = append(records, record)
	}
}
