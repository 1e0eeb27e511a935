package e2e

import (
	"os"
	"strings"
	"testing"
)

func TestABundleHoldsEveryInput(t *testing.T) {
	t.Parallel()
	w, origin := threeRules(t)
	w.write("BUILD.star", "workspace(name = \"w\", package_paths = [\"parts\"])\n"+w.read("BUILD.star"))
	for name, content := range map[string]string{
		".forgerc":             "--define=greeting=hello",
		"parts/lib/BUILD.star": "",
		"parts/lib/defs.star":  `NAME = "note"`,
		"app/VERSIONS":         "V=1",
		"app/overlay/etc/motd": "welcome",
		"app/a.txt":            "a",
		"app/unrelated.key":    "not an input",
		"app/BUILD.star": `load("//lib:defs.star", "NAME")
write_file(name = NAME, content = read_env("VERSIONS")["V"] + option("greeting", ""))
merge(name = "all_of_it", srcs = ["//:nccl", ":note", "overlay", "overlay/link"] + glob(["*.txt"]), override = ["link"])`,
	} {
		w.write(name, content)
	}
	check(t, os.Symlink("etc/motd", w.path("app/overlay/link")))
	const target = "//app:all_of_it"
	w.fails(0, []string{"wrote b.bundle", "sha256:"}, "bundle", "export", target, "-o", "b.bundle")
	if w.exists("forge-out") {
		t.Error("the export built something")
	}
	want := w.build(target).Targets[target]
	file := w.read("b.bundle")
	if w.ok("bundle", "export", target, "-o", "b.bundle"); w.read("b.bundle") != file || strings.Contains(file, "not an input") {
		t.Error("the bundle changed, or holds a file that is no input")
	}
	origin.Set(nil)

	far := newWorkspace(t, map[string]string{"b.bundle": file})
	far.ok("bundle", "import", "b.bundle", "--workspace", "src")
	if got := far.build("-C", "src", "--offline", target).Targets[target]; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
	far.fails(2, []string{"new or empty"}, "bundle", "import", "b.bundle", "--workspace", "src")
}

func TestADamagedBundleIsRefusedByName(t *testing.T) {
	t.Parallel()
	w, _ := threeRules(t)
	w.ok("bundle", "export", "//:nccl", "-o", "good")
	far := w.clone()
	far.write("usb.bundle", strings.Replace(w.read("good"), "debian-binary", "debian-binarY", 1))
	far.fails(1, []string{"usb.bundle", "damaged", nvidiaDeb}, "bundle", "import", "usb.bundle")
	far.fails(0, []string{"checked good"}, "bundle", "import", "-n", "good")
	far.fails(1, []string{"--offline"}, "build", "--offline", "//:nccl")
	far.fails(1, []string{"not a forge bundle"}, "bundle", "import", "BUILD.star")
	w.fails(1, []string{"other than a bundle"}, "bundle", "export", "//:nccl", "-o", "BUILD.star")
	w.fails(2, []string{"export or import"}, "bundle", "//:nccl")
}

func TestFetchDownloadsAndMends(t *testing.T) {
	t.Parallel()
	w, origin := threeRules(t)
	w.fails(0, []string{"would download for //:deb"}, "fetch", "-n", "//:nccl")
	w.fails(0, []string{"1 file"}, "fetch", "//:nccl")
	for _, path := range filesHolding(w.cache(), string(ncclPackage())) {
		check(t, os.Remove(path))
	}
	w.ok("fetch", "//:nccl")
	origin.Set(nil)
	w.build("--offline", "//:nccl")
}

func TestABundleHoldsWhatGlobsMatched(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, map[string]string{
		"BUILD.star":   `write_file(name = "names", content = " ".join(glob(["plugins/*"], exclude_directories = 0)))`,
		"plugins/a.py": "",
	})
	check(t, os.Mkdir(w.path("plugins/empty"), 0o755))
	w.ok("bundle", "export", "//:names", "-o", "b.bundle")
	far := newWorkspace(t, map[string]string{"b.bundle": w.read("b.bundle")})
	far.ok("bundle", "import", "b.bundle", "--workspace", "src")
	far.ok("-C", "src", "build", "//:names")
	if got := far.read("src/forge-out/names/names"); got != "plugins/a.py plugins/empty" {
		t.Errorf("the glob gave %q", got)
	}
}

func TestABundlePassesOnNoPassword(t *testing.T) {
	t.Parallel()
	export := []string{"bundle", "export", "--offline", "//:a", "-o", "b.bundle"}
	const target = "write_file(name = 'a', content = 'https://host.invalid/?page=1 ssh://git@host.invalid')\n"
	w := newWorkspace(t, map[string]string{"BUILD.star": target, ".forgerc": "--remote-cache 'http://u:HUNTER2@127.0.0.1:1/x' --jobs=3"})
	w.ok(export...)
	if got := w.read("b.bundle"); strings.Contains(got, "HUNTER2") || !strings.Contains(got, "'http://127.0.0.1:1/x' --jobs=3") {
		t.Errorf("the bundle is %q", got)
	}
	w.write("VERSIONS", "PASSWORD=HUNTER2")
	for declaration, holder := range map[string]string{
		"# https://u:HUNTER2@host.invalid/":                                                                 "BUILD.star",
		"write_file(name = 'b', content = 'https://host.invalid/f?Access_Token=' + 'HUNTER2')":              "BUILD.star",
		"write_file(name = 'b', content = 'https://u:%s@host.invalid/' % read_env('VERSIONS')['PASSWORD'])": "VERSIONS",
	} {
		w.write("BUILD.star", target+declaration)
		w.fails(1, []string{holder + " holds the password", "netrc"}, export...)
	}
}
