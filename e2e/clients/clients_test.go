//go:build clients

// Package clients runs real drivers, ORMs and tools directly and through
// stockgate, and compares what they see. `make test-clients` runs it.
package clients

import (
	"os/exec"
	"path/filepath"
	"testing"

	"stockgate/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// client is one way to run the shop in apps.
type client struct {
	name    string
	command []string
	// driver is the _client_name that it sends.
	driver string
	// pooled clients share connections between buyers.
	pooled bool
	// shell clients take SQL instead of the shop's commands.
	shell bool
	// needs has the keys that its mixed workload needs in a rule.
	needs string
}

func clients(t *testing.T) []client {
	const connectorJ, goDriver, mysql2 = "MariaDB Connector/J", "Go-MySQL-Driver", "Node-MySQL-2"
	const python = "/usr/bin/python3" // the one that has Debian's packages
	built := builtApps(t)
	goShop := filepath.Join(built, "shop")
	java := func(option string) []string {
		classes := built + ":/usr/share/java/HikariCP.jar:/usr/share/java/mariadb-java-client.jar" +
			":/usr/share/java/slf4j-api.jar:/usr/share/java/slf4j-nop.jar"
		return []string{"java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", classes, "Shop", option}
	}
	return []client{
		{name: "mysql", command: []string{mysqlTool(t, "mysql")}, driver: "libmysql", shell: true},
		{name: "mysql-compressed", command: []string{mysqlTool(t, "mysql"), "--compression-algorithms=zlib,zstd,uncompressed"}, driver: "libmysql", shell: true},
		{name: "mariadb-compressed", command: []string{"mariadb", "--compress"}, driver: "libmariadb", shell: true},
		{name: "mariadb", command: []string{"mariadb"}, driver: "libmariadb", shell: true},
		{name: "php-mysqli", command: []string{"php", "shop.php", "mysqli"}, driver: "mysqlnd"},
		{name: "php-mysqli-compressed", command: []string{"php", "shop.php", "mysqli-compressed"}, driver: "mysqlnd"},
		{name: "php-pdo-emulated", command: []string{"php", "shop.php", "pdo-emulated"}, driver: "mysqlnd"},
		{name: "php-pdo-native", command: []string{"php", "shop.php", "pdo-native"}, driver: "mysqlnd"},
		{name: "pymysql", command: []string{python, "-B", "-Xutf8", "shop.py"}, driver: "pymysql"},
		{name: "django-mysqlclient", command: []string{python, "-B", "-Xutf8", "-m", "django_shop", "mysqlclient"}, driver: "libmariadb"},
		{name: "django-pymysql", command: []string{python, "-B", "-Xutf8", "-m", "django_shop", "pymysql"}, driver: "pymysql"},
		{name: "java-client-prepares", command: java("useServerPrepStmts=false"), driver: connectorJ, pooled: true},
		{name: "java-server-prepares", command: java("useServerPrepStmts=true"), driver: connectorJ, pooled: true},
		{name: "node-query", command: []string{"node", "node/shop.js", "query"}, driver: mysql2, pooled: true},
		{name: "node-execute", command: []string{"node", "node/shop.js", "execute"}, driver: mysql2, pooled: true},
		{name: "go-prepared", command: []string{goShop, "prepared"}, driver: goDriver, pooled: true},
		{name: "go-interpolated", command: []string{goShop, "interpolated"}, driver: goDriver, pooled: true},
		// It saves one object twice, and on a pool the first write uses the read up.
		{name: "gorm", command: []string{goShop, "gorm"}, driver: goDriver, pooled: true, needs: "step: -1"},
	}
}

// builtApps compiles the Java and Go shops, and returns their folder.
func builtApps(t *testing.T) string {
	dir := t.TempDir()
	mustRun(t, exec.Command("go", "build", "-C", "apps/go", "-buildvcs=false", "-o", filepath.Join(dir, "shop")))
	mustRun(t, exec.Command("javac", "-J-XX:TieredStopAtLevel=1", "-cp", "/usr/share/java/HikariCP.jar", "-d", dir, "apps/Shop.java"))
	return dir
}

// mysqlTool finds one of MySQL's own programs. The one on PATH may be MariaDB's.
func mysqlTool(t *testing.T, name string) string {
	server, err := testbed.Find(testbed.MySQL)
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(filepath.Dir(server), "..", "bin", name)
}

func mustRun(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd.Args[0], err, output)
	}
	return string(output)
}
