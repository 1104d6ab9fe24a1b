package proxy

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"stockgate/internal/common/catalog"
	"stockgate/internal/common/collect"
	"stockgate/internal/common/config"
	"stockgate/internal/common/database"
	"stockgate/internal/common/shard"
	"stockgate/internal/sqlsyntax"
	"stockgate/rules"
	"stockgate/rules/rewrite"
	"stockgate/rules/schema"
)

const (
	// schemaPoll is how often the schema is looked at for changes made behind the proxy's back.
	schemaPoll    = time.Second
	schemaTimeout = 5 * time.Second
	// scanTimeout bounds a look at all the tables, views or routines, of which a server may have very many.
	scanTimeout = time.Minute
	// grantsAge is how long the scan may overlook a new global grant, which only a new login has.
	grantsAge  = time.Minute
	knownReads = 16_384
	knownPlans = 1024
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
	// claiming has the rules that check orders, and orderTables the names of their tables of orders.
	claiming    []*rules.Rule
	orderTables *sqlsyntax.Watchlist
	// totalTables has the names of those that enforced totals read. It is nil if there are none.
	totalTables *sqlsyntax.Watchlist
	// hasTotals counts those that are only observed too.
	hasTotals bool
	// readCache has the rows that a read, by its text and values, returned last time.
	readCache shard.Cache[uint64, []rules.RowRead]
	// scans has the server's verdicts on locking forms of reads.
	scans scanCache
	// substitutes has, by the text of a prepared statement, what the proxy last ran in its place.
	substitutes shard.Cache[string, []string]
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
	s.readCache = shard.NewCache[uint64, []rules.RowRead](knownReads)
	s.scans.Cache = shard.NewCache[scanKey, scanVerdict](knownPlans)
	s.substitutes = shard.NewCache[string, []string](knownPlans)
	var orderTables, totalTables []string
	for i := range all {
		for _, table := range catalog.TablesRead(all[i : i+1]) {
			if all[i].IsTotal() && all[i].Enforced() {
				totalTables = append(totalTables, table.Name)
			}
		}
		s.hasTotals = s.hasTotals || all[i].IsTotal()
		if all[i].Claims() {
			s.claiming, orderTables = append(s.claiming, &all[i]), append(orderTables, all[i].Orders.Name)
		}
		if all[i].Column != "" {
			s.anyColumn = append(s.anyColumn, rules.HiddenRead{Rule: &all[i]})
		}
	}
	s.orderTables = sqlsyntax.NewWatchlist(orderTables...)
	if totalTables != nil {
		s.totalTables = sqlsyntax.NewWatchlist(totalTables...)
	}
	return s
}

// claimingIn returns the rules whose orders are saved in a table.
func (b *ruleSet) claimingIn(table rules.TableName) []*rules.Rule {
	return collect.Where(b.claiming, func(r *rules.Rule) bool {
		return strings.EqualFold(r.Orders.Schema, table.Schema) && strings.EqualFold(r.Orders.Name, table.Name)
	})
}

// of returns the current rules as they apply to an account.
func (l *Rules) of(account string) *ruleSet {
	current := l.current.Load()
	return cmp.Or(current.exempt[account], current)
}

func (b *ruleSet) planText(text []byte, where origin) (*rewrite.Plan, *sqlsyntax.Statement) {
	return b.Plan(text, where.schema, where.dialect, rewrite.Limits{Size: b.cfg.Limits.StatementSize, Nesting: b.cfg.Limits.Nesting})
}

// Rules keeps the current rule set in step with the configuration and the schema.
type Rules struct {
	current atomic.Pointer[ruleSet]
	// reachable says whether the latest look at the schema worked.
	reachable atomic.Bool
	backend   config.Backend
	own       *database.Pool
	log       *zap.Logger

	mu       sync.Mutex
	pool     *database.Pool
	lookedAt time.Time

	// The scan for views and routines has its own lock, so that a slow one
	// holds up no statement that needs only the tables. scanMu is taken before mu.
	scanMu sync.Mutex
	// scanSince is the earliest login that a scan accepts.
	scanSince  time.Time
	scannedAt  time.Time
	scanFailed bool
}

// LoadRules checks the configuration against the database.
func LoadRules(ctx context.Context, cfg *config.Config, pool *database.Pool, log *zap.Logger) (*Rules, error) {
	l := &Rules{backend: cfg.Backend, log: log, own: pool}
	if err := l.Replace(ctx, cfg); err != nil {
		return nil, err
	}
	l.reachable.Store(true)
	return l, nil
}

// needNewLogin is for a load that will be used. A connection that is older than a
// global grant sees the grant, but not the triggers that it reveals.
func (l *Rules) needNewLogin() { l.pool = l.own.With(database.Session{Since: time.Now()}) }

// scanPool is for a scan that must see the global grants that were made before a time.
func (l *Rules) scanPool(since time.Time) *database.Pool {
	return l.own.With(database.Session{Since: since, Bulk: true})
}

func (l *Rules) load(ctx context.Context, cfg *config.Config) (*schema.Catalog, error) {
	cat, err := catalog.Load(ctx, l.pool, schema.TablesOf(cfg.Rules))
	if err != nil {
		return nil, fmt.Errorf("reading the schema from %s: %w", l.backend.Address.Address, err)
	}
	return cat, nil
}

// Replace checks a configuration against the database, and puts its rules in force if they fit.
func (l *Rules) Replace(ctx context.Context, cfg *config.Config) error {
	l.scanMu.Lock()
	defer l.scanMu.Unlock()
	l.scanSince = time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.needNewLogin()
	bounded, cancel := context.WithTimeout(ctx, scanTimeout) // the pool would wait for a full server for ever
	defer cancel()
	cat, err := l.load(bounded, cfg)
	if err == nil {
		err = catalog.Verify(ctx, l.pool, cfg, cat)
	}
	if err == nil {
		cat, err = catalog.LoadStored(ctx, l.scanPool(l.scanSince), cat, cfg.Rules)
	}
	if err == nil {
		l.current.Store(newRuleSet(cfg, cat))
	}
	return err
}

// reload reads the tables again, and keeps the earlier catalog's views and routines.
func (l *Rules) reload(ctx context.Context, cfg *config.Config, earlier *schema.Catalog, searchRenamed bool) (*schema.Catalog, error) {
	bounded, cancel := context.WithTimeout(ctx, schemaTimeout)
	defer cancel()
	cat, err := l.load(bounded, cfg)
	if err != nil {
		return nil, err
	}
	cat.Views, cat.Routines = earlier.Views, earlier.Routines
	bounded, cancel = context.WithTimeout(ctx, scanTimeout)
	defer cancel()
	return cat, catalog.AddRenamed(bounded, l.pool, cat, earlier, searchRenamed)
}

// refresh brings the rule set up to the tables as they are now. Callers that arrive
// together share one look. If the look fails, the rule set stays as it is.
func (l *Rules) refresh(ctx context.Context) { l.refreshTables(ctx, false) }

func (l *Rules) refreshTables(ctx context.Context, searchRenamed bool) {
	asked := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lookedAt.After(asked) && !searchRenamed {
		return
	}
	l.lookedAt = time.Now()
	old := l.current.Load()
	cat, err := l.reload(ctx, old.cfg, old.catalog, searchRenamed)
	if err == nil && !reflect.DeepEqual(cat, old.catalog) {
		l.needNewLogin()
		if cat, err = l.reload(ctx, old.cfg, cat, false); err == nil {
			l.current.Store(newRuleSet(old.cfg, cat))
			l.log.Info("a protected table has changed")
			bounded, cancel := context.WithTimeout(ctx, schemaTimeout)
			defer cancel()
			if err := catalog.Verify(bounded, l.pool, old.cfg, cat); err != nil {
				l.log.Warn("the rules no longer fit the schema", zap.String("problems", err.Error()))
			}
		}
	}
	if ctx.Err() == nil && l.reachable.Swap(err == nil) && err != nil {
		l.log.Warn("the schema cannot be read; the last one known stays in use", zap.Error(err))
	}
}

// refreshAll is refresh, and a scan of every database for views and routines.
func (l *Rules) refreshAll(ctx context.Context) {
	asked := time.Now()
	l.scanMu.Lock()
	defer l.scanMu.Unlock()
	if l.scannedAt.Before(asked) {
		l.scannedAt = time.Now()
		l.refreshTables(ctx, true)
		l.scan(ctx)
	}
}

// scan needs scanMu held, which also keeps the configuration as it is.
func (l *Rules) scan(ctx context.Context) {
	if !l.reachable.Load() {
		return
	}
	bounded, cancel := context.WithTimeout(ctx, scanTimeout)
	defer cancel()
	if time.Since(l.scanSince) > grantsAge {
		l.scanSince = time.Now()
	}
	old := l.current.Load()
	found, err := catalog.LoadStored(bounded, l.scanPool(l.scanSince), old.catalog, old.cfg.Rules)
	if err != nil && !l.scanFailed && ctx.Err() == nil {
		l.log.Warn("the views and routines cannot be read; the last ones known stay in use", zap.Error(err))
	}
	l.scanFailed = err != nil
	if l.scanFailed || reflect.DeepEqual(found, old.catalog) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	cat := *l.current.Load().catalog // the tables may have changed during the scan
	cat.Views, cat.Routines = found.Views, found.Routines
	l.current.Store(newRuleSet(old.cfg, &cat))
	l.log.Info("a view or routine that may reach a protected table has changed")
}

// follow polls the schema until ctx ends, less often if a look is slow.
func (l *Rules) follow(ctx context.Context) {
	var scanning sync.WaitGroup
	defer scanning.Wait()
	scanning.Go(func() { l.poll(ctx, l.pollStored) })
	l.poll(ctx, func(ctx context.Context) time.Duration {
		start := time.Now()
		l.refresh(ctx)
		return min(100*time.Since(start), 5*schemaPoll)
	})
}

// pollStored has no cap on its pause, so that the scan never takes over 1% of the time.
func (l *Rules) pollStored(ctx context.Context) time.Duration {
	l.scanMu.Lock()
	defer l.scanMu.Unlock()
	start := time.Now()
	if l.current.Load().catalog.Renamed != nil {
		l.refreshTables(ctx, true)
	}
	l.scan(ctx)
	return 100 * time.Since(start)
}

// poll calls look, which returns the pause that it needs, until ctx ends.
func (l *Rules) poll(ctx context.Context, look func(context.Context) time.Duration) {
	for pause := schemaPoll; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		pause = max(look(ctx), schemaPoll)
		if !l.reachable.Load() {
			pause = schemaPoll
		}
	}
}
