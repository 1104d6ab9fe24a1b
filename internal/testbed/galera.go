package testbed

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

const (
	// galeraLibrary is where Debian's galera-4 puts the provider.
	galeraLibrary = "/usr/lib/galera/libgalera_smm.so"
	// clusterUUID names the history that every test cluster starts from.
	clusterUUID = "5706c6a7-0000-4000-8000-000000000001"
)

var nodeUUIDs = [2]string{"aaaaaaaa-0000-4000-8000-00000000000a", "bbbbbbbb-0000-4000-8000-00000000000b"}

// GaleraFor starts two empty MariaDB nodes that both take writes, and stops them when the test ends.
// They have the same account. They start from the same saved state, so no data is copied.
func GaleraFor(t testing.TB) [2]*Database {
	t.Helper()
	if _, err := os.Stat(galeraLibrary); err != nil {
		t.Fatalf("Galera %v: run `make test-servers` on Debian or Ubuntu", errNotInstalled)
	}
	var nodes [2]*Database
	var failures [2]error
	var starting sync.WaitGroup
	password, group := rand.Text(), freeAddrs(t, 2*len(nodes))
	for i := range nodes {
		args := galeraArgs(group[:len(nodes)], group[i], group[len(nodes)+i])
		starting.Go(func() { nodes[i], failures[i] = startNode(t.Context(), nodeUUIDs[i], password, args) })
	}
	starting.Wait()
	for _, node := range nodes {
		if node != nil {
			t.Cleanup(func() { _ = node.Stop() })
		}
	}
	if err := errors.Join(failures[:]...); err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(nodes[0].awaitReady(t), nodes[1].awaitReady(t)); err != nil {
		t.Fatal(err)
	}
	return nodes
}

// freeAddrs returns n different addresses.
func freeAddrs(t testing.TB, n int) (addrs []string) {
	for len(addrs) < n {
		addr, err := FreeAddr()
		if err != nil {
			t.Fatal(err)
		}
		if !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// galeraArgs are for the node at one of the members' addresses. It would receive missed writes at transfer.
func galeraArgs(members []string, own, transfer string) []string {
	options := []string{
		"gmcast.listen_addr=tcp://" + own, "ist.recv_addr=" + transfer, "ist.recv_bind=" + transfer,
		"gcache.size=8M",
	}
	return append(FastArgs(MariaDB),
		"--binlog-format=ROW", "--innodb-autoinc-lock-mode=2",
		"--wsrep-on=ON", "--wsrep-provider="+galeraLibrary, "--wsrep-provider-options="+strings.Join(options, ";"),
		"--wsrep-cluster-address=gcomm://"+strings.Join(members, ","), "--wsrep-node-address="+own,
		"--wsrep-start-position="+clusterUUID+":0", "--wsrep-sst-method=skip")
}

func startNode(ctx context.Context, uuid, password string, args []string) (*Database, error) {
	d, err := installDatabase(ctx, MariaDB, password, args)
	if err != nil {
		return nil, err
	}
	state := fmt.Sprintf("# GALERA saved state\nversion: 2.1\nuuid: %s\nseqno: 0\nsafe_to_bootstrap: 1\n", clusterUUID)
	err = errors.Join(
		os.WriteFile(filepath.Join(d.dir, "data", "grastate.dat"), []byte(state), 0o600),
		os.WriteFile(filepath.Join(d.dir, "data", "gvwstate.dat"), []byte(savedView(uuid)), 0o600),
		// Each node makes the account for itself.
		os.WriteFile(filepath.Join(d.dir, "init.sql"), []byte("SET wsrep_on = OFF;\n"+d.accountsSQL()), 0o600))
	if err == nil {
		err = d.launchOnFreeAddr(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(d.dir))
	}
	return d, nil
}

// savedView is what a node would have written before the whole cluster lost power. Its members resume once they have all met.
func savedView(own string) string {
	view := fmt.Sprintf("my_uuid: %s\n#vwbeg\nview_id: 3 %s 2\nbootstrap: 0\n", own, nodeUUIDs[0])
	for _, member := range nodeUUIDs {
		view += "member: " + member + " 0\n"
	}
	return view + "#vwend\n"
}

// awaitReady returns once the node takes writes.
func (d *Database) awaitReady(t testing.TB) error {
	conn := Open(t, d.DSN(d.Addr, "", ""))
	return d.process.await(t.Context(), func(ctx context.Context) bool {
		var name, ready string
		err := conn.QueryRowContext(ctx, "SHOW STATUS LIKE 'wsrep_ready'").Scan(&name, &ready)
		return err == nil && ready == "ON"
	})
}
