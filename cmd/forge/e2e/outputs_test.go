package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"forge/engine/digest"
	"forge/engine/store/stamp"
	"forge/engine/tree"
	"forge/engine/util/wire"
	at "forge/rules/format/archive/archivetest"
)

// quietly runs forge, which must succeed without a warning.
func (w *workspace) quietly(args ...string) {
	w.t.Helper()
	if o := w.ok(args...); strings.Contains(o.stderr, "warning") {
		w.t.Fatalf("forge %q:\n%s", args, o.stderr)
	}
}

// wantKept requires that the pattern matches one file, with the given content.
func (w *workspace) wantKept(pattern, content string) {
	w.t.Helper()
	kept, _ := filepath.Glob(w.path(pattern))
	if len(kept) != 1 || w.read(kept[0][len(w.root):]) != content {
		w.t.Fatalf("%s matches %q, want one file of %q", pattern, kept, content)
	}
}

const oneFile = `write_file(name = "x", out = option("name", "f"), content = option("v", "1"))`

func TestOutDirNeverAdoptsAnEqualFile(t *testing.T) {
	w := newWorkspace(t, map[string]string{"BUILD.star": oneFile, "f": "1"})
	check(t, os.Chmod(w.path("f"), 0o600))
	w.quietly("build", "//:x", "--out-dir", ".")
	w.fails(1, []string{"/f is in the way"}, "build", "//:x", "--out-dir", ".", "--define", "v=2")
	w.quietly("build", "//:x", "--out-dir", ".", "--define", "name=g")
	if w.read("f") != "1" || w.stat("f").Mode() != 0o600 {
		t.Errorf("f is now %v", w.stat("f").Mode())
	}
}

func TestOutDirKeepsEdits(t *testing.T) {
	w := newWorkspace(t, map[string]string{"BUILD.star": oneFile})
	w.ok("build", "//:x", "--out-dir", "out")
	w.write("out/f", "first edit")
	w.fails(0, []string{"out/f is not as forge wrote it; now in ", "out/.forge-kept-"}, "build", "//:x", "--out-dir", "out")
	w.wantKept("out/.forge-kept-*/f", "first edit")
	w.write("out/f", "second edit")
	w.fails(0, []string{"out/f is no longer built"}, "build", "//:x", "--out-dir", "out", "--define", "name=g")
	w.wantKept("out/f", "second edit")
}

func TestOutDirOfTwoWorkspaces(t *testing.T) {
	first := newWorkspace(t, map[string]string{"BUILD.star": oneFile})
	first.ok("build", "//:x", "--out-dir", "../out")
	for _, name := range []string{"other", "copy"} {
		second := &workspace{t, first.path("../" + name), first.env}
		if name == "copy" {
			check(t, os.CopyFS(second.root, os.DirFS(first.root)))
		}
		second.write("BUILD.star", oneFile)
		second.quietly("build", "//:x", "--out-dir", "../out", "--define", "name="+name)
		if !first.exists("../out/f") {
			t.Fatalf("the %s workspace deleted the first one's file", name)
		}
	}
	// A workspace that is moved keeps its files.
	moved := &workspace{t, first.path("../moved"), first.env}
	check(t, os.Rename(first.root, moved.root))
	moved.quietly("build", "//:x", "--out-dir", "../out", "--define", "name=g")
	want := map[string]string{".": "folder", "other": "file of 1", "copy": "file of 1", "g": "file of 1"}
	if got := describeFolder(t, moved.path("../out")); !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestOutDirFolders(t *testing.T) {
	w := newWorkspace(t, map[string]string{"BUILD.star": `relocate(name = "x", src = "files", to = "opt")`, "files/f": "1"})
	for _, dir := range []string{"files/forges", "files/users", "out/opt/users"} {
		check(t, os.MkdirAll(w.path(dir), 0o755))
	}
	settle()
	w.ok("build", "//:x", "--out-dir", "out")
	check(t, os.Remove(w.path("out/opt/forges")))
	w.ok("build", "//:x", "--out-dir", "out")
	if !w.exists("out/opt/forges") {
		t.Error("an empty folder was not restored")
	}
	check(t, os.Remove(w.path("files/forges")))
	check(t, os.Remove(w.path("files/users")))
	w.ok("build", "//:x", "--out-dir", "out")
	if w.exists("out/opt/forges") || !w.exists("out/opt/users") {
		t.Errorf("got %v", describeFolder(t, w.path("out")))
	}
}

func TestNothingIsDeletedThroughALink(t *testing.T) {
	w := newWorkspace(t, map[string]string{"BUILD.star": oneFile})
	w.ok("build", "//:x", "--out-dir", "out", "--define", "name=lib/f")
	for i, dir := range []string{"out/lib", "forge-out/x/lib"} {
		saved := w.path(fmt.Sprint("saved", i))
		check(t, os.Rename(w.path(dir), saved))
		check(t, os.Symlink(saved, w.path(dir)))
	}
	w.ok("build", "//:x", "--out-dir", "out")
	if !w.exists("saved0/f") || !w.exists("saved1/f") {
		t.Errorf("got %v", describeFolder(t, w.root))
	}
}

func TestOutDirFileMovesAcrossTheUsersLink(t *testing.T) {
	w := newWorkspace(t, map[string]string{"BUILD.star": oneFile, "out/usr/lib/other": ""})
	check(t, os.Symlink("usr/lib", w.path("out/lib")))
	w.ok("build", "//:x", "--out-dir", "out", "--define", "name=lib/f")
	w.quietly("build", "//:x", "--out-dir", "out", "--define", "name=usr/lib/f")
	w.wantKept("out/usr/lib/f", "1")
}

func TestWithNoRecordNothingIsForges(t *testing.T) {
	w := newWorkspace(t, map[string]string{"BUILD.star": oneFile})
	w.ok("build", "//:x", "--out-dir", "out")
	check(t, os.RemoveAll(w.path("forge-out/.forge")))
	w.ok("cache", "gc", "--max-size", "0")
	w.fails(1, []string{"now in forge-out/.forge/kept-", "out/f is in the way"}, "build", "//:x", "--out-dir", "out", "--define", "v=2")
	w.wantKept("forge-out/.forge/kept-*/x/f", "1")
	w.wantKept("out/f", "1")
}

func TestCleanLeavesOnlyTheUsersFiles(t *testing.T) {
	w := newWorkspace(t, map[string]string{"BUILD.star": oneFile})
	w.ok("build", "//:x", "--out-dir", "out")
	check(t, os.Chmod(w.path("forge-out/x/f"), 0o400))
	w.quietly("clean")
	if w.exists("forge-out") {
		t.Fatalf("left %v", describeFolder(t, w.path("forge-out")))
	}
	for _, name := range []string{"forge-out/.gitignore", "forge-out/.forge/notes"} {
		w.write(name, "*\n")
		w.ok("build", "//:x")
		w.quietly("clean")
		w.wantKept(name, "*\n")
	}
	w.ok("build", "//:x")
	w.write("forge-out/x/f", "edited")
	w.fails(0, []string{"now in forge-out/.forge/kept-"}, "clean")
	w.quietly("clean")
	w.wantKept("forge-out/.forge/kept-*/x/f", "edited")
}

func TestTargetAndPackageTakeTurns(t *testing.T) {
	w := newWorkspace(t, nil)
	for range 2 {
		check(t, os.RemoveAll(w.path("x")))
		w.write("BUILD.star", "workspace()\n"+oneFile)
		w.quietly("build", "//:x")
		w.write("BUILD.star", "workspace()")
		w.write("x/BUILD.star", oneFile)
		w.quietly("build", "//x:x")
		if w.exists("forge-out/x/f") || !w.exists("forge-out/x/x/f") {
			t.Fatalf("got %v", describeFolder(t, w.path("forge-out/x")))
		}
	}
}

func TestHardLinksAreReplacedTogether(t *testing.T) {
	w := newWorkspace(t, map[string]string{"BUILD.star": `unpack(name = "x", src = "x.tar")`})
	for _, content := range []string{"1", "2"} {
		w.write("x.tar", string(at.Tar(at.File("a", content), at.HardLink("b", "a"))))
		w.quietly("build", "//:x", "--out-dir", "out")
		check(t, os.Remove(w.path("out/b")))
		w.quietly("build", "//:x", "--out-dir", "out")
		if w.read("out/b") != content || !os.SameFile(w.stat("out/a"), w.stat("out/b")) {
			t.Fatalf("got %v", describeFolder(t, w.path("out")))
		}
	}
}

func TestChangedFilesLookChanged(t *testing.T) {
	w := newWorkspace(t, map[string]string{"BUILD.star": oneFile + `
write_file(name = "same", content = "same")
write_file(name = "a", content = "a")
write_file(name = "b", content = "b")
symlinks(name = "link", links = {"link": "a" if int(option("v", "1")) % 2 else "b"})
merge(name = "every", srcs = [":x", ":same", ":a", ":b", ":link"])`})
	dates := map[string]time.Time{}
	for v := range 4 {
		if v == 3 {
			w.ok("clean")
			delete(dates, "forge-out/every/same")
		}
		before := time.Now()
		w.quietly("build", "//:every", "--out-dir", "out", "--define", fmt.Sprint("v=", v))
		for _, dir := range []string{"forge-out/every/", "out/"} {
			for _, name := range []string{dir + "f", dir + "link"} {
				// make needs a date after its last run; Python and rsync need another second.
				date := w.stat(name).ModTime()
				if date.Before(before) || date.Unix() <= dates[name].Unix() {
					t.Errorf("at %v, the date of %s went from %v to %v", before, name, dates[name], date)
				}
				dates[name] = date
			}
			date := w.stat(dir + "same").ModTime()
			if was, ok := dates[dir+"same"]; ok && !date.Equal(was) {
				t.Errorf("%ssame has not changed, but its date has", dir)
			}
			dates[dir+"same"] = date
		}
	}
}

// TestResultsOfTheFirstRelease lays out forge-out and an --out-dir as that release did.
func TestResultsOfTheFirstRelease(t *testing.T) {
	w := newWorkspace(t, map[string]string{"BUILD.star": oneFile, "forge-out/x/f": "1", "out/f": "1", "out/equal": "1"})
	const epoch = 315532800
	var stamps stamp.List
	for _, name := range []string{"forge-out/x", "forge-out/x/f", "out/f"} {
		check(t, os.Chtimes(w.path(name), time.Time{}, time.Unix(epoch, 0)))
		seen, err := stamp.Take(w.path(name), false)
		check(t, err)
		stamps = append(stamps, seen)
	}
	placed, err := tree.Of(tree.NewFile("f", digest.Of([]byte("1")), false), tree.NewFile("equal", digest.Of([]byte("1")), false))
	check(t, err)
	w.write("forge-out/.forge/placed-"+hexOf([]byte("placed "+w.path("out")+" //:x")), string(placed.Encode()))
	ledger := wire.NewWriter("forge-out 1")
	ledger.Text(w.root)
	ledger.Len(1)
	ledger.Text("forge-out/x")
	ledger.Digest(placed.Blob().Digest)
	ledger.Uint(epoch)
	ledger.Text("a boot")
	stamps[:2].Encode(ledger)
	w.write("forge-out/.forge/ledger", string(ledger.Finish()))

	w.quietly("build", "//:x", "--out-dir", "out", "--define", "name=g")
	if got := describeFolder(t, w.path("out")); !maps.Equal(got, map[string]string{".": "folder", "equal": "file of 1", "g": "file of 1"}) {
		t.Errorf("got %v", got)
	}
}

func TestCacheFolderOfAnotherProgram(t *testing.T) {
	files := map[string]string{"BUILD.star": oneFile}
	for _, name := range []string{"tmp/notes", "tmp/2024/notes", "state/db.json", "folders/a.md", "blobs/README", "blobs/ab/c", "steps/all/1"} {
		files["api/v1/"+name] = "mine"
	}
	w := newWorkspace(t, files)
	commands := [][]string{{"build", "//:x"}, {"cache", "verify"}, {"cache", "gc", "--max-size", "0"}}
	before := describeFolder(t, w.path("api"))
	for _, args := range commands {
		w.fails(1, []string{"forge did not make it", "--cache-dir"}, append(args, "--cache-dir", "api")...)
	}
	if after := describeFolder(t, w.path("api")); !maps.Equal(before, after) {
		t.Errorf("the folder now holds %v", after)
	}
	// The first release left its tag in any folder that it was given.
	w.write("api/v1/CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55\n# forge's cache. All of it can be fetched or built again.\n")
	for _, args := range commands {
		w.ok(append(args, "--cache-dir", "api")...)
	}
	for name, content := range files {
		w.wantKept(name, content)
	}
}

func TestOnlyChangedFilesAreWrittenAgain(t *testing.T) {
	w := newWorkspace(t, map[string]string{
		"BUILD.star": `filegroup(name = "g", srcs = ["d"])`, "d/same": "same", "d/edited": "built", "d/changes": "0",
	})
	w.build("//:g")
	first := w.stat("forge-out/g/d/same")
	for _, content := range []string{"1", "2"} {
		w.write("d/changes", content)
		w.quietly("build", "//:g")
		if w.read("forge-out/g/d/changes") != content || !os.SameFile(first, w.stat("forge-out/g/d/same")) {
			t.Fatalf("after the edit to %s, the result is stale or was copied whole", content)
		}
		if o := w.ok("build", "//:g"); !strings.Contains(o.stderr, "up to date") {
			t.Fatalf("the next build had something to do:\n%s", o.stderr)
		}
	}
	w.write("forge-out/g/d/edited", "mine!")
	w.write("d/changes", "3")
	w.build("//:g")
	w.wantKept("forge-out/.forge/kept-*/g/d/*", "mine!")
	if got := w.read("forge-out/g/d/edited"); got != "built" {
		t.Errorf("the new result has the user's edit, %q", got)
	}
}
