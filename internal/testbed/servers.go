package testbed

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
)

// serversEnv names the variable through which withservers hands its servers to
// the test binaries that it runs.
const serversEnv = "STOCKGATE_TEST_SERVERS"

// Servers is one server of each kind, set up for many tests at once.
type Servers struct {
	Databases []*Database
	Redis     *Redis
}

// FastArgs are arguments for StartDatabase that give up durability for speed,
// and make room for many connections.
func FastArgs(flavor Flavor) []string {
	args := []string{
		"--max-connections=3000", "--max-connect-errors=1000000", "--skip-log-bin",
		"--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=0", "--innodb-flush-method=nosync",
		"--innodb-file-per-table=0", "--innodb-use-native-aio=0",
	}
	if flavor == MariaDB {
		args = append(args, "--skip-sync-frm", "--debug-no-sync")
	}
	return args
}

// StartServers starts MySQL, MariaDB and Redis side by side.
func StartServers(ctx context.Context) (*Servers, error) {
	s := &Servers{Databases: make([]*Database, len(Flavors))}
	errs := make([]error, len(Flavors)+1)
	var starts sync.WaitGroup
	for i, flavor := range Flavors {
		starts.Go(func() { s.Databases[i], errs[i] = StartDatabase(ctx, flavor, FastArgs(flavor)...) })
	}
	s.Redis, errs[len(Flavors)] = StartRedis(ctx)
	starts.Wait()
	if err := errors.Join(errs...); err != nil {
		return nil, errors.Join(err, s.Stop())
	}
	return s, nil
}

// Stop ends the servers and removes their data.
func (s *Servers) Stop() error {
	var errs []error
	for _, d := range s.Databases {
		if d != nil {
			errs = append(errs, d.Stop())
		}
	}
	if s.Redis != nil {
		errs = append(errs, s.Redis.Stop())
	}
	return errors.Join(errs...)
}

// Env returns the NAME=value entry that makes a test binary use these servers.
func (s *Servers) Env() (string, error) {
	value, err := json.Marshal(s)
	return serversEnv + "=" + string(value), err
}
