package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"stockgate/internal/testbed"
)

// runStockgate runs stockgate to a clean exit, and returns all that it printed.
func runStockgate(t *testing.T, args ...string) string {
	t.Helper()
	return runStockgateWith(t, nil, 0, args...)
}

func runStockgateWith(t *testing.T, env []string, status int, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), testbed.ProxyBinary(t), args...)
	command.Env = append(append(os.Environ(), "GORACE=atexit_sleep_ms=0"), env...)
	output, err := command.CombinedOutput()
	if command.ProcessState.ExitCode() != status {
		t.Fatalf("stockgate %q: %v, want the exit status %d:\n%s", args, err, status, output)
	}
	return string(output)
}

func decodeJSON[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

// wantText looks for each text, with any run of spaces as one.
func wantText(t *testing.T, output string, texts ...string) {
	t.Helper()
	squeezed := strings.Join(strings.Fields(output), " ")
	for _, text := range texts {
		if !strings.Contains(squeezed, text) {
			t.Errorf("want %q in:\n%s", text, output)
		}
	}
}
