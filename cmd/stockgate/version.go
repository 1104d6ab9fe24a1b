package main

import (
	"fmt"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set by a release build, with -ldflags "-X main.version=...".
var version string

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  stockgate version",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "stockgate", cmd.Version)
			return err
		},
	}
}

// setVersion gives --version to a command and to all below it.
func setVersion(cmd *cobra.Command, version string) {
	cmd.Version = version
	for _, below := range cmd.Commands() {
		setVersion(below, version)
	}
}

func ownVersion() string {
	if version != "" {
		return version
	}
	info, ok := debug.ReadBuildInfo()
	if !ok {
		info = &debug.BuildInfo{}
	}
	return versionOf(info)
}

// versionOf prefers the module's version, which Go derives from a tag where it can, to the bare commit.
func versionOf(info *debug.BuildInfo) string {
	if info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	vcs := map[string]string{}
	for _, setting := range info.Settings {
		vcs[setting.Key] = setting.Value
	}
	if vcs["vcs.revision"] == "" {
		return "unknown (built with no version control information)"
	}
	commit := fmt.Sprintf("%.12s", vcs["vcs.revision"])
	if vcs["vcs.modified"] == "true" {
		commit += "+dirty"
	}
	return commit
}
