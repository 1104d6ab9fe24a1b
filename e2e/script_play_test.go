package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// A step that should wait gets scriptGrace beats to prove that it does not, and
// scriptSettle more after each later step.
const (
	scriptBeat   = 10 * time.Millisecond
	scriptGrace  = 12
	scriptSettle = 3
)

// scriptPlayer goes through a script's steps, one at a time.
type scriptPlayer struct {
	*scriptStage
	patience   time.Duration
	conns      map[string]*scriptConn
	waiting    map[string]*scriptCall
	transcript strings.Builder
}

// scriptCall is a step on its way.
type scriptCall struct {
	step  scriptStep
	sent  chan struct{}
	reply chan string
}

// playScript returns the first difference between a run and its script.
func playScript(t *testing.T, script *raceScript, variant scriptVariant, patience time.Duration) error {
	stage, err := newScriptStage(t, script, variant)
	if err != nil {
		return err
	}
	p := &scriptPlayer{scriptStage: stage, patience: patience, conns: map[string]*scriptConn{}, waiting: map[string]*scriptCall{}}
	if err := p.playSteps(); err != nil {
		return fmt.Errorf("%w\nthe run so far:\n%s", err, p.transcript.String())
	}
	return stage.checkAudit()
}

func (p *scriptPlayer) playSteps() error {
	defer func() {
		for name := range p.conns {
			p.disconnect(name)
		}
	}()
	for _, step := range p.script.steps {
		if !step.when.hold(p.variant) {
			continue
		}
		if err := p.play(step); err != nil {
			return err
		}
	}
	return nil
}

func (p *scriptPlayer) play(step scriptStep) error {
	if step.action == actResume {
		call := p.waiting[step.conn]
		if call == nil { // it waits only in other runs
			return nil
		}
		delete(p.waiting, step.conn)
		return p.compare(step, p.finish(call))
	}
	if err := p.checkStillWaiting(step); err != nil {
		return err
	}
	switch step.action {
	case actSleep:
		time.Sleep(step.pause)
	case actRestart:
		for name := range p.conns {
			p.disconnect(name)
		}
		if err := p.restartProxy(); err != nil {
			return step.errorf("%w", err)
		}
	case actDisconnect:
		p.disconnect(step.conn)
		// Nothing answers a disconnect, so give the other end time to see it.
		p.pause(scriptGrace)
	default:
		return p.exchange(step)
	}
	fmt.Fprintf(&p.transcript, "  %s\n", step.text)
	return nil
}

// exchange plays a step that sends something.
func (p *scriptPlayer) exchange(step scriptStep) error {
	call, err := p.start(step)
	if err != nil {
		return p.compare(step, describeScriptError(err))
	}
	if step.want(p.variant) != resultWaits {
		return p.compare(step, p.finish(call))
	}
	select {
	case <-call.sent:
	case <-time.After(p.patience):
		return p.compare(step, fmt.Sprintf("not prepared in %s", p.patience))
	}
	p.pause(scriptGrace)
	select {
	case got := <-call.reply:
		return p.compare(step, got)
	default:
		p.waiting[step.conn] = call
		return p.compare(step, resultWaits)
	}
}

func (p *scriptPlayer) start(step scriptStep) (*scriptCall, error) {
	conn := p.conns[step.conn]
	if conn == nil {
		var err error
		if conn, err = p.dial(step.conn); err != nil {
			return nil, err
		}
		p.conns[step.conn] = conn
	}
	sql := p.withConnectionIDs(p.expand(step.sql))
	call := &scriptCall{step: step, sent: make(chan struct{}), reply: make(chan string, 1)}
	go func() {
		if code, found := scriptCommands[step.action]; found {
			close(call.sent)
			call.reply <- conn.command(code)
		} else {
			call.reply <- conn.send(sql, func() { close(call.sent) })
		}
	}()
	return call, nil
}

func (p *scriptPlayer) finish(call *scriptCall) string {
	select {
	case got := <-call.reply:
		return got
	case <-time.After(p.patience):
		return fmt.Sprintf("%s (no reply in %s)", scriptTimedOut, p.patience)
	}
}

// scriptTimedOut starts the result of a step that should have finished.
const scriptTimedOut = "still waits"

// withConnectionIDs turns $alice into alice's connection id, for KILL.
func (p *scriptPlayer) withConnectionIDs(text string) string {
	return scriptVariableSyntax.ReplaceAllStringFunc(text, func(match string) string {
		if conn := p.conns[match[1:]]; conn != nil {
			return strconv.Itoa(int(conn.conn.GetConnectionID()))
		}
		return match
	})
}

// disconnect drops the socket without a word, as a crashed app does.
func (p *scriptPlayer) disconnect(name string) {
	if conn := p.conns[name]; conn != nil {
		_ = conn.socket.Close()
	}
	delete(p.conns, name)
	delete(p.waiting, name)
}

// pause lets the servers and proxies catch up. Each beat has a round trip to the
// server, so that a pause stretches with the machine's load.
func (p *scriptPlayer) pause(beats int) {
	for range beats {
		time.Sleep(scriptBeat)
		_ = p.admin.Ping() // a server that has gone fails the next step
	}
}

// checkStillWaiting fails if a waiting step has finished before next, which the
// script puts ahead of its resumes, begins.
func (p *scriptPlayer) checkStillWaiting(next scriptStep) error {
	if len(p.waiting) > 0 {
		p.pause(scriptSettle)
	}
	for _, name := range slices.Sorted(maps.Keys(p.waiting)) {
		select {
		case got := <-p.waiting[name].reply:
			step := p.waiting[name].step
			return step.errorf("%s\n  want: still waiting when line %d begins\n  got:  %s", step.text, next.number, p.inScriptWords(got))
		default:
		}
	}
	return nil
}

func (p *scriptPlayer) compare(step scriptStep, got string) error {
	want, got := p.withConnectionIDs(p.fill(step.want(p.variant))), p.inScriptWords(got)
	fmt.Fprintf(&p.transcript, "  %s\n    -> %s\n", step.text, got)
	if strings.HasPrefix(got, scriptTimedOut) || !scriptResultMatches(want, got) {
		return step.errorf("%s\n  want: %s\n  got:  %s", step.text, cmp.Or(want, "success"), got)
	}
	return nil
}
