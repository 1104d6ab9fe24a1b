package redis_test

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"stockgate/internal/testbed"
	"stockgate/lockmgr"
	"stockgate/lockmgr/internal/locktest"
	"stockgate/lockmgr/redis"
)

func TestMain(m *testing.M) { locktest.Main(m) }

// commands are those that the manual gives an ACL user.
const commands = "+eval +evalsha +get +set +del +pttl +publish +subscribe +ping +select"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T, addr, password string) *goredis.Client {
	client := goredis.NewClient(&goredis.Options{Addr: addr, Password: password})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func freePort(t *testing.T) string {
	addr, err := testbed.FreeAddr()
	check(t, err)
	return portOf(addr)
}

func portOf(addr string) string { return addr[strings.LastIndex(addr, ":")+1:] }

func open(t *testing.T, url string) *redis.Store {
	t.Helper()
	store, err := redis.New(url)
	check(t, err)
	t.Cleanup(store.Close)
	return store
}

func manager(t *testing.T, url string) *lockmgr.Manager {
	return locktest.Manager(t, open(t, url), lockmgr.Options{Lease: 6 * time.Second})
}

// takeTurns requires that a keeps b out of a lock, and then passes it on.
func takeTurns(t *testing.T, a, b *lockmgr.Manager, name string) {
	t.Helper()
	lock := locktest.Acquire(t, a, name)
	var err error
	locktest.Eventually(t, "the store is up", func() bool {
		_, err = b.Acquire(t.Context(), name, 0)
		return !errors.Is(err, lockmgr.ErrStoreDown)
	})
	if !errors.Is(err, lockmgr.ErrTimeout) {
		t.Fatalf("the second proxy got %v, want a time-out", err)
	}
	lock.Release()
	locktest.Acquire(t, b, name).Release()
}

// expectWakeUps requires a message for an ask and one for a hand-over, with no manager to poll.
func expectWakeUps(t *testing.T, url, name string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), locktest.WaitTimeout)
	defer cancel()
	key := lockmgr.KeyOf(name)
	join := func() (*redis.Store, lockmgr.Owner, func()) {
		store, owner, woken := open(t, url), lockmgr.NewOwner("web", time.Hour), make(chan lockmgr.Key, 8)
		go store.Run(ctx, owner, func(key lockmgr.Key) { woken <- key })
		locktest.Eventually(t, "the store listens", func() bool {
			state, _ := store.Do(ctx, lockmgr.Inspect, key, owner)
			return state.Wakes
		})
		_, err := store.Do(ctx, lockmgr.Acquire, key, owner)
		check(t, err)
		return store, owner, func() {
			locktest.Eventually(t, "a message comes", func() bool { return len(woken) > 0 && <-woken == key })
		}
	}
	holder, owner, holderWakes := join()
	_, _, waiterWakes := join()
	holderWakes()
	_, err := holder.Do(ctx, lockmgr.Release, key, owner)
	check(t, err)
	waiterWakes()
}

func TestRestart(t *testing.T) {
	t.Parallel()
	server := testbed.RedisFor(t)
	a, b := manager(t, server.URL()), manager(t, server.URL())
	lock := locktest.Acquire(t, a, "row")
	check(t, server.Crash())
	locktest.Eventually(t, "the outage is noticed", func() bool { return !a.Healthy() })
	check(t, server.Restart())
	locktest.Eventually(t, "the loss is noticed", lock.Lost)
	takeTurns(t, a, b, "row")
	admin := connect(t, server.Addr, "")
	locktest.Eventually(t, "both listen again", func() bool {
		return len(admin.PubSubChannels(t.Context(), "stockgate:*").Val()) == 2
	})
}

func TestAccounts(t *testing.T) {
	t.Parallel()
	server := testbed.RedisFor(t, "--requirepass", "admin-secret")
	admin := connect(t, server.Addr, "admin-secret")
	user := func(name, rules string) string {
		check(t, admin.ACLSetUser(t.Context(), name, strings.Fields("on >p@ss/secret "+rules)...).Err())
		return "redis://" + name + ":p%40ss%2Fsecret@" + server.Addr + "/3"
	}
	full := user("full", "~stockgate:* &stockgate:* "+commands)
	check(t, open(t, full).Check(t.Context()))
	check(t, open(t, "redis://:admin-secret@"+server.Addr).Check(t.Context()))
	if keyspace := admin.Info(t.Context(), "keyspace").Val(); strings.Contains(keyspace, "keys=") {
		t.Errorf("Check left keys: %s", keyspace)
	}
	expectWakeUps(t, full, "woken")
	expectMarks(t, full)

	noChannels := user("mute", "~stockgate:* resetchannels "+commands)
	takeTurns(t, manager(t, noChannels), manager(t, noChannels), "polled")

	for _, url := range []string{
		noChannels,
		user("nokeys", "&stockgate:* "+commands),
		user("noset", "~stockgate:* &stockgate:* "+commands+" -set"),
		user("nosubscribe", "~stockgate:* &stockgate:* "+commands+" -subscribe"),
		"redis://:wrong-secret@" + server.Addr,
		server.URL(),
	} {
		if err := open(t, url).Check(t.Context()); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: Check says %v", url, err)
		}
	}
}

func TestUnixSocket(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(t.TempDir(), "s")
	testbed.RedisFor(t, "--unixsocket", socket)
	expectWakeUps(t, "unix://"+socket, "row")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	certs, err := testbed.NewCerts(t.TempDir())
	check(t, err)
	port := freePort(t)
	testbed.RedisFor(t, "--tls-port", port, "--tls-cert-file", certs.Cert, "--tls-key-file", certs.Key, "--tls-ca-cert-file", certs.CA)
	base, identity := "rediss://127.0.0.1:"+port+"?", "cert_file="+certs.Cert+"&key_file="+certs.Key
	expectWakeUps(t, base+identity+"&ca_file="+certs.CA, "row")
	if err := open(t, base+identity).Check(t.Context()); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("with an unknown authority, Check says %v", err)
	}
}

func TestBadURLsNameTheCauseAndNoPassword(t *testing.T) {
	for url, want := range map[string]string{
		"":                                  "must start with",
		"http://:secret@127.0.0.1":          "must start with",
		"app:secret@127.0.0.1":              "must start with",
		"redis://:secret/x@127.0.0.1":       "percent-encode",
		"redis://:12/secret@127.0.0.1":      "percent-encode",
		"redis://:12?secret@127.0.0.1":      "percent-encode",
		"redis://:12#secret@127.0.0.1":      "percent-encode",
		"redis://:%secret@127.0.0.1":        "percent-encode",
		"redis://:secret@":                  "one host",
		"redis://:secret@127.0.0.1/x":       "database number",
		"redis://:secret@127.0.0.1?colour=": "colour",

		"redis://127.0.0.1?ca_file=ca.pem":                           "need TLS",
		"rediss://127.0.0.1?ca_file=absent.pem":                      "absent.pem",
		"rediss://127.0.0.1?ca_file=lease.lua":                       "no PEM certificate",
		"rediss://127.0.0.1?cert_file=a.pem":                         "together",
		"rediss+cluster://127.0.0.1?ca_file=absent.pem":              "absent.pem",
		"rediss+sentinel://127.0.0.1?master_name=m&ca_file=none.pem": "none.pem",
		"redis+cluster://:secret@127.0.0.1/2":                        "only database 0",
		"redis+sentinel://:secret@127.0.0.1":                         "master_name",
		"redis+sentinel://127.0.0.1?master_name=m&password=a&secret": "%26",
		"redis+sentinel://127.0.0.1?master_name=m&replica_only=true": "primary",
	} {
		if _, err := redis.New(url); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", url, err, want)
		}
	}
}

// Redis keeps a key through the millisecond in which its PTTL is 0.
func TestLeaseThatLooksExpiredCanBeTaken(t *testing.T) {
	store := open(t, testbed.SharedRedis(t).URL())
	dying, next := lockmgr.NewOwner("dying", 2*time.Millisecond), lockmgr.NewOwner("next", time.Second)
	for range 50 {
		key := lockmgr.KeyOf(testbed.Name("row"))
		state, err := store.Do(t.Context(), lockmgr.Acquire, key, dying)
		for err == nil && state.Holder != lockmgr.Nobody {
			state, err = store.Do(t.Context(), lockmgr.Inspect, key, next)
		}
		if err == nil {
			state, err = store.Do(t.Context(), lockmgr.Acquire, key, next)
		}
		if err != nil || state.Holder != lockmgr.Me {
			t.Fatalf("got %+v and error %v, want the lease", state, err)
		}
	}
}
