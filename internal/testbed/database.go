package testbed

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	_ "github.com/go-sql-driver/mysql" // the driver that DSN is written for
)

// Database is a running MySQL or MariaDB server. It has no anonymous account
// and none with an empty password.
type Database struct {
	Flavor Flavor
	Addr   string // 127.0.0.1:port
	Socket string
	// User may do everything, from any host.
	User     string
	Password string

	server
}

// StartDatabase starts an empty server with its maker's durability settings.
// extraArgs come last on its command line. ctx bounds only the start.
func StartDatabase(ctx context.Context, flavor Flavor, extraArgs ...string) (*Database, error) {
	d, err := installDatabase(ctx, flavor, rand.Text(), extraArgs)
	if err != nil {
		return nil, err
	}
	if err := d.launchOnFreeAddr(ctx); err != nil {
		return nil, errors.Join(err, os.RemoveAll(d.dir))
	}
	return d, nil
}

// installDatabase makes the folder of a server that is yet to be launched.
func installDatabase(ctx context.Context, flavor Flavor, password string, extraArgs []string) (*Database, error) {
	program, err := Find(flavor)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "stockgate-"+string(flavor)+"-")
	if err != nil {
		return nil, err
	}
	d := &Database{
		Flavor: flavor, Socket: filepath.Join(dir, "sock"), User: "testbed", Password: password,
		server: server{program: program, dir: dir, args: extraArgs},
	}
	if err := d.initialize(ctx); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return d, nil
}

// DSN is a go-sql-driver data source name that logs in as User at addr, which
// is Addr or a proxy's. params is a query string such as "interpolateParams=true".
func (d *Database) DSN(addr, schema, params string) string {
	dsn := fmt.Sprintf("%s:%s@tcp(%s)/%s", d.User, d.Password, addr, schema)
	if params != "" {
		dsn += "?" + params
	}
	return dsn
}

// PID is the server's process id. Only the process that has started it knows that.
func (d *Database) PID() int { return d.process.cmd.Process.Pid }

// Restart crashes the server if it still runs, and returns once it has
// recovered on the same address.
func (d *Database) Restart() error {
	if err := d.Crash(); err != nil {
		return err
	}
	return d.launch(context.Background())
}

// folderArgs keeps the server away from the machine's own settings and files.
// Each server needs its own tmpdir, since it deletes the #sql files that it finds there.
func (d *Database) folderArgs() []string {
	args := []string{"--no-defaults", "--datadir=" + filepath.Join(d.dir, "data"), "--tmpdir=" + d.dir}
	if d.Flavor == MySQL && MySQLVersion() == "5.7" { // conda-forge's build looks in /usr
		args = append(args, "--lc-messages-dir="+filepath.Join(filepath.Dir(d.program), "..", "share", "mysql"))
	}
	if os.Geteuid() == 0 {
		args = append(args, "--user=root")
	}
	return args
}

func (d *Database) initialize(ctx context.Context) error {
	program, args := d.program, []string{"--initialize-insecure"}
	if d.Flavor == MariaDB {
		var err error
		if program, err = findProgram("mariadb-install-db"); err != nil {
			return err
		}
		args = []string{"--skip-test-db", "--skip-name-resolve"}
	}
	installer, err := spawn(exec.Command(program, append(d.folderArgs(), args...)...), filepath.Join(d.dir, "install.log"))
	if err != nil {
		return err
	}
	if err := installer.wait(ctx); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(d.dir, "init.sql"), []byte(d.accountsSQL()), 0o600)
}

// accountsSQL runs at every start, before the server accepts a connection.
func (d *Database) accountsSQL() string {
	statements := []string{
		fmt.Sprintf("CREATE USER IF NOT EXISTS '%s'@'%%' IDENTIFIED BY '%s'", d.User, d.Password),
		fmt.Sprintf("GRANT ALL ON *.* TO '%s'@'%%' WITH GRANT OPTION", d.User),
	}
	if d.Flavor == MySQL { // MariaDB's root has socket authentication
		statements = append(statements, fmt.Sprintf("ALTER USER 'root'@'localhost' IDENTIFIED BY '%s'", d.Password))
	}
	return strings.Join(statements, ";\n") + ";\n"
}

func (d *Database) launchOnFreeAddr(ctx context.Context) error {
	return onFreeAddr(func(addr string) error {
		d.Addr = addr
		return d.launch(ctx)
	})
}

func (d *Database) launch(ctx context.Context) error {
	args := append(d.folderArgs(),
		"--bind-address=127.0.0.1", "--port="+portOf(d.Addr), "--socket="+d.Socket,
		"--pid-file="+filepath.Join(d.dir, "pid"), "--init-file="+filepath.Join(d.dir, "init.sql"),
		"--character-set-server=utf8mb4")
	if d.Flavor == MySQL {
		args = append(args, "--loose-mysqlx=OFF", "--loose-mysql-native-password=ON") // not every version has them
	}
	running, err := spawn(exec.Command(d.program, slices.Concat(args, d.args)...), filepath.Join(d.dir, "server.log"))
	if err != nil {
		return err
	}
	d.process = running

	conn, err := sql.Open("mysql", fmt.Sprintf("%s:%s@unix(%s)/", d.User, d.Password, d.Socket))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	return running.await(ctx, func(ctx context.Context) bool { return conn.PingContext(ctx) == nil })
}
