package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestZooKeeperURL(t *testing.T) {
	for url, want := range map[string]ZooKeeper{
		"zk://a":                     {Servers: []string{"a:2181"}, Path: "/stockgate"},
		"zk://a:1,b,[::1]:3/x/y.z/":  {Servers: []string{"a:1", "b:2181", "[::1]:3"}, Path: "/x/y.z"},
		"zk://me:p%25@/:s@a:1,b:2/x": {Servers: []string{"a:1", "b:2"}, Path: "/x", User: "me", Password: "p%@/:s"},
	} {
		got, err := ParseZooKeeperURL(mustLoad(t, oneRule+"locks: {store: zookeeper, url: '"+url+"'}").Locks.URL)
		if err != nil {
			t.Fatal(err)
		}
		wantEqual(t, got, want)
	}
}

func TestZooKeeperProblemsQuoteNoPassword(t *testing.T) {
	for locks, want := range map[string]string{
		"store: zookeeper": "zookeeper needs a locks.url",
		"store: zookeeper, url: 'redis://:hunter2@a'":   "zookeeper needs a locks.url",
		"store: zookeeper, url: 'a:2181'":               "zk://",
		"store: redis, url: 'zk://u:hunter2@a'":         "needs locks.store: zookeeper",
		"url: 'zk://u:hunter2@a'":                       "needs locks.store: zookeeper",
		"store: zookeeper, url: 'zk://hunter2@a'":       "user:password@",
		"store: zookeeper, url: 'zk://u:hunter2%@a'":    "user:password@",
		"store: zookeeper, url: 'zk://u:hunter2'":       "host or host:port",
		"store: zookeeper, url: 'zk://a,,b'":            "host or host:port",
		"store: zookeeper, url: 'zk://a:65536'":         "from 1 to 65535",
		"store: zookeeper, url: 'zk://a/x?pw=hunter2'":  "the path must be",
		"store: zookeeper, url: 'zk://a/x/../y'":        "the path must be",
		"store: zookeeper, url: 'zk://a/zookeeper/app'": "the path must be",
	} {
		path := filepath.Join(t.TempDir(), "config.yaml")
		if err := os.WriteFile(path, []byte(oneRule+"locks: {"+locks+"}"), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Load(path); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", locks, err, want)
		}
	}
}
