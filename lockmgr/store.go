package lockmgr

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"slices"
	"time"

	"stockgate/internal/common/number"
)

// Limits that a Store may rely on.
const (
	// StoreCalls is the most calls that a Manager has in flight.
	StoreCalls = 8
	// StoreTimeout is the deadline of each call, unless the store is SelfTimed.
	StoreTimeout = time.Second
)

// Store keeps, for each key, a lease, the line of proxies that wait for it, and a Mark.
// Each change is atomic, and safe to repeat after an error. Every method is
// safe for concurrent use and returns by its context's deadline.
type Store interface {
	// Do carries out op on the key's lease, and returns what owner then sees of it. After Release and Nudge that means nothing.
	Do(ctx context.Context, op Op, key Key, owner Owner) (State, error)
	// Raise keeps, for each key, the greater of Value and the mark that has not expired, and makes
	// it last for at least Life. It is atomic for each key, and takes one round trip for up to MarkBatch marks.
	Raise(ctx context.Context, marks []Mark) error
	// Marks returns each key's mark, or NULL where there is none, in one round trip.
	Marks(ctx context.Context, keys []Key) ([]number.Number, error)
	// Run does the store's background work until ctx ends. A store that can
	// calls wake when owner is passed a lease, or is asked for one that it holds.
	Run(ctx context.Context, owner Owner, wake func(Key))
	// Check reports what would keep the store from working, and changes nothing.
	Check(ctx context.Context) error
	// Close ends the store's connections. It releases no lease.
	Close()
}

// Op is what an owner asks of a lease.
type Op string

// The operations. Record.Apply spells them out.
const (
	// Acquire gives owner a full lease if the key is free, has expired or is
	// owner's already. Otherwise it puts owner at the end of the line, once,
	// and counts an ask.
	Acquire Op = "acquire"
	// Renew extends the lease if owner still has it, and else changes nothing.
	Renew Op = "renew"
	// Inspect changes nothing.
	Inspect Op = "inspect"
	// Release gives up owner's lease or its place in line. The lease passes to
	// the first in line, for owner.Offer(); with nobody in line, nothing remains.
	Release Op = "release"
	// Nudge counts an ask, if anyone holds the key.
	Nudge Op = "nudge"
)

// SelfTimed is a Store whose calls may wait in line for a connection. It fails a call once its server
// has been silent for StoreTimeout, and does not count the time behind calls that are being answered.
type SelfTimed interface {
	// CallTimeout is the deadline of each call, its waits included.
	CallTimeout() time.Duration
}

// Key is a lock's name as stores know it: 32 hexadecimal digits.
type Key string

// KeyOf hashes a name. All proxies that share a store must agree on it.
func KeyOf(name string) Key {
	sum := sha256.Sum256([]byte(name))
	return Key(hex.EncodeToString(sum[:16]))
}

// Owner is one run of one proxy, unless it is Shared.
type Owner struct {
	// ID is a random token, "@" and a host name, in ASCII with no space.
	ID    string
	Lease time.Duration
	// Shared is set if several proxies use the ID. The lease then outlasts the proxy that took it.
	Shared bool
}

var notInHostName = regexp.MustCompile(`[^A-Za-z0-9._-]`)

// NewOwner returns an owner that no other has been or will be.
func NewOwner(host string, lease time.Duration) Owner {
	host = notInHostName.ReplaceAllString(host, "_")
	return Owner{ID: rand.Text()[:16] + "@" + host[:min(len(host), 64)], Lease: lease}
}

// Offer is how long a lease that was passed down the line lasts until it is
// renewed. It is short because the proxy in line may have died.
func (o Owner) Offer() time.Duration { return min(o.Lease, 1500*time.Millisecond) }

// Holder says who has a lease.
type Holder uint8

// The holders, as the owner that asked sees them.
const (
	Nobody Holder = iota
	Me
	Other
)

// State is what an owner learns of a key.
type State struct {
	Holder Holder
	// TTL is the least that the lease lasts, counted from before the call.
	TTL time.Duration
	// InLine is set if this owner waits for the key, Contended if another does.
	InLine, Contended bool
	// Asks changes whenever the holder is asked for the key.
	Asks int64
	// Wakes is set while Run is able to call wake, so polling can be rare.
	Wakes bool
}

// Sees turns a store's record of a lease into this owner's view of it.
func (o Owner) Sees(holder string, line []string, ttl time.Duration, asks int64) State {
	if ttl <= 0 {
		return State{}
	}
	state := State{
		Holder:    Other,
		TTL:       ttl,
		InLine:    slices.Contains(line, o.ID),
		Contended: slices.ContainsFunc(line, func(id string) bool { return id != o.ID }),
		Asks:      asks,
	}
	if holder == o.ID {
		state.Holder = Me
	}
	return state
}
