package e2e

import (
	"crypto/md5"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"forge/rules/format/archive/archivetest"
	"forge/rules/format/elf/elftest"
	"forge/rules/format/pkgdb"
)

const condaPlaceholder = "/build/placeholder_placeholder_placeholder"

// A madeConda is a package to make up. A file that holds condaPlaceholder is listed as such, and one that starts with
// "-> " is a link.
type madeConda struct {
	name, version string
	index         string // further fields of info/index.json, each followed by a comma
	files         map[string]string
}

func (p madeConda) fileName() string { return p.name + "-" + p.version + "-0.conda" }

func (p madeConda) indexJSON() string {
	return fmt.Sprintf(`{"subdir": "linux-64", "depends": [], %s "name": %q, "version": %q, "build": "0", "build_number": 0}`, p.index, p.name, p.version)
}

func (p madeConda) bytes() []byte {
	var members []archivetest.Member
	listed := pkgdb.CondaPaths{Version: 1, Paths: []pkgdb.CondaPath{}}
	for _, name := range slices.Sorted(maps.Keys(p.files)) {
		content := p.files[name]
		member, described := archivetest.File(name, content), pkgdb.CondaPath{Path: name, PathType: pkgdb.CondaFile}
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			member, described.PathType = archivetest.Symlink(name, target), pkgdb.CondaLink
		}
		if strings.HasPrefix(name, "bin/") {
			member.Mode = 0o755
		}
		if strings.Contains(content, condaPlaceholder) {
			described.PrefixPlaceholder, described.FileMode = condaPlaceholder, "text"
			if strings.Contains(content, "\x00") {
				described.FileMode = "binary"
			}
		}
		members = append(members, member)
		if !strings.HasPrefix(name, "info/") {
			listed.Paths = append(listed.Paths, described)
		}
	}
	paths, _ := json.Marshal(listed)
	return archivetest.Conda(p.indexJSON(), append(members, archivetest.File("info/paths.json", paths))...)
}

// madePython is a program that only looks like that version of Python.
func madePython(version string) string {
	return elftest.Object{Interpreter: elftest.Interpreter, Needed: []string{"libc.so.6"}, Rodata: version + "\x00"}.String()
}

func condaPython() madeConda {
	return madeConda{name: "python", version: "3.12.1", files: map[string]string{
		"bin/python3.12": madePython("3.12.1"), "bin/python": "-> python3.12", "bin/python3": "-> python3.12", "lib/python3.12/os.py": "",
	}}
}

// listConda puts packages in a channel in the workspace, and writes their explicit list to env.txt.
func (w *workspace) listConda(packages ...madeConda) {
	list := "# platform: linux-64\n@EXPLICIT\n"
	for _, p := range packages {
		name := "channel/linux-64/" + p.fileName()
		w.write(name, string(p.bytes()))
		list += "file://" + w.path(name) + "#" + hexOf(p.bytes()) + "\n"
	}
	w.write("env.txt", list)
}

func newCondaWorkspace(t *testing.T, attrs string, packages ...madeConda) *workspace {
	t.Parallel()
	w := newWorkspace(t, nil)
	w.declareConda(attrs)
	w.listConda(packages...)
	return w
}

func (w *workspace) declareConda(attrs string) {
	w.write("BUILD.star", `conda_env(name = "env", lock = "env.txt", bytecode = False, `+attrs+")\n")
}

// stepsOfEnv builds //:env, and lists the steps that ran.
func (w *workspace) stepsOfEnv() string {
	var names []string
	for _, match := range regexp.MustCompile(`\] //:env ([^:]+):`).FindAllStringSubmatch(w.ok("build", "//:env").stderr, -1) {
		names = append(names, match[1])
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}

func TestCondaEnvInstallsAsCondaDoes(t *testing.T) {
	tool := madeConda{name: "tool", version: "1", index: `"noarch": "python",`, files: map[string]string{
		"site-packages/tool.py": "x = 1", "python-scripts/old": "#!" + condaPlaceholder + "/bin/python\n",
		"site-packages/__pycache__/tool.cpython-312.pyc": "stale",
		"info/link.json": `{"noarch": {"entry_points": ["tool = tool:Main.run"]}}`,
	}}
	nccl := madeConda{name: "nccl", version: "1", files: map[string]string{
		"lib/a.pc": "prefix=" + condaPlaceholder + "\n", "lib/a.so": "\x00" + condaPlaceholder + "/lib\x00end",
	}}
	w := newCondaWorkspace(t, "", condaPython(), tool, nccl)
	w.build("//:env")
	const env = "forge-out/env/opt/env"
	w.hasFiles(env, map[string]string{
		"lib/python3.12/site-packages/tool.py": "x = 1", "bin/old": "#!/opt/env/bin/python\n", "lib/a.pc": "prefix=/opt/env\n",
		"lib/a.so": "\x00/opt/env/lib" + strings.Repeat("\x00", len(condaPlaceholder)-len("/opt/env")) + "\x00end",
	})
	if script := w.read(env + "/bin/tool"); !strings.HasPrefix(script, "#!/opt/env/bin/python3.12\n") || !strings.Contains(script, "import Main\n") {
		t.Errorf("the entry point is:\n%s", script)
	}
	var record pkgdb.CondaRecord
	check(t, json.Unmarshal([]byte(w.read(env+"/conda-meta/tool-1-0.json")), &record))
	if got := strings.Join(record.Files, " "); got != "bin/old bin/tool lib/python3.12/site-packages/tool.py" || record.SHA256 != hexOf(tool.bytes()) {
		t.Errorf("the record has %s and %s", got, record.SHA256)
	}

	nccl.version = "2"
	w.listConda(condaPython(), tool, nccl)
	if ran := w.stepsOfEnv(); ran != "download nccl, finish, install nccl, unpack nccl" {
		t.Errorf("a new NCCL ran %q", ran)
	}
}

func TestCondaEnvNamesWhatIsWrong(t *testing.T) {
	a := madeConda{name: "a", version: "1", files: map[string]string{"share/x": "a", "share/same": "", "lib/a.so": "\x00" + condaPlaceholder}}
	b := madeConda{name: "b", version: "1", files: map[string]string{"share/x": "b", "share/same": ""}}
	w := newCondaWorkspace(t, "", a, b)
	w.fails(1, []string{"a and b have different files at /opt/env/share/x", `prefer = ["b"]`}, "build", "//:env")
	w.declareConda(`prefer = ["a"]`)
	w.build("//:env")
	w.hasFiles("forge-out/env/opt/env", map[string]string{"share/x": "a"})

	w.declareConda(`prefix = "` + condaPlaceholder + `/longer"`)
	w.fails(1, []string{"lib/a.so", "choose a shorter prefix"}, "build", "//:env")
	w.declareConda(`arch = "arm64"`)
	w.fails(2, []string{"env.txt:1", "for linux-64, but the environment is for linux-aarch64"}, "build", "//:env")
	w.declareConda("")
	for want, packages := range map[string][]madeConda{
		"c is for osx-64":             {{name: "c", version: "1", index: `"subdir": "osx-64",`}},
		"add the package python":      {{name: "d", version: "1", index: `"noarch": "python",`}},
		"e is built for Python 3.11,": {condaPython(), {name: "e", version: "1", index: `"depends": ["python_abi 3.11.* *_cp311"],`}},
		`skip_scripts = ["f"]`:        {{name: "f", version: "1", files: map[string]string{"bin/.f-pre-link.sh": "true"}}},
	} {
		w.listConda(packages...)
		w.fails(1, []string{want}, "build", "//:env")
	}

	w.write("BUILD.star", `conda_env(name = "env", packages = ["zlib"])`)
	w.fails(1, []string{"micromamba, mamba, conda or pixi, and none is on PATH", "explicit list"}, "lock")
}

func TestCondaListTakesEachChecksumAndKeepsSecretsOut(t *testing.T) {
	t.Parallel()
	p := madeConda{name: "a", version: "1", files: map[string]string{"x": "a"}}
	server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "hunter2" || !strings.HasPrefix(r.URL.Path, "/t/tk-secret/own/") {
			rw.WriteHeader(http.StatusForbidden)
		}
		_, _ = rw.Write(p.bytes())
	}))
	defer server.Close()
	address := strings.Replace(server.URL, "://", "://me:hunter2@", 1) + "/t/tk-secret/own/linux-64/" + p.fileName()
	digests := map[string]bool{}
	for _, sum := range []string{"#" + hexOf(p.bytes()), "#sha256:" + hexOf(p.bytes()), fmt.Sprintf("#%X", md5.Sum(p.bytes())), ""} {
		w := newWorkspace(t, map[string]string{"env.txt": "\ufeff@EXPLICIT\r\n " + address + sum + " \r\n", "forge.lock": ""})
		w.declareConda("")
		w.ok("lock")
		digests[w.build("//:env").Targets["//:env"].Digest] = true
		record := w.read("forge-out/env/opt/env/conda-meta/a-1-0.json")
		if all := record + w.read("forge.lock"); strings.Contains(all, "hunter2") || strings.Contains(all, "tk-secret") || !strings.Contains(record, server.URL+"/own/linux-64/") {
			t.Errorf("with %q:\n%s", sum, all)
		}
	}
	if len(digests) != 1 {
		t.Errorf("the kind of checksum changed the result: %v", digests)
	}
	w := newWorkspace(t, map[string]string{"env.txt": "@EXPLICIT\n" + address + "#" + strings.Repeat("0", 32)})
	w.declareConda("")
	if o := w.fails(1, []string{"its MD5 is"}, "build", "//:env"); strings.Contains(o.stderr, "secret") {
		t.Error(o.stderr)
	}
}

func TestCondaLinkScriptsRunInOrderAndOffline(t *testing.T) {
	needSandbox(t)
	z := madeConda{name: "z", version: "7", files: map[string]string{
		"share/gone": "", "share/list": "start\n",
		"bin/.z-post-link.sh": `echo "$PKG_NAME $PKG_VERSION $PREFIX" >>$PREFIX/share/list; rm $PREFIX/share/gone; echo hello >$PREFIX/.messages.txt`,
	}}
	a := madeConda{name: "a", version: "1", index: `"depends": ["z >=7"],`, files: map[string]string{
		"bin/.a-post-link.sh": `echo a >>$PREFIX/share/list; mkdir $PREFIX/new; echo made >$PREFIX/new/file`,
	}}
	w := newCondaWorkspace(t, "", a, z)
	w.build("//:env")
	w.hasFiles("forge-out/env/opt/env", map[string]string{"share/list": "start\nz 7 /opt/env\na\n", "new/file": "made\n"})
	for _, name := range []string{"share/gone", ".messages.txt"} {
		if w.exists("forge-out/env/opt/env/" + name) {
			t.Errorf("%s is still there", name)
		}
	}

	a.files["bin/.a-post-link.sh"] = "echo cannot download the data; exit 3"
	w.listConda(a, z)
	w.fails(1, []string{"the post-link script of a failed", "cannot download the data", `skip_scripts = ["a"]`}, "build", "//:env")
	w.declareConda(`skip_scripts = ["a"]`)
	w.build("//:env")
}

func TestCondaEnvIsAToolchain(t *testing.T) {
	needSandbox(t)
	w := newCondaWorkspace(t, "", madeConda{name: "cc", version: "1", files: map[string]string{
		"bin/cc":                     "#!/bin/sh\ncat " + condaPlaceholder + "/include/h; echo $CFLAGS",
		"include/h":                  "header\n",
		"etc/conda/activate.d/cc.sh": `export CFLAGS="$CFLAGS-I$CONDA_PREFIX/include"`,
	}})
	w.write("BUILD.star", w.read("BUILD.star")+`genrule(name = "o", outs = ["o"], cmd = "cc >$@", toolchain = ":env")`)
	w.build("//:o")
	w.hasFiles("forge-out/o", map[string]string{"o": "header\n-I/opt/env/include\n"})
}
