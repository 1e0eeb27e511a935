package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// TestScripts runs testdata/*.txtar. Beside testscript's own commands they have the condition [sandbox] and:
//
//	fails CODE ARG...    run forge, which must exit with that code
//	ran LABEL...         the last forge build --json ran steps of exactly these targets
//	replace FILE OLD NEW edit a file
//	linked PATH TARGET   PATH is a symbolic link to TARGET
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, isolation(env.WorkDir)...)
			return nil
		},
		Condition: func(name string) (bool, error) {
			if name != "sandbox" {
				return false, fmt.Errorf("unknown condition %q", name)
			}
			return sandboxWorks(), nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"fails": scriptFails, "ran": scriptRan, "replace": scriptReplace, "linked": scriptLinked,
		},
	})
}

func scriptFails(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec("forge", args[1:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

func scriptRan(ts *testscript.TestScript, _ bool, want []string) {
	var b built
	ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &b))
	if slices.Sort(want); !slices.Equal(slices.Sorted(slices.Values(b.Ran)), want) {
		ts.Fatalf("ran %q, want %q", b.Ran, want)
	}
}

func scriptReplace(ts *testscript.TestScript, _ bool, args []string) {
	text := ts.ReadFile(args[0])
	if !strings.Contains(text, args[1]) {
		ts.Fatalf("no %q in %s", args[1], args[0])
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(strings.ReplaceAll(text, args[1], args[2])), 0o644))
}

func scriptLinked(ts *testscript.TestScript, _ bool, args []string) {
	if target, err := os.Readlink(ts.MkAbs(args[0])); target != args[1] {
		ts.Fatalf("%s links to %q, want %q (%v)", args[0], target, args[1], err)
	}
}
