// Package rehearse finds the rule for an app that nobody has described, and shows that it works.
//
// It serves a staging shop through the real proxy, with an observer that reads the rows before and after each write.
// What only a purchase changes, by the amount that was bought, is the limit. A barrier then makes two buyers
// race for the last unit, with the rules off and on. Nothing of the shop's data is changed by it, or written to disk.
package rehearse

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/internal/common/plain"
	"stockgate/internal/serving/server"
	"stockgate/rules"
)

// ErrNotSafe ends a rehearsal that has printed why.
var ErrNotSafe = errors.New("the rehearsal was not safe")

// Options has the command's flags.
type Options struct {
	Config, Output string
	// A step with no command is done by the person at In and Out.
	Look, Buy, Restock string
	In                 io.Reader
	Out                io.Writer
	// Patience is the longest that a buyer is held.
	Patience time.Duration
}

type rehearsal struct {
	Options
	*operator
	// text is the configuration, as it is written.
	text     string
	cfg      *config.Config
	proxy    *server.Server
	recorder *recorder
}

// Run returns nil only if two buyers have raced safely, and the rules are written.
func Run(ctx context.Context, options Options) (err error) {
	if err := config.CheckNew(options.Output, "rehearse"); err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Dir(options.Output)); err != nil {
		return fmt.Errorf("--output: %w", err)
	}
	r := &rehearsal{Options: options, operator: newOperator(ctx, options.In, options.Out)}
	if r.text, err = config.ReadText(r.Config); err != nil {
		return err
	}
	if r.cfg, err = config.Parse(r.Config, r.text); err != nil {
		return err
	}
	if !r.cfg.ServesMySQL {
		return errors.New("rehearse watches SQL, and this file protects only Redis keys")
	}
	r.cfg.Audit.Path = os.DevNull // its keys may be customers' data
	pool := database.Open(r.cfg.Backend, 4)
	defer pool.Close()
	reading := database.Session{Uncommitted: true, ReadOnly: true, LockWait: time.Second, Timeout: 30 * time.Second}
	r.recorder = &recorder{shop: &shop{ctx: ctx, pool: pool.With(reading), tables: map[rules.TableName]table{}}}
	if r.proxy, err = server.StartObserved(ctx, r.cfg, zap.NewNop(), r.recorder.connect); err != nil {
		return err
	}
	defer r.stop()
	r.say(fmt.Sprintf("Point a staging copy of the app at %s. The purchases are real ones.", r.proxy.Addr()))
	return r.rehearse()
}

// stop gives open transactions a moment before they are rolled back.
func (r *rehearsal) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	_ = r.proxy.Shutdown(ctx) // which says only that some were
}

func (r *rehearsal) rehearse() error {
	if err := r.enforce(nil); err != nil {
		return err
	}
	r.say("\n1. Look")
	if _, err := r.restock(0); err != nil {
		return err
	}
	browsing, err := r.record(nil, func() error {
		return r.do("--look", r.Look, one, "Open the product, and put it in the cart. Do not check out yet.")
	})
	if err != nil {
		return err
	}
	r.say("  Saw " + plain.Count(len(browsing.events), "statement") + ". That is browsing.\n\n2. Buy")
	c, err := r.learn(browsing)
	if err != nil {
		return err
	}
	r.say(c.story() + "\n\n3. Race")
	return r.prove(c)
}

// enforce puts the rules of a configuration in force, or none.
func (r *rehearsal) enforce(cfg *config.Config) error {
	if cfg == nil {
		cfg = new(*r.cfg)
		cfg.Rules = nil
	}
	return r.proxy.Reload(r.ctx, cfg)
}

func (r *rehearsal) record(b *barrier, step func() error) (*recording, error) {
	r.recorder.start(b)
	err := step()
	if b != nil {
		b.over.Store(true)
	}
	rec := r.recorder.stop()
	if err == nil && rec.isFull() {
		err = fmt.Errorf("the step sent more than %d statements or %d MiB; stop other traffic to the staging shop", mostStatements, mostBytes>>20)
	}
	return rec, err
}

func (r *rehearsal) leaveOne() error {
	return r.do("--restock", r.Restock, one, "Leave exactly one for sale: set the stock to 1, or free the slot.")
}

// prove races with no rules, and then under each plan until one is safe.
func (r *rehearsal) prove(c *checkout) error {
	bare, err := r.race(c)
	if err != nil {
		return err
	}
	r.say("Without rules   " + bare.withoutRules())
	if _, advice := bare.unraced(); advice != "" {
		r.say("Not proven. " + advice)
		return ErrNotSafe
	}
	plans := c.plans
	if plans == nil || slices.ContainsFunc(r.cfg.Rules, func(own rules.Rule) bool { return own.IsTotal() && c.writes(own.Table.String()) }) {
		plans = slices.Insert(plans, 0, nil)
	}
	for _, p := range plans {
		// The app's own condition matched no row, and it ordered all the same.
		if last := len(p) - 1; last >= 0 && p[last].Column != "" && p[last].OnOversell == "" && bare.takes == 1 && bare.orders > 1 {
			p[last].ZeroRows = "refuse"
		}
		text, concerned := p.complete(r.text, c)
		r.say("\nTrying these rules:\n\n" + indent(concerned))
		cfg, err := config.Parse(r.Output, text)
		if err == nil {
			err = r.enforce(cfg)
		}
		if err != nil {
			r.say("They cannot be used: " + err.Error())
			continue
		}
		if err := r.leaveOne(); err != nil {
			return err
		}
		ruled, err := r.race(c)
		if err != nil {
			return err
		}
		outcome, advice := ruled.withRules(concerned)
		if r.say("With rules      " + outcome); advice == "" {
			return r.finish(p, ruled)
		}
		r.say("Not safe. " + advice)
	}
	return ErrNotSafe
}

func (r *rehearsal) finish(p plan, safe *race) error {
	// The refused request saves a session or a draft, so its refusal counts as late. The race has shown that it is not.
	if len(p) > 0 && safe.seemsLate() {
		p[0].InTime = true
	}
	text, _ := p.complete(r.text, safe.checkout)
	source, err := os.Stat(r.Config)
	if err != nil {
		return err
	}
	if err := config.Create(r.Output, text, source.Mode().Perm()); err != nil { // it may hold a password
		return err
	}
	r.say("Safe. The rules are in " + r.Output + ".")
	return nil
}

// race has two buyers check out. A person whose buyers did not meet may try again.
func (r *rehearsal) race(c *checkout) (*race, error) {
	for tries := 1; ; tries++ {
		b := &barrier{checkout: c, patience: r.Patience, say: r.say}
		run, err := r.record(b, func() error { return r.twoBuyers(b) })
		if err != nil {
			return nil, err
		}
		result := judge(b, run)
		outcome, advice := result.unraced()
		if outcome == "" || r.Buy != "" || b.blockedAt != "" || tries == mostTries {
			return result, nil
		}
		r.say("  So far, " + outcome + " " + advice)
		if err := r.leaveOne(); err != nil {
			return nil, err
		}
	}
}

func (r *rehearsal) twoBuyers(b *barrier) error {
	if r.Buy == "" {
		_, err := r.ask("  In two browsers, put one in each cart, and go on to the last button. Press it in one, which will wait,\n" +
			"  and then in the other. If a page waits earlier, bring the other browser that far. Press Enter when both have ended.")
		return err
	}
	var buyers sync.WaitGroup
	var said [2]string
	for i := range said {
		buyers.Go(func() {
			var err error
			if said[i], err = r.run(r.Buy, one); err != nil { // as a refused buyer's may
				said[i] += " (" + err.Error() + ")"
			}
			b.over.Store(true)
		})
	}
	buyers.Wait()
	if r.ctx.Err() == nil {
		r.say("  One buyer's command printed: " + said[0] + "\n  The other's printed: " + said[1])
	}
	return context.Cause(r.ctx)
}
