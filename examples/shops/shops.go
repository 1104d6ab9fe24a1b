// Package shops embeds what stockgate init knows of some shops.
package shops

import "embed"

// Files has NAME.init.yaml for each, which says how to recognise it, and NAME.yaml if rules have run on it.
//
//go:embed *.yaml
var Files embed.FS
