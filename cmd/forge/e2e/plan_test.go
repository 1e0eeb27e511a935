package e2e

import (
	"errors"
	"os"
	"strings"
	"testing"
)

// loads reports whether a build evaluates the workspace of TestEditsThatNeedNoLoading, which a limit then stops.
func (w *workspace) loads() bool {
	w.t.Helper()
	got := w.run("build", "--max-starlark-steps=100", "//p:all")
	if got.code == 0 && !strings.Contains(got.stderr, "loaded") {
		w.t.Errorf("what loading printed is not shown again: %s", got.stderr)
	}
	return strings.Contains(got.stderr, "--max-starlark-steps")
}

func TestEditsThatNeedNoLoading(t *testing.T) {
	const buildFile = `print("loaded", len([n for n in range(1000)]))
filegroup(name = "files", srcs = glob(["*.txt"]) + ["named"])
`
	saveByRename := func(w *workspace, name, content string) {
		w.write(name+".swap", content)
		check(w.t, os.Rename(w.path(name+".swap"), w.path(name)))
	}
	for name, c := range map[string]struct {
		edit  func(*workspace)
		loads bool
	}{
		"source edited":        {func(w *workspace) { w.write("p/a.txt", "new") }, false},
		"source made runnable": {func(w *workspace) { check(w.t, os.Chmod(w.path("p/a.txt"), 0o755)) }, false},
		"source replaced":      {func(w *workspace) { saveByRename(w, "p/a.txt", "new") }, false},
		"build file rewritten": {func(w *workspace) { saveByRename(w, "p/BUILD.star", buildFile) }, false},
		"result deleted":       {func(w *workspace) { check(w.t, os.RemoveAll(w.path("forge-out"))) }, false},
		"build file edited":    {func(w *workspace) { w.write("p/BUILD.star", strings.Replace(buildFile, "*.txt", "*.doc", 1)) }, true},
		"match added":          {func(w *workspace) { w.write("p/b.txt", "b") }, true},
		"match deleted":        {func(w *workspace) { check(w.t, os.Remove(w.path("p/a.txt"))) }, true},
		"file became a folder": {func(w *workspace) { check(w.t, os.Remove(w.path("p/named"))); w.write("p/named/x", "x") }, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorkspace(t, map[string]string{"BUILD.star": "workspace()", "p/BUILD.star": buildFile, "p/a.txt": "a", "p/named": "n"})
			settle()
			w.build("//p:all")
			c.edit(w)
			if got := w.loads(); got != c.loads {
				t.Errorf("loads = %v", got)
			}
			w.build("//p:all")
			clean := w.cleanCopy()
			if clean.build("//p:all"); w.snapshot() != clean.snapshot() {
				t.Errorf("got\n%s\nwant\n%s", w.snapshot(), clean.snapshot())
			}
		})
	}
}

func TestStoredPlanFollowsNoLinkOut(t *testing.T) {
	w := newWorkspace(t, map[string]string{"BUILD.star": "workspace()\nfilegroup(name = \"files\", srcs = [\"named\"])", "named": "n"})
	settle()
	w.build("//:files")
	w.write("../private", "secret")
	check(t, errors.Join(os.Remove(w.path("named")), os.Symlink("../private", w.path("named"))))
	w.fails(2, []string{"outside the workspace"}, "build", "//:files")
}
