package testbed

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Flavor is a kind of database server.
type Flavor string

// The supported servers.
const (
	MySQL   Flavor = "mysql"
	MariaDB Flavor = "mariadb"
)

// Flavors lists the servers that every test runs on.
var Flavors = []Flavor{MySQL, MariaDB}

// mysqlEnv names a variable with the path of a MySQL 8.4 mysqld to use.
const mysqlEnv = "STOCKGATE_MYSQLD"

// MySQLVersions lists the versions that `make test-servers` and `make test` run on.
var MySQLVersions = []string{"5.7", "8.0", UsualMySQL, "9"}

// UsualMySQL is the version that every test is written for.
const UsualMySQL = "8.4"

// MySQLVersion is the one of MySQLVersions that this run uses.
func MySQLVersion() string { return cmp.Or(os.Getenv("STOCKGATE_MYSQL_VERSION"), UsualMySQL) }

// errNotInstalled reports a server that is not on this machine.
var errNotInstalled = errors.New("is not installed")

// Find returns the path of a flavor's server program.
func Find(flavor Flavor) (string, error) {
	switch flavor {
	case MySQL:
		return findMySQL()
	case MariaDB:
		return findProgram("mariadbd")
	}
	return "", fmt.Errorf("unknown database %q: want %s or %s", flavor, MySQL, MariaDB)
}

// FindRedis returns the path of the Redis server.
func FindRedis() (string, error) { return findProgram("redis-server") }

// findRedis8 returns the path of the Redis that has the commands which the system's may lack.
func findRedis8() (string, error) {
	cache, _ := os.UserCacheDir() // without one, nothing is found
	path, err := exec.LookPath(filepath.Join(cache, "stockgate", "redis-8", "bin", "redis-server"))
	if err != nil {
		return "", fmt.Errorf("version 8 of Redis %w: run `make test`", errNotInstalled)
	}
	return path, nil
}

// Installed lists the flavors that this machine can start, MySQL first.
func Installed() []Flavor {
	var found []Flavor
	for _, flavor := range Flavors {
		if _, err := Find(flavor); err == nil {
			found = append(found, flavor)
		}
	}
	return found
}

func findMySQL() (string, error) {
	if version := MySQLVersion(); version != UsualMySQL {
		cache, _ := os.UserCacheDir() // without one, nothing is found
		path, err := exec.LookPath(filepath.Join(cache, "stockgate", "mysql-"+version, "bin", "mysqld"))
		if err != nil {
			return "", fmt.Errorf("MySQL %s %w: run `make test-servers`", version, errNotInstalled)
		}
		return path, nil
	}
	if path := os.Getenv(mysqlEnv); path != "" {
		if !isMySQL84(path) {
			return "", fmt.Errorf("%s=%s is not a MySQL 8.4 server", mysqlEnv, path)
		}
		return exec.LookPath(path)
	}
	for _, path := range candidates("mysqld") {
		if isMySQL84(path) {
			return path, nil
		}
	}
	return "", fmt.Errorf("MySQL 8.4 %w: run `make servers`, or set %s to its mysqld", errNotInstalled, mysqlEnv)
}

// isMySQL84 asks the program itself, because MariaDB installs a mysqld too.
func isMySQL84(path string) bool {
	version, err := exec.Command(path, "--version").Output()
	return err == nil && strings.Contains(string(version), " Ver 8.4.")
}

func findProgram(name string) (string, error) {
	if paths := candidates(name); len(paths) > 0 {
		return paths[0], nil
	}
	return "", fmt.Errorf("%s %w: run `make servers`", name, errNotInstalled)
}

// candidates looks beyond PATH, which lacks /usr/sbin for most users.
func candidates(name string) []string {
	places := []string{name, filepath.Join("/usr/sbin", name)}
	if cache, err := os.UserCacheDir(); err == nil {
		places = append(places, filepath.Join(cache, "stockgate", "mysql", "bin", name))
	}
	var paths []string
	for _, place := range places {
		if path, err := exec.LookPath(place); err == nil {
			paths = append(paths, path)
		}
	}
	return paths
}
