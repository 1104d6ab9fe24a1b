// Package shops embeds the rules for the shops that stockgate init knows.
package shops

import "embed"

// Files has a configuration for each shop. Its first line starts with "# For NAME. ".
//
//go:embed *.yaml
var Files embed.FS
