//go:build system

package e2e

import (
	"os"
	"os/exec"
	"testing"
)

// needLong skips a test that takes minutes, unless such tests were asked for.
func needLong(t *testing.T) {
	if !long() {
		t.Skip("set FORGE_TEST_LONG=1")
	}
}

func needRoot(t *testing.T, purpose string) {
	if os.Geteuid() != 0 {
		t.Skip("needs root,", purpose)
	}
}

// toolOutput runs one of the machine's programs in dir, and returns what it prints.
func toolOutput(t *testing.T, dir, name string, args ...string) string {
	t.Helper()
	cmd := exec.Command(name, args...)
	cmd.Dir = dir
	o := finish(t, cmd)
	if o.code != 0 {
		t.Fatalf("%s: exit code %d\n%s%s", name, o.code, o.stdout, o.stderr)
	}
	return o.stdout
}

// fromCondaForge installs programs, and returns their folder.
func fromCondaForge(t *testing.T, packages ...string) (bin string) {
	prefix := t.TempDir() + "/env"
	toolOutput(t, ".", "micromamba", append([]string{"create", "-qy", "-p", prefix, "-c", "conda-forge"}, packages...)...)
	return prefix + "/bin"
}

// installAlone installs a package of conda-forge without its dependencies. It returns a micromamba root that has the
// package's file in pkgs.
func installAlone(t *testing.T, prefix, spec string) (root string) {
	root = t.TempDir()
	toolOutput(t, root, "micromamba", "create", "-qy", "-r", root, "-p", prefix, "-c", "conda-forge", "--no-deps", spec)
	return root
}
