// Package workspace knows where a workspace's packages and sources lie on disk.
package workspace

import (
	"os"
	"path/filepath"
	"strings"

	"forge/engine/text"
)

// BuildFile is the name of the file that makes a folder a package.
const BuildFile = "BUILD.star"

// ConfigFile, at the root, holds flags for everyone who builds the workspace.
const ConfigFile = ".forgerc"

// FindRoot returns the nearest folder at or above dir whose BUILD.star begins with workspace(), or else dir.
func FindRoot(dir string) string {
	for at := dir; ; at = filepath.Dir(at) {
		if data, err := os.ReadFile(filepath.Join(at, BuildFile)); err == nil && IsRootFile(data) {
			return at
		}
		if at == "/" {
			return dir
		}
	}
}

// IsRootFile reports whether the first thing in a BUILD.star, after comments and a doc string, is a call of
// workspace. It does not parse the file: a mistake further down must not move the root.
func IsRootFile(data []byte) bool {
	rest, err := text.Decode(BuildFile, data)
	if err != nil {
		rest = string(data) // loading will name the fault
	}
	for {
		switch rest = strings.TrimSpace(rest); {
		case strings.HasPrefix(rest, "#"):
			_, rest, _ = strings.Cut(rest, "\n")
		case strings.HasPrefix(rest, `"""`), strings.HasPrefix(rest, "'''"):
			_, rest, _ = strings.Cut(rest[3:], rest[:3])
		default:
			rest, ok := strings.CutPrefix(rest, "workspace")
			return ok && strings.HasPrefix(strings.TrimLeft(rest, " \t"), "(")
		}
	}
}
