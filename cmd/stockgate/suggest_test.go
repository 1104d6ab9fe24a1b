package main

import (
	"io"
	"strings"
	"testing"
)

func TestLogProgress(t *testing.T) {
	for size, want := range map[int64]string{0: "\r\x1b[KRead 0.5 MB", 2_000_000: "\r\x1b[KRead 0.5 MB (25%)"} {
		var shown strings.Builder
		progress := &logProgress{log: strings.NewReader(strings.Repeat("x", 500_000)), out: &shown, size: size}
		if _, err := io.ReadFull(progress, make([]byte, 500_000)); err != nil || shown.String() != want {
			t.Errorf("showed %q with the error %v, want %q", &shown, err, want)
		}
	}
}
