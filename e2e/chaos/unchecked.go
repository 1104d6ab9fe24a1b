package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

// guardFunction is the one function that wraps a written value in its check.
var guardFunction = regexp.MustCompile(`(?m)^func \(s \*Execution\) guard\((\w+),.*\{$`)

// buildUnchecked builds a stockgate whose writes do not check themselves. The
// change is an overlay, so the product has no switch that could do the same.
func buildUnchecked(ctx context.Context, dir string) (string, error) {
	rules, err := exec.CommandContext(ctx, "go", "list", "-f", "{{.Dir}}", "stockgate/rules/rewrite").Output()
	if err != nil {
		return "", fmt.Errorf("find the rewrite package: %w", err)
	}
	original := filepath.Join(strings.TrimSpace(string(rules)), "guard.go")
	source, err := os.ReadFile(original)
	if err != nil {
		return "", err
	}
	if !guardFunction.Match(source) {
		return "", fmt.Errorf("%s has nothing like %s", original, guardFunction)
	}
	patched, overlay, binary := filepath.Join(dir, "guard.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "stockgate")
	index, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{original: patched}})
	if err := errors.Join(err, os.WriteFile(overlay, index, 0o600),
		os.WriteFile(patched, guardFunction.ReplaceAll(source, []byte("$0\nreturn $1")), 0o600)); err != nil {
		return "", err
	}
	build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-overlay", overlay, "-o", binary, "stockgate/cmd/stockgate")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build without the write check: %w\n%s", err, output)
	}
	return binary, nil
}
