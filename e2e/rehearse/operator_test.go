package rehearse_test

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"stockgate/internal/testbed"
)

const inTransaction = "BEGIN\n" + checkStock + saveOrder + saveLine + setStock + "COMMIT"

// await returns once the rehearsal has said something so many times.
func (st *stage) await(text string, times int) {
	st.Helper()
	for deadline := time.Now().Add(time.Minute); strings.Count(st.shown(), text) < times; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			st.Fatalf("the rehearsal never said %q %d times:\n%s", text, times, st.shown())
		}
	}
}

func TestByHand(t *testing.T) {
	t.Parallel()
	st := newStage(t, testbed.Databases(t)[1], stockApp(inTransaction), style{kept, true}, " []")
	in, keyboard := io.Pipe()
	defer keyboard.Close()
	st.options.Look, st.options.Buy, st.options.Restock, st.options.In = "", "", "", in
	ended := make(chan error, 1)
	go func() { ended <- st.rehearse() }()
	asked := map[string]int{}
	answer := func(question, text string, first func() error) {
		t.Helper()
		asked[question]++
		if st.await(question, asked[question]); first != nil {
			must(t, first())
		}
		_, err := io.WriteString(keyboard, text+"\r\n")
		must(t, err)
	}
	leaveOne := func() { answer("Leave exactly one", "", func() error { return st.step("restock", 1) }) }
	race := func() {
		answer("In two browsers", "", func() error {
			asked["is held"]++
			first := make(chan error)
			go func() { first <- st.checkOut(1) }()
			st.await("is held", asked["is held"])
			_, _ = st.checkOut(1), <-first
			return nil
		})
	}

	must(t, st.step("restock", 10))
	answer("Open the product", "", func() error { return st.step("look", 1) })
	answer("Check out once", "", func() error { return st.checkOut(2) })
	answer("How many did you buy", "two", nil)
	answer("Type a number", " 2 ", nil)
	answer("How many are left", "7", nil) // a slip, for 8
	answer("buy again", "", func() error { return st.checkOut(3) })
	answer("How many did you buy", "3", nil)
	answer("How many are left", "5", nil)
	leaveOne()
	answer("In two browsers", "", nil) // Enter comes too early
	st.await("the buyers did not race", 1)
	leaveOne()
	race()
	leaveOne()
	race()
	must(t, <-ended)
	st.wantShown("takes 3: a goes from 8 to 5", "Without rules   both buyers ordered the last unit of shop.t1 id=77; a is 0", "Safe.")
	if got := st.written(); got != plainRule {
		t.Errorf("the rules are%s", got)
	}
}

func (st *stage) command() *exec.Cmd {
	o := st.options
	cmd := exec.Command(testbed.ProxyBinary(st.T), "rehearse", "--config", o.Config, "--output", o.Output, "--look", o.Look, "--buy", o.Buy, "--restock", o.Restock)
	cmd.Dir, cmd.Stdout, cmd.Stderr = st.dir, &st.screen, &st.screen
	return cmd
}

func TestCommand(t *testing.T) {
	t.Parallel()
	db := testbed.Databases(t)[0]
	t.Run("exits with 0 once, and overwrites nothing", func(t *testing.T) {
		t.Parallel()
		st := newStage(t, db, stockApp(inTransaction), style{newEach, false}, " []")
		if err := st.command().Run(); err != nil {
			t.Fatalf("%v:\n%s", err, st.shown())
		}
		if info, err := os.Stat(st.options.Output); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("a file with a password has %v, %v", info, err)
		}
		if st.command().Run() == nil {
			t.Error("a second run succeeded")
		}
		st.wantShown("Safe.", "exists already")
		st.wantFiles("rehearsed.yaml")
	})
	t.Run("names a step that fails, and one that nobody does", func(t *testing.T) {
		t.Parallel()
		st := newStage(t, db, stockApp(inTransaction), style{newEach, false}, " []")
		for _, st.options.Buy = range []string{"echo no such cart; exit 3", ""} {
			if st.command().Run() == nil {
				t.Errorf("--buy %q succeeded", st.options.Buy)
			}
		}
		st.wantShown("--buy failed with STOCKGATE_UNITS=2: exit status 3; it printed: no such cart", "standard input has ended")
	})
	t.Run("leaves nothing held at Ctrl-C", func(t *testing.T) {
		t.Parallel()
		// The second buyer never comes, and the first is held inside a transaction.
		locked := "BEGIN\n" + checkStock + view + "\n" + saveOrder + setStock + "COMMIT"
		st := newStage(t, db, stockApp(locked).with(func(a *app) { a.serial = true }), style{kept, false}, " []")
		cmd := st.command()
		must(t, cmd.Start())
		st.await("is held", 1)
		must(t, cmd.Process.Signal(syscall.SIGINT))
		if cmd.Wait() == nil {
			t.Error("it exited with 0")
		}
		_, err := st.direct.Exec("SELECT a FROM t1 WHERE id = 77 FOR UPDATE")
		must(t, err)
		st.wantFiles()
	})
}
