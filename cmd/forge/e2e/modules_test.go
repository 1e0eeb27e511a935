package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	at "forge/rules/format/archive/archivetest"
	"forge/rules/package/apt/apttest"
)

// library is a workspace whose labels are all from its own root.
func library(greeting string) map[string]string {
	return map[string]string{
		"BUILD.star":       `workspace(name = "library")` + "\n" + `write_file(name = "tool", content = "the library's")`,
		"text/BUILD.star":  `filegroup(name = "text", srcs = glob(["*.txt"]) + ["folder", "//:tool"])`,
		"text/hello.txt":   greeting,
		"text/folder/deep": "deep",
		"names.star":       `NAME = "tool"`,
		"defs.star": `load("//:names.star", "NAME")
def both(name, theirs):
    relocate(name = name + "_own", src = "//:tool", to = "own")
    relocate(name = name + "_computed", src = Label("//:" + NAME), to = "computed")
    merge(name = name, srcs = [":%s_own" % name, ":%s_computed" % name, theirs, "//text"], override = ["tool"])
def copy(name):
    genrule(name = name, srcs = ["//:tool"], outs = ["o"], cmd = "cp $(location //:tool) $@")`,
	}
}

const usesLibrary = `
load("@lib//:defs.star", "both", "copy")
write_file(name = "tool", out = "mine", content = "the user's")
both("x", "//:tool")
copy("copied")
write_file(name = "apart")
`

func archiveOf(prefix string, files map[string]string) []byte {
	var members []at.Member
	for _, name := range slices.Sorted(maps.Keys(files)) {
		members = append(members, at.File(prefix+name, files[name]))
	}
	return at.Compress(".gz", at.Tar(members...))
}

func (w *workspace) writeAll(dir string, files map[string]string) {
	for name, content := range files {
		w.write(filepath.Join(dir, name), content)
	}
}

func (w *workspace) wantLibrary(dir, greeting string) {
	w.t.Helper()
	w.hasFiles(filepath.Join(dir, "forge-out/x"), map[string]string{
		"own/tool": "the library's", "computed/tool": "the library's", "mine": "the user's", "hello.txt": greeting, "folder/deep": "deep",
	})
}

func TestADownloadedModule(t *testing.T) {
	t.Parallel()
	server := apttest.Serve(t, map[string][]byte{"lib.tgz": archiveOf("lib-1/", library("hello"))})
	w := newWorkspace(t, map[string]string{
		"BUILD.star": fmt.Sprintf("workspace()\nmodule(name = 'lib', urls = ['%s/lib.tgz'], strip_prefix = 'lib-1')", server.URL) + usesLibrary,
	})
	w.fails(2, []string{"module lib", "not pinned", "forge lock"}, "build", "//:x")
	w.fails(0, []string{"trusted what"}, "lock")
	server.Set(nil)
	settle()
	w.build("--offline", "//:x", "@lib//text", "@lib//:all")
	w.wantLibrary("", "hello")
	if got := w.read("forge-out/@lib/tool/tool"); got != "the library's" {
		t.Errorf("the module's own target gave %q", got)
	}
	for _, file := range filesHolding(w.cache()+"/v1/folders", "deep") {
		check(t, os.WriteFile(file, []byte("damaged"), 0o644))
	}
	w.build("--offline", "//:x", "@lib//text", "@lib//:all")
	w.wantLibrary("", "hello")

	if got := w.ok("query", "kind(source, deps(//:x)) + @lib//...").stdout; got != "@lib//:tool\n@lib//text:folder\n@lib//text:hello.txt\n@lib//text:text\n" {
		t.Errorf("the query gave\n%s", got)
	}
	if got := w.ok("__complete", "build", "@lib//t").stdout; !strings.HasPrefix(got, "@lib//text:\n") {
		t.Errorf("completion gave\n%s", got)
	}

	w.ok("bundle", "export", "//:x", "-o", "b.bundle")
	far := newWorkspace(t, map[string]string{"b.bundle": w.read("b.bundle")})
	far.ok("bundle", "import", "b.bundle", "--workspace", "src")
	far.build("-C", "src", "--offline", "//:x")
	far.wantLibrary("src", "hello")

	server.Set(map[string][]byte{"lib.tgz": archiveOf("lib-1/", library("hi"))})
	w.ok("lock", "--update", "lib")
	if got := w.ok("explain", "//:x").stdout; !strings.Contains(got, "@lib/text/hello.txt") {
		t.Errorf("explain said\n%s", got)
	}
	w.build("//:x")
	w.wantLibrary("", "hi")
}

func TestAVendoredModule(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, map[string]string{"BUILD.star": "workspace()\r\nmodule(name = 'lib', path = 'third party/lib')\r\n" + usesLibrary})
	w.writeAll("third party/lib", library("hello"))
	for _, greeting := range []string{"hello", "hi", "hey"} {
		w.write("third party/lib/text/hello.txt", greeting)
		settle()
		w.build("--no-sandbox", "//...")
		w.wantLibrary("", greeting)
	}
	if got := w.read("forge-out/copied/o"); got != "the library's" {
		t.Errorf("$(location) led to %q", got)
	}
	w.ok("bundle", "export", "//:x", "-o", "b.bundle")
	far := newWorkspace(t, map[string]string{"b.bundle": w.read("b.bundle")})
	far.ok("bundle", "import", "b.bundle", "--workspace", "src")
	far.build("-C", "src", "--offline", "//:x")
	far.wantLibrary("src", "hey")

	settle()
	w.build("//:x")
	w.write("secret", "s")
	check(t, os.Remove(w.path("third party/lib/text/hello.txt")))
	check(t, os.Symlink("../../../secret", w.path("third party/lib/text/hello.txt")))
	w.fails(2, []string{"module lib", "reads nothing outside itself"}, "build", "//:x")
}

func TestBadModulesFailByName(t *testing.T) {
	t.Parallel()
	one, two := archiveOf("", library("one")), archiveOf("top/", library("two"))
	server := apttest.Serve(t, map[string][]byte{"1.tgz": one, "2.tgz": two})
	first := fmt.Sprintf("module(name = 'lib', urls = ['%s/1.tgz'], sha256 = %q)\n", server.URL, hexOf(one))
	second := fmt.Sprintf("module(name = 'lib', urls = ['%s/2.tgz'], sha256 = %q", server.URL, hexOf(two))
	const a, b = "module(name = 'a', path = 'a')\n", "module(name = 'b', path = 'b')\n"
	for _, c := range []struct{ root, a, b, want string }{
		{root: first + "filegroup(name = 'x', srcs = ['@lob//:tool'])", want: "no module lob (did you mean lib?)"},
		{root: first + first, want: "lib is already declared at BUILD.star:2"},
		{root: first + a, a: second + ", strip_prefix = 'top')", want: "module lib: it is pinned to something else at BUILD.star:2"},
		{root: a + b, a: "module(name = 'b', path = '../b')", b: "module(name = 'a', path = '../a')", want: "cycle: a -> b -> a"},
		{root: a, a: "module(name = 'b', path = '../b')", want: "a module reads nothing outside itself"},
		{root: a + "filegroup(name = 'x', srcs = ['@a//:f'])", a: "http_file(name = 'f', urls = ['file:///etc/hostname'])", want: "cannot name a file://"},
		{root: second + ")", want: `is strip_prefix = "top" missing?`},
		{root: "module(name = 'a', path = 'gone')", want: "module a: there is no folder gone"},
		{root: "module(name = 'a', path = '..')", want: "outside the workspace"},
		{root: "P = 'a'\nmodule(name = 'a', path = P)", want: "must be literal"},
		{root: "def f():\n  " + a + "f()", want: "a statement of its own"},
	} {
		w := newWorkspace(t, map[string]string{"BUILD.star": "workspace()\n" + c.root, "a/BUILD.star": "workspace()\n" + c.a, "b/BUILD.star": "workspace()\n" + c.b})
		w.fails(2, []string{c.want}, "build", "//:all")
	}
	// Two modules may share a third, and a workspace may have a function of its own by that name.
	newWorkspace(t, map[string]string{"BUILD.star": "workspace()\n" + first + a, "a/BUILD.star": "workspace()\n" + first}).ok("build", "@lib//:tool")
	newWorkspace(t, map[string]string{"BUILD.star": "workspace()\ndef module(n):\n  write_file(name = n)\nmodule('f')"}).ok("build", "//:f")
}
