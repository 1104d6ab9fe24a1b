package main

import (
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func execute(args ...string) (string, error) {
	var out strings.Builder
	root := rootCommand()
	root.SetOut(&out)
	root.SetErr(io.Discard)
	root.SetArgs(args)
	err := root.Execute()
	return out.String(), err
}

func TestEveryCommandHasExamplesAndAVersion(t *testing.T) {
	commands := []*cobra.Command{rootCommand()}
	for i := 0; i < len(commands); i++ {
		commands = append(commands, commands[i].Commands()...)
		path := strings.Fields(commands[i].CommandPath())[1:]
		if help, err := execute(append(path, "--help")...); err != nil || !strings.Contains(help, "Examples:") {
			t.Errorf("%v --help: %v\n%s", path, err, help)
		}
		if got, err := execute(append(path, "--version")...); err != nil || got != "stockgate "+ownVersion()+"\n" {
			t.Errorf("%v --version: %q, %v", path, got, err)
		}
	}
}

func TestCompletion(t *testing.T) {
	const files, noFiles, extensions = ":0\n", ":4\n", ":8\n"
	for line, want := range map[string]string{
		"check ":                   noFiles,
		"check --config ":          "yaml\nyml\n" + extensions,
		"serve --config ":          "yaml\nyml\n" + extensions,
		"suggest ":                 files,
		"audit ":                   files,
		"audit summary ":           files,
		"audit summary --since ":   noFiles,
		"audit history --outcome ": "no_write\nrefused\n" + noFiles,
	} {
		if got, err := execute(strings.Split(cobra.ShellCompNoDescRequestCmd+" "+line, " ")...); err != nil || !strings.HasSuffix(got, want) {
			t.Errorf("%q completes to %q (%v), want %q at the end", line, got, err, want)
		}
	}
}

func TestMistakesOnTheCommandLineNameTheirFix(t *testing.T) {
	for line, want := range map[string]string{
		"check config.yaml":                 "stockgate check --config FILE",
		"init":                              "give a DSN",
		"init shop":                         "cannot read the DSN",
		"serve":                             "stockgate serve --config FILE",
		"audit":                             "name an audit log",
		"audit -c ../../config.yaml":        "run this in the proxy's working directory",
		"audit summar":                      "did you mean stockgate audit summary?",
		"audit - --outcome refuse":          `did you mean "refused"?`,
		"audit - --since 01/02/2026":        `--since: "01/02/2026" is not a time such as`,
		"audit - --since 1h --until 2h":     "--since must be earlier than --until",
		"audit history - --table stock":     "name the item with --table and --key",
		"audit refusals - --outcome failed": "refusals takes no --outcome",
		"audit - main.go --follow":          "follow it alone",
		"audit .":                           "is a folder",
		"audit summary main.go":             "no line is an audit record",
	} {
		if _, err := execute(strings.Fields(line)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q in it", line, err, want)
		}
	}
}
