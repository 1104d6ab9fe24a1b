package main

import (
	"os"
	"testing"
)

// show itself fails unless the books of the sale through stockgate balance.
func TestDemoRunsAndLeavesNothingBehind(t *testing.T) {
	// Not t.TempDir, whose name is too long for the server's socket.
	dir, err := os.MkdirTemp("", "demo")
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("TMPDIR", dir)

	var s stage
	if err := show(t.Context(), &s); err != nil {
		t.Error(err)
	}
	if err := s.clear(); err != nil {
		t.Error(err)
	}
	if err := os.Remove(dir); err != nil {
		t.Errorf("the demo left files behind: %v", err)
	}
}
