// Stockgate is a MySQL sidecar that stops unmodified apps from overselling.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"stockgate/internal/common/plain"
)

// errReported fails a command that has said why in its own output.
var errReported = errors.New("already reported")

func main() {
	err := rootCommand().Execute()
	if err == nil {
		return
	}
	if !errors.Is(err, errReported) {
		for line := range strings.SplitSeq(strings.TrimSpace(err.Error()), "\n") {
			fmt.Fprintln(os.Stderr, plain.Text(strings.ReplaceAll(line, "\t", "  ")))
		}
	}
	os.Exit(1)
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "stockgate",
		Short: "A MySQL sidecar that stops unmodified apps from overselling",
		Example: `  stockgate init DSN                                 # write stockgate.yaml
  stockgate rehearse --config stockgate.yaml         # find the rule on a staging shop
  stockgate check --config stockgate.yaml            # test the rules against the database
  stockgate serve --config stockgate.yaml            # run the proxy
  stockgate audit observed --config stockgate.yaml   # see what it would have refused`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(initCommand(), rehearseCommand(), serveCommand(), checkCommand(), auditCommand(), suggestCommand(), versionCommand())
	root.SetVersionTemplate("stockgate {{.Version}}\n")
	setVersion(root, ownVersion())
	return root
}

// needConfig gives a command the required flag --config, and no arguments.
func needConfig(cmd *cobra.Command, path *string) {
	cmd.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 || *path == "" {
			return fmt.Errorf("name the configuration with --config, and give no other argument: %s --config FILE", cmd.CommandPath())
		}
		return nil
	}
	cmd.Flags().StringVarP(path, "config", "c", "", "the configuration `FILE` (required)")
	cobra.CheckErr(cmd.MarkFlagFilename("config", "yaml", "yml"))
}
