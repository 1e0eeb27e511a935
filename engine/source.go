// Package engine holds the packages that load, plan and run a build. They know no particular rule.
package engine

import "embed"

// Source is the engine's own code. Its hash is in every step's key, so a change of behaviour cannot reuse old results.
//
//go:embed *
var Source embed.FS
