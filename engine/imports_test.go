package engine

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
)

// TestImportsGoOneWay keeps the engine ignorant of every rule, and both ignorant of the command line.
func TestImportsGoOneWay(t *testing.T) {
	for top, allowed := range map[string][]string{"engine": {"engine"}, "rules": {"engine", "rules"}} {
		files := 0
		err := fs.WalkDir(os.DirFS(".."), top, func(name string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(name, ".go") {
				return err
			}
			files++
			parsed, err := parser.ParseFile(token.NewFileSet(), "../"+name, nil, parser.ImportsOnly)
			if err != nil {
				return err
			}
			for _, spec := range parsed.Imports {
				parts := strings.Split(strings.Trim(spec.Path.Value, `"`), "/")
				if parts[0] == "forge" && !slices.Contains(allowed, parts[1]) || top == "engine" && parts[0] == "debug" {
					t.Errorf("%s imports %s", name, spec.Path.Value)
				}
			}
			return nil
		})
		if err != nil || files == 0 {
			t.Errorf("%s: %d files, %v", top, files, err)
		}
	}
}
