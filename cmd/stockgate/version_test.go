package main

import (
	"runtime/debug"
	"testing"
)

func TestVersion(t *testing.T) {
	commit := []debug.BuildSetting{{Key: "vcs.revision", Value: "0123456789abcdef"}, {Key: "vcs.modified", Value: "true"}}
	for want, info := range map[string]debug.BuildInfo{
		"v1.2.3":             {Main: debug.Module{Version: "v1.2.3"}, Settings: commit},
		"0123456789ab+dirty": {Main: debug.Module{Version: "(devel)"}, Settings: commit},
		"unknown (built with no version control information)": {Main: debug.Module{Version: "(devel)"}},
	} {
		if got := versionOf(&info); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if got, err := execute("version"); err != nil || got != "stockgate "+ownVersion()+"\n" {
		t.Errorf("got %q, %v", got, err)
	}
}
