package e2e

import (
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

const (
	// promisePoll is how often the server is asked who is blocked, while a statement has no answer.
	promisePoll = 10 * time.Millisecond
	// promiseQuiet is how long the others wait for a statement that the server does not show as blocked,
	// such as one that waits in the proxy. That time counts as part of the run.
	promiseQuiet = 200 * time.Millisecond
)

// promiseRun is what came of playing a schedule.
type promiseRun struct {
	took time.Duration
	// failures has the error replies.
	failures   []string
	transcript string
	tables     string
}

// promiseConn is a connection that plays its script.
type promiseConn struct {
	*scriptConn
	name, threadID string
	unsent         []string
	lastReply      string
	inFlight       bool
	// sent is when its statement went out, and seen when that was last known to be sent or blocked.
	sent, seen time.Time
	blocked    bool
}

type promiseAnswer struct {
	conn  *promiseConn
	reply string
}

// promisePlayer sends one statement at a time, and goes on once each one in flight is answered or blocked.
type promisePlayer struct {
	t       *testing.T
	server  *sql.DB
	conns   []*promiseConn
	answers chan promiseAnswer

	began      time.Time
	failures   []string
	transcript strings.Builder
}

func (p *promisePlayer) play(turns []int) promiseRun {
	p.began = time.Now()
	p.answers = make(chan promiseAnswer, len(p.conns))
	for turns = slices.Clone(turns); len(turns) > 0; p.settle() {
		next := slices.IndexFunc(turns, func(i int) bool { return !p.conns[i].inFlight })
		if next < 0 {
			p.receive(<-p.answers)
			continue
		}
		p.send(p.conns[turns[next]])
		turns = slices.Delete(turns, next, next+1)
	}
	for slices.ContainsFunc(p.conns, func(c *promiseConn) bool { return c.inFlight }) {
		p.receive(<-p.answers)
	}
	return promiseRun{took: time.Since(p.began), failures: p.failures, transcript: p.transcript.String()}
}

func (p *promisePlayer) send(c *promiseConn) {
	if len(c.unsent) == 0 {
		return // it has failed
	}
	statement := c.unsent[0]
	if strings.Contains(statement, promiseOneLess) {
		read, err := strconv.Atoi(c.lastReply)
		must(p.t, err)
		statement = strings.ReplaceAll(statement, promiseOneLess, strconv.Itoa(read-1))
	}
	c.unsent = c.unsent[1:]
	c.inFlight, c.blocked = true, false
	c.sent, c.seen = time.Now(), time.Now()
	p.note(c, statement)
	go func() { p.answers <- promiseAnswer{c, c.send(statement, func() {})} }()
}

// receive ends a connection at its first error, as an app's request does.
func (p *promisePlayer) receive(answer promiseAnswer) {
	c := answer.conn
	c.inFlight, c.lastReply = false, answer.reply
	if waited := time.Since(c.sent); c.blocked || waited > promiseQuiet {
		p.note(c, fmt.Sprintf("  -> %s, after %v", answer.reply, waited.Round(time.Millisecond)))
	} else {
		p.note(c, "  -> "+answer.reply)
	}
	if scriptFailure.MatchString(answer.reply) {
		p.failures = append(p.failures, answer.reply)
		c.unsent = nil
		_ = c.socket.Close() // the reply has said what is wrong with it
	}
}

func (p *promisePlayer) settle() {
	for slices.ContainsFunc(p.conns, (*promiseConn).awaited) {
		select {
		case answer := <-p.answers:
			p.receive(answer)
		case <-time.After(promisePoll):
			if p.allBlocked() {
				return
			}
		}
	}
}

func (c *promiseConn) awaited() bool { return c.inFlight && time.Since(c.seen) < promiseQuiet }

// allBlocked reports whether each statement that the others wait for is waiting for a lock.
func (p *promisePlayer) allBlocked() bool {
	threads := slices.Concat(p.rowLockWaiters(), p.metadataLockWaiters())
	all := true
	for _, c := range p.conns {
		if !c.inFlight || !slices.Contains(threads, c.threadID) {
			all = all && !c.awaited()
			continue
		}
		if !c.blocked {
			p.note(c, "  is blocked in the server")
		}
		c.blocked, c.seen = true, time.Now()
	}
	return all
}

var promiseLockWait = regexp.MustCompile(`(?m)^LOCK WAIT .*\n\w+ thread id (\d+),`)

// rowLockWaiters reads InnoDB's status, since innodb_trx is not refreshed while it is being polled.
func (p *promisePlayer) rowLockWaiters() (threads []string) {
	var engine, name, status string
	must(p.t, p.server.QueryRow("SHOW ENGINE INNODB STATUS").Scan(&engine, &name, &status))
	_, current, _ := strings.Cut(status, "\nTRANSACTIONS\n") // the latest deadlock comes before it
	for _, match := range promiseLockWait.FindAllStringSubmatch(current, -1) {
		threads = append(threads, match[1])
	}
	return threads
}

func (p *promisePlayer) metadataLockWaiters() []string {
	var threads sql.NullString
	must(p.t, p.server.QueryRow(`SELECT GROUP_CONCAT(id) FROM information_schema.processlist
		WHERE db = DATABASE() AND state IN ('User lock', 'Waiting for table metadata lock')`).Scan(&threads))
	return strings.Split(threads.String, ",")
}

func (p *promisePlayer) note(c *promiseConn, text string) {
	fmt.Fprintf(&p.transcript, "%6d ms %4s: %s\n", time.Since(p.began).Milliseconds(), c.name, text)
}
