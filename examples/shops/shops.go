// Package shops embeds the rules for the shops that stockgate init knows.
package shops

import "embed"

// Files has the configurations that have run on their shop. The first line of each starts with "# For NAME. ".
//
//go:embed opencart.yaml vendure.yaml
var Files embed.FS
