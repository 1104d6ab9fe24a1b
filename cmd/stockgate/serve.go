package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"stockgate/internal/common/config"
	"stockgate/internal/serving/server"
)

// reloadTimeout keeps a database that hangs from holding up later reloads.
const reloadTimeout = 30 * time.Second

func serveCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "serve --config FILE",
		Short: "Run the proxy",
		Long: `Run the proxy, with JSON logs on standard error.

SIGHUP reopens the audit log and reloads the rules. A bad file keeps the old rules.
SIGTERM or SIGINT lets open transactions finish, for up to limits.drain.
A second one stops the proxy at once.`,
		Example: "  STOCKGATE_DB_PASSWORD=... stockgate serve --config config.yaml",
		RunE:    func(cmd *cobra.Command, _ []string) error { return serve(cmd.Context(), path) },
	}
	needConfig(cmd, &path)
	return cmd
}

func serve(ctx context.Context, path string) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	running, hurried := stopContexts(ctx)

	cfg, err := config.Load(path)
	if err != nil {
		return err
	}
	// This is never touched, and keeps the collector from running every few megabytes while the heap is small.
	defer runtime.KeepAlive(make([]byte, 16<<20))
	log := newLogger()
	// A signal may cut the start short, but it must not end the context of a server that has started.
	starting, abort := context.WithCancel(ctx)
	defer abort()
	started := context.AfterFunc(running, abort)
	srv, err := server.Start(starting, cfg, log)
	started()
	if err != nil {
		return err
	}

	for running.Err() == nil {
		select {
		case <-hangups:
			reload(running, srv, path, log)
		case <-running.Done():
		}
	}
	log.Info("draining", zap.Duration("limit", cfg.Limits.Drain))
	draining, cancel := context.WithTimeoutCause(hurried, cfg.Limits.Drain, errors.New("limits.drain has passed"))
	defer cancel()
	if err := srv.Shutdown(draining); err != nil {
		if !errors.Is(err, draining.Err()) {
			return err
		}
		log.Warn("the drain was cut short", zap.Error(context.Cause(draining)))
	}
	log.Info("stopped")
	return nil
}

// stopContexts returns contexts that end at the first and the second signal to stop.
// A third is left to kill the process, in case it hangs on a disk.
func stopContexts(ctx context.Context) (first, second context.Context) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	first, endFirst := context.WithCancel(ctx)
	second, endSecond := context.WithCancelCause(ctx)
	go func() {
		<-signals
		endFirst()
		<-signals
		endSecond(errors.New("a second signal came"))
		signal.Stop(signals)
	}()
	return first, second
}

func reload(ctx context.Context, srv *server.Server, path string, log *zap.Logger) {
	ctx, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	srv.ReopenAudit() // Log rotation must work while the file is bad, too.
	cfg, err := config.Load(path)
	if err == nil {
		err = srv.Reload(ctx, cfg)
	} else {
		srv.RejectReload()
	}
	if err != nil {
		log.Error("reload failed; the old rules stay", zap.String("error", err.Error()))
		return
	}
	log.Info("reloaded", zap.Int("rules", len(cfg.AllRules())))
}

func newLogger() *zap.Logger {
	encoding := zap.NewProductionEncoderConfig()
	encoding.EncodeTime = zapcore.RFC3339NanoTimeEncoder
	encoding.EncodeDuration = zapcore.StringDurationEncoder
	core := zapcore.NewCore(zapcore.NewJSONEncoder(encoding), zapcore.Lock(os.Stderr), zap.InfoLevel)
	// A fault that every connection meets must not flood the log.
	return zap.New(zapcore.NewSamplerWithOptions(core, time.Second, 100, 100))
}
