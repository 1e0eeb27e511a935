package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	at "forge/rules/format/archive/archivetest"
	"forge/rules/package/apt/apttest"
)

// faulty is a workspace to harm, with a few states of its sources and the result of a clean build for each.
type faulty struct {
	*workspace
	scenario
	rand  *rand.Rand
	state int
	clean []string
}

// A scenario is a build of //:result from the files in src.
type scenario struct {
	name    string
	declare func(*testing.T, *workspace)
	// parts are the folders of the cache that the build fills, beside those that every build does.
	parts []string
	// divisor says how many times fewer rounds it gets, since each takes longer.
	divisor int
}

func (s scenario) rounds(quick, full int) int { return max(1, rounds(quick, full)/s.divisor) }

// inEachScenario runs harm on a fresh workspace of each scenario.
func inEachScenario(t *testing.T, harm func(*testing.T, *faulty)) {
	needSandbox(t)
	t.Parallel()
	for _, s := range []scenario{
		{name: "commands", declare: declareCommands, divisor: 1},
		{name: "image", declare: declareImage, parts: []string{"packs", "derived", "folders"}, divisor: 4},
	} {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			harm(t, newFaulty(t, s))
		})
	}
}

func newFaulty(t *testing.T, s scenario) *faulty {
	f := &faulty{workspace: newWorkspace(t, nil), scenario: s, rand: rand.New(rand.NewPCG(1, 2))}
	s.declare(t, f.workspace)
	const path = "PATH=/usr/bin" // for newuidmap
	f.env = append(f.env, path)
	for state := range 3 {
		f.setState(state)
		clean := f.cleanCopy()
		clean.env = append(clean.env, path)
		if o := clean.run("build", "//:result"); strings.Contains(o.stderr, "subordinate ids") {
			t.Skip("this user has no subordinate ids")
		} else if o.code != 0 {
			t.Fatal(o.stderr)
		}
		f.clean = append(f.clean, clean.snapshot())
		for _, part := range s.parts {
			if len(regularFiles(clean.cache()+"/v1/"+part)) == 0 {
				t.Fatalf("the build leaves the cache's %s empty", part)
			}
		}
	}
	return f
}

func declareCommands(t *testing.T, w *workspace) {
	var members []at.Member
	for i := range 30 { // enough for a manifest of its own
		members = append(members, at.File(fmt.Sprint("usr/share/", i), strings.Repeat(fmt.Sprint(i), 1+i*i*300)))
	}
	archive, module := at.Tar(members...), archiveOf("", library("hello"))
	modules := apttest.Serve(t, map[string][]byte{"lib.tgz": module})
	server := serveFunc(t, func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(archive))
	})
	w.write("BUILD.star", fmt.Sprintf(`
workspace()
module(name = "lib", urls = [%q], sha256 = %q)
http_file(name = "download", urls = [%q], sha256 = %q)
unpack(name = "files", src = ":download")
filegroup(name = "sources", srcs = glob(["src/*"]))
[genrule(name = "sum%%d" %% i, srcs = [":files", "src/%%d" %% i], outs = ["sum%%d" %% i], cmd = "find $(SRCS) -type f | sort | xargs cat | cksum >$@") for i in range(3)]
genrule(name = "large", srcs = [":sum0"], outs = ["large"], cmd = "{ cat $<; seq 200000; } >$@")
merge(name = "result", srcs = [":files", ":sources", ":large", ":sum1", ":sum2", "@lib//text"])
`, modules.URL+"/lib.tgz", hexOf(module), server.URL+"/files.tar", hexOf(archive)))
}

func declareImage(t *testing.T, w *workspace) {
	many := map[string]string{"bin/.data-post-link.sh": "echo $PKG_NAME >$PREFIX/linked"}
	for i := range 80 { // enough for a pack
		many[fmt.Sprint("share/", i)] = noise(byte(i), 20*i)
	}
	packages := []madeConda{condaPython(), {name: "data", version: "1", files: many}, {name: "nccl", version: "1", files: map[string]string{
		"lib/a.pc": "prefix=" + condaPlaceholder, "lib/a.so": "\x00" + condaPlaceholder + "/lib\x00" + noise(0, 100_000),
	}}}
	wheel, server := demoWheel(), apttest.Serve(t, nil)
	served, list := map[string][]byte{wheel.fileName(): wheel.bytes()}, "@EXPLICIT\n"
	for _, p := range packages {
		served[p.fileName()] = p.bytes()
		list += server.URL + "/" + p.fileName() + "#" + hexOf(p.bytes()) + "\n"
	}
	server.Set(served)
	w.write("env.txt", list)
	w.write("pylock.toml", fmt.Sprintf("lock-version = '1.0'\n[[packages]]\nname = 'demo'\nwheels = [{url = %q, hashes = {sha256 = %q}}]",
		server.URL+"/"+wheel.fileName(), hexOf(wheel.bytes())))

	lower, shell := []at.Member{at.File("deleted", "")}, machinesPrograms(t, "/bin/sh")
	for _, name := range slices.Sorted(maps.Keys(shell)) {
		file := at.File(name[1:], shell[name])
		file.Mode = 0o755
		lower = append(lower, file)
	}
	r := newRegistry(t)
	base := r.publishBase(t, at.Tar(lower...), at.Tar(at.File(".wh.deleted", ""), at.File("etc/base", "base\n")))
	w.write("BUILD.star", fmt.Sprintf(`
conda_env(name = "env", lock = "env.txt", bytecode = False)
python_env(name = "venv", root = ":env", lock = "pylock.toml", bytecode = False)
oci_pull(name = "base", image = "%s/base@%s")
rootfs(name = "root", base = ":base", overlays = {":env": "/", ":venv": "/", "src": "/srv"},
    cmd = "for f in /etc/base /opt/env/linked /opt/env/lib/a.pc /opt/venv/pyvenv.cfg /srv/*; do read -r line <$f || :; echo $line; done >/seen")
oci_image(name = "image", root = ":root")
squashfs(name = "squashfs", src = ":root")
relocate(name = "environments", src = ":root", include = ["opt/venv/**", "opt/env/lib/**", "seen"], to = "usr")
merge(name = "result", srcs = [":image", ":squashfs", ":environments"])
`, r.host, base))
}

func (f *faulty) setState(state int) {
	f.state = state
	for i := range 3 {
		f.write(fmt.Sprint("src/", i), fmt.Sprint(i, min(i+1, state)))
	}
}

// edit puts the sources in another state.
func (f *faulty) edit() { f.setState((f.state + 1 + f.rand.IntN(len(f.clean)-1)) % len(f.clean)) }

// recovers checks that the next build equals a clean one.
func (f *faulty) recovers(after string) {
	f.t.Helper()
	if o := f.run("build", "//:result"); o.code != 0 {
		f.t.Fatalf("after %s: exit code %d\n%s", after, o.code, o.stderr)
	}
	if got := f.snapshot(); got != f.clean[f.state] {
		f.t.Fatalf("after %s, got\n%s\nwant\n%s", after, got, f.clean[f.state])
	}
}

// leavesNothing checks that a build which has work to do clears away all that dead ones left.
func (f *faulty) leavesNothing() {
	f.t.Helper()
	f.edit()
	f.recovers("the last fault")
	for _, pattern := range []string{f.cache() + "/v1/tmp/*", f.path("forge-out/.forge/tmp"), f.path("forge-out/.forge/kept-*")} {
		if left, _ := filepath.Glob(pattern); len(left) > 0 {
			f.t.Errorf("left behind: %q", left)
		}
	}
	mounts, _ := filepath.Glob("/proc/[0-9]*/mountinfo")
	for _, name := range mounts {
		if data, _ := os.ReadFile(name); bytes.Contains(data, []byte(f.cache()+"/v1/")) {
			f.t.Errorf("the sandbox of %s is still running", filepath.Dir(name))
		}
	}
}
