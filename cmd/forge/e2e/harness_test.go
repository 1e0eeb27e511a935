// Package e2e tests forge as users run it. The test binary doubles as the forge binary.
//
// Scripts in testdata need no network and no tool. Files named *_system_test.go need the build tag "system", the
// machine's package mirrors and the packages listed in .ci/packages.
package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"forge/cmd/forge/cli"
	"forge/engine/sandbox"
)

func TestMain(m *testing.M) {
	sandbox.Init()
	testscript.Main(m, map[string]func(){"forge": cli.Main})
}

// isolation keeps a forge under test away from the user's files and from every outside host.
func isolation(scratch string) []string {
	return []string{
		"HOME=" + filepath.Join(scratch, ".home"),
		"FORGE_CACHE_DIR=" + filepath.Join(scratch, ".cache"),
		"FORGE_MIRROR_DEBIAN_SNAPSHOT=file:///nonexistent",
		"FORGE_MIRROR_DEBIAN_SECURITY_SNAPSHOT=file:///nonexistent",
		"FORGE_VERBOSE=true", // so that a test can see which steps ran
		"GORACE=atexit_sleep_ms=0",
	}
}

// workspace is a temporary workspace with a cache of its own. forge runs in it with an empty PATH.
type workspace struct {
	t    testing.TB
	root string
	env  []string // later entries win
}

// newWorkspace returns a workspace that holds the given files.
func newWorkspace(t testing.TB, files map[string]string) *workspace {
	t.Helper()
	scratch := t.TempDir()
	t.Cleanup(func() { _ = sandbox.RemoveAll(scratch) }) // TempDir's own clean-up reports what is left
	w := &workspace{t: t, root: filepath.Join(scratch, "workspace"), env: append(isolation(scratch), "PATH=")}
	check(t, os.Mkdir(w.root, 0o755))
	for name, content := range files {
		w.write(name, content)
	}
	return w
}

// repository returns the root of the checkout.
func repository(t testing.TB) string {
	root, err := filepath.Abs("../../..")
	check(t, err)
	return root
}

// newExamples returns a workspace with a copy of the repository's examples and lock file.
func newExamples(t testing.TB) *workspace {
	t.Helper()
	w := newWorkspace(t, map[string]string{"BUILD.star": `workspace(name = "forge", package_paths = ["examples"])`})
	check(t, os.CopyFS(w.path("examples"), os.DirFS(filepath.Join(repository(t), "examples"))))
	if lock, err := os.ReadFile(filepath.Join(repository(t), "forge.lock")); !errors.Is(err, fs.ErrNotExist) {
		check(t, err)
		w.write("forge.lock", string(lock))
	}
	return w
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (w *workspace) path(name string) string { return filepath.Join(w.root, name) }

// cache returns the cache folder that the workspace started with.
func (w *workspace) cache() string { return filepath.Join(filepath.Dir(w.root), ".cache") }

func (w *workspace) write(name, content string) {
	w.t.Helper()
	check(w.t, os.MkdirAll(filepath.Dir(w.path(name)), 0o755))
	check(w.t, os.WriteFile(w.path(name), []byte(content), 0o644))
}

func (w *workspace) read(name string) string {
	w.t.Helper()
	data, err := os.ReadFile(w.path(name))
	check(w.t, err)
	return string(data)
}

// command returns a forge process, not yet started.
func (w *workspace) command(args ...string) *exec.Cmd {
	cmd := exec.Command("forge", args...)
	cmd.Dir, cmd.Env = w.root, w.env
	return cmd
}

// outcome is how a forge process ended.
type outcome struct {
	code           int
	stdout, stderr string
}

func finish(t testing.TB, cmd *exec.Cmd) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return outcome{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// run runs forge, whatever comes of it.
func (w *workspace) run(args ...string) outcome {
	w.t.Helper()
	return finish(w.t, w.command(args...))
}

// ok runs forge, which must succeed.
func (w *workspace) ok(args ...string) outcome {
	w.t.Helper()
	return w.fails(0, nil, args...)
}

// fails runs forge, which must exit with code and print each of want on standard error.
func (w *workspace) fails(code int, want []string, args ...string) outcome {
	w.t.Helper()
	o := w.run(args...)
	if o.code != code {
		w.t.Fatalf("forge %q: exit code %d, want %d\n%s%s", args, o.code, code, o.stdout, o.stderr)
	}
	for _, text := range want {
		if !strings.Contains(o.stderr, text) {
			w.t.Fatalf("forge %q: no %q in:\n%s", args, text, o.stderr)
		}
	}
	return o
}

// built is the answer of forge build --json.
type built struct {
	OK      bool
	Targets map[string]struct{ Digest, Path string }
	Ran     []string
}

// build runs forge build --json, which must succeed.
func (w *workspace) build(args ...string) built {
	w.t.Helper()
	return decodeBuilt(w.t, w.ok(append([]string{"build", "--json"}, args...)...).stdout)
}

func decodeBuilt(t testing.TB, answer string) (b built) {
	check(t, json.Unmarshal([]byte(answer), &b))
	return b
}

// sandboxWorks reports whether this machine lets this user make a sandbox.
var sandboxWorks = sync.OnceValue(func() bool {
	scratch, err := os.MkdirTemp("", "forge-sandbox")
	if err != nil {
		return false
	}
	defer sandbox.RemoveAll(scratch) //nolint:errcheck // a probe's leftovers
	if os.WriteFile(scratch+"/BUILD.star", []byte(`genrule(name = "x", outs = ["x"], cmd = ": >$@")`), 0o644) != nil {
		return false
	}
	cmd := exec.Command("forge", "-C", scratch, "build", "//:x")
	cmd.Env = isolation(scratch)
	out, _ := cmd.CombinedOutput()
	// Any other failure is for the tests to show.
	return !bytes.Contains(out, []byte("--no-sandbox"))
})

// needSandbox skips a test on a machine that refuses user namespaces.
func needSandbox(t testing.TB) {
	if !sandboxWorks() {
		t.Skip("this machine refuses the sandbox")
	}
}
