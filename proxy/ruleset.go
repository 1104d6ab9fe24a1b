package proxy

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"go.uber.org/zap"

	"stockgate/internal/common/catalog"
	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/rules"
	"stockgate/rules/rewrite"
	"stockgate/rules/schema"
)

const (
	// schemaPoll is how often the schema is looked at for changes made behind the proxy's back.
	schemaPoll    = time.Second
	schemaTimeout = 5 * time.Second
	knownReads    = 16_384
	knownPlans    = 1024
)

// ruleSet is the rules under one configuration and one state of the schema,
// with what has been learned under them.
type ruleSet struct {
	*rewrite.Set
	cfg     *config.Config
	catalog *schema.Catalog
	// exempt has the sets of the accounts that some rule exempts.
	exempt map[string]*ruleSet
	// anyColumn is a read that may have shown any protected column.
	anyColumn []rules.HiddenRead
	// readCache has the rows that a read, by its text and values, returned last time.
	readCache *lru.Cache[uint64, []rules.RowRead]
	// scans has the server's verdicts on locking forms of reads.
	scans *lru.Cache[scanKey, scanVerdict]
}

func newRuleSet(cfg *config.Config, cat *schema.Catalog) *ruleSet {
	s := bindRules(cfg, cat, cfg.Rules)
	s.exempt = map[string]*ruleSet{}
	for _, rule := range cfg.Rules {
		for _, account := range rule.Exempt {
			own := slices.Clone(cfg.Rules)
			for i := range own {
				if slices.Contains(own[i].Exempt, account) {
					own[i].Mode = rules.Exempt
				}
			}
			s.exempt[account] = bindRules(cfg, cat, own)
		}
	}
	return s
}

func bindRules(cfg *config.Config, cat *schema.Catalog, all []rules.Rule) *ruleSet {
	s := &ruleSet{Set: rewrite.NewSet(all, cat), cfg: cfg, catalog: cat}
	s.readCache, _ = lru.New[uint64, []rules.RowRead](knownReads) // fails only for a size below 1
	s.scans, _ = lru.New[scanKey, scanVerdict](knownPlans)
	for i := range all {
		if all[i].Column != "" {
			s.anyColumn = append(s.anyColumn, rules.HiddenRead{Rule: &all[i]})
		}
	}
	return s
}

// of returns the current rules as they apply to an account.
func (l *ruleSets) of(account string) *ruleSet {
	current := l.current.Load()
	return cmp.Or(current.exempt[account], current)
}

func (b *ruleSet) limits() rewrite.Limits {
	return rewrite.Limits{Size: b.cfg.Limits.StatementSize, Nesting: b.cfg.Limits.Nesting}
}

// ruleSets keeps the current rule set in step with the configuration and the schema.
type ruleSets struct {
	current atomic.Pointer[ruleSet]
	// reachable says whether the latest look at the schema worked.
	reachable atomic.Bool
	backend   config.Backend
	log       *zap.Logger

	mu       sync.Mutex
	pool     *sql.DB
	lookedAt time.Time
}

func openRuleSets(ctx context.Context, cfg *config.Config, log *zap.Logger) (*ruleSets, error) {
	l := &ruleSets{backend: cfg.Backend, log: log, pool: database.Open(cfg.Backend, 1)}
	if err := l.replace(ctx, cfg); err != nil {
		l.close()
		return nil, err
	}
	l.reachable.Store(true)
	return l, nil
}

func (l *ruleSets) close() { l.pool.Close() }

// reconnect is for a load that will be used. A connection that is older than a
// global grant sees the grant, but not the triggers that it reveals.
func (l *ruleSets) reconnect() {
	l.pool.Close()
	l.pool = database.Open(l.backend, 1)
}

func (l *ruleSets) load(ctx context.Context, cfg *config.Config) (*schema.Catalog, error) {
	var names []rules.TableName
	for _, rule := range cfg.Rules {
		if !slices.Contains(names, rule.Table) {
			names = append(names, rule.Table)
		}
	}
	cat, err := catalog.Load(ctx, l.pool, names)
	if err != nil {
		return nil, fmt.Errorf("reading the schema from %s: %w", l.backend.Address.Address, err)
	}
	return cat, nil
}

func (l *ruleSets) replace(ctx context.Context, cfg *config.Config) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reconnect()
	cat, err := l.load(ctx, cfg)
	if err == nil {
		err = catalog.Verify(ctx, l.pool, cfg, cat)
	}
	if err == nil {
		l.current.Store(newRuleSet(cfg, cat))
	}
	return err
}

// refresh brings the rule set up to the schema as it is now. Callers that arrive
// together share one look. If the look fails, the rule set stays as it is.
func (l *ruleSets) refresh(ctx context.Context) {
	asked := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lookedAt.After(asked) {
		return
	}
	l.lookedAt = time.Now()
	bounded, cancel := context.WithTimeout(ctx, schemaTimeout)
	defer cancel()
	old := l.current.Load()
	cat, err := l.load(bounded, old.cfg)
	if err == nil && !reflect.DeepEqual(cat, old.catalog) {
		l.reconnect()
		if cat, err = l.load(bounded, old.cfg); err == nil {
			l.current.Store(newRuleSet(old.cfg, cat))
			l.log.Info("a protected table has changed")
			if err := catalog.Verify(bounded, l.pool, old.cfg, cat); err != nil {
				l.log.Warn("the rules no longer fit the schema", zap.String("problems", err.Error()))
			}
		}
	}
	if ctx.Err() == nil && l.reachable.Swap(err == nil) && err != nil {
		l.log.Warn("the schema cannot be read; the last one known stays in use", zap.Error(err))
	}
}

// follow polls the schema until ctx ends, less often if a look is slow.
func (l *ruleSets) follow(ctx context.Context) {
	for pause := schemaPoll; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		start := time.Now()
		if l.refresh(ctx); l.reachable.Load() {
			pause = min(max(100*time.Since(start), schemaPoll), 5*schemaPoll)
		} else {
			pause = schemaPoll
		}
	}
}
