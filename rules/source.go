package rules

import "embed"

// Source is the rules' own code. Its hash is in every step's key, so a change of behaviour cannot reuse old results.
//
//go:embed *
var Source embed.FS
