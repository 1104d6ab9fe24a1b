package config

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

const zooKeeperScheme = "zk://"

// ZooKeeper is what a zk:// URL says.
type ZooKeeper struct {
	Servers []string // each a host:port
	// Path is the node under which the store keeps everything.
	Path string
	// User and Password are for digest authentication. Both are empty for none.
	User, Password string
}

var (
	zooKeeperServer = regexp.MustCompile(`^(?:([\w.-]+)|\[([0-9A-Fa-f:.]+)\])(?::(\d+))?$`)
	zooKeeperPath   = regexp.MustCompile(`^(/[\w-][\w.-]*)+$`)
)

// ParseZooKeeperURL reads zk://user:password@host1:2181,host2:2181/path, of which only one host is required.
// Its errors quote nothing, because a password with a stray character spills into the other parts.
func ParseZooKeeperURL(text string) (z ZooKeeper, err error) {
	rest, ok := strings.CutPrefix(strings.TrimSpace(text), zooKeeperScheme)
	if !ok {
		return z, errors.New("the zookeeper store needs a URL such as zk://host1:2181,host2:2181/stockgate")
	}
	if at := strings.LastIndexByte(rest, '@'); at >= 0 {
		user, password, _ := strings.Cut(rest[:at], ":")
		z.User, _ = url.PathUnescape(user) // empty if it fails
		z.Password, _ = url.PathUnescape(password)
		if z.User == "" || z.Password == "" || strings.Contains(z.User, ":") {
			return ZooKeeper{}, errors.New("the login must be user:password@, with % written as %25")
		}
		rest = rest[at+1:]
	}
	servers, path, _ := strings.Cut(rest, "/")
	for server := range strings.SplitSeq(servers, ",") {
		parts := zooKeeperServer.FindStringSubmatch(server)
		if parts == nil {
			return ZooKeeper{}, errors.New("each server must be host or host:port, with only a comma between them")
		}
		port := cmp.Or(parts[3], "2181")
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return ZooKeeper{}, errors.New("a port must be from 1 to 65535")
		}
		z.Servers = append(z.Servers, net.JoinHostPort(parts[1]+parts[2], port))
	}
	z.Path = "/" + cmp.Or(strings.TrimSuffix(path, "/"), "stockgate")
	if !zooKeeperPath.MatchString(z.Path) || strings.HasPrefix(z.Path+"/", "/zookeeper/") {
		return ZooKeeper{}, errors.New("the path must be like /stockgate: letters, digits, _ - and ., outside /zookeeper, with no options after it")
	}
	return z, nil
}

// storeURL reads the URL of either store. Of Redis's it checks the form alone; the store
// judges the options. checkStoreURL holds it against locks.store.
func storeURL(v value, text string) string {
	if strings.HasPrefix(text, zooKeeperScheme) {
		if _, err := ParseZooKeeperURL(text); err != nil {
			v.fail(err.Error())
		}
	} else if u, err := url.Parse(text); err != nil || u.Opaque != "" || u.Fragment != "" || !strings.HasPrefix(u.Scheme, "redis") && u.Scheme != "unix" {
		v.reject("a URL such as redis://127.0.0.1:6379/0 or zk://127.0.0.1:2181/stockgate; percent-encode special characters in a password")
	}
	return text
}

func (l *loader) checkStoreURL() {
	locks := l.cfg.Locks
	switch isZooKeeper := strings.HasPrefix(locks.URL, zooKeeperScheme); {
	case len(l.problems) > 0: // either key may have been refused
	case isZooKeeper && (locks.Store == "redis" || !l.has("locks.store")):
		l.failAt("locks.url", "a zk:// URL needs locks.store: zookeeper")
	case !isZooKeeper && locks.Store == "zookeeper":
		l.failAt("locks.store", "zookeeper needs a locks.url such as zk://host1:2181,host2:2181/stockgate")
	}
}
