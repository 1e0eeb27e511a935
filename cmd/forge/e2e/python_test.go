package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"forge/rules/format/archive/archivetest"
	"forge/rules/format/elf/elftest"
	"forge/rules/format/pkgdb"
)

// A madeWheel is a wheel to make up. In its files' names, INFO and DATA stand for its two special folders.
type madeWheel struct {
	name, version, tag string
	requires           []string
	files              map[string]string
}

func (p madeWheel) fileName() string {
	if p.tag == "" {
		p.tag = "py3-none-any"
	}
	return p.name + "-" + p.version + "-" + p.tag + ".whl"
}

func (p madeWheel) bytes() []byte {
	stem := p.name + "-" + p.version
	files := map[string]string{
		"INFO/METADATA": "Metadata-Version: 2.1\nName: " + p.name + "\nVersion: " + p.version + "\n",
		"INFO/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: " + strings.TrimSuffix(strings.TrimPrefix(p.fileName(), stem+"-"), ".whl") + "\n",
	}
	for _, requirement := range p.requires {
		files["INFO/METADATA"] += "Requires-Dist: " + requirement + "\n"
	}
	for name, content := range p.files {
		files[name] = content
	}
	var members []archivetest.Member
	record := stem + ".dist-info/RECORD,,\n"
	for _, name := range slices.Sorted(maps.Keys(files)) {
		member := archivetest.File(strings.NewReplacer("INFO/", stem+".dist-info/", "DATA/", stem+".data/").Replace(name), files[name])
		members, record = append(members, member), record+member.Name+",,\n"
	}
	return archivetest.Zip(append(members, archivetest.File(stem+".dist-info/RECORD", record))...)
}

// inPylock puts the wheels of one project in the workspace, and returns its table of a pylock.toml.
func (w *workspace) inPylock(fields string, wheels ...madeWheel) string {
	table := fmt.Sprintf("[[packages]]\nname = %q\n%s\n", wheels[0].name, fields)
	for _, p := range wheels {
		w.write("wheels/"+p.fileName(), string(p.bytes()))
		table += fmt.Sprintf("[[packages.wheels]]\npath = %q\nhashes = {sha256 = %q}\n", "wheels/"+p.fileName(), hexOf(p.bytes()))
	}
	return table
}

// newPythonWorkspace has a folder root that looks like Debian with Python 3.12.
func newPythonWorkspace(t *testing.T, attrs string) *workspace {
	t.Parallel()
	w := newWorkspace(t, nil)
	check(t, elftest.Root{
		"usr/bin/python3.12": madePython("3.12.4"), "usr/bin/python3": "-> python3.12", "usr/lib/python3.12/os.py": "",
		"usr/lib/python3/dist-packages/README": "",
		"usr/lib/x86_64-linux-gnu/libc.so.6":   elftest.Object{Soname: "libc.so.6", Rodata: "stable release version 2.36.\n"}.String(),
	}.Write(w.path("root")))
	w.declarePython(attrs)
	return w
}

func (w *workspace) declarePython(attrs string) {
	w.write("BUILD.star", `python_env(name = "env", root = "root", bytecode = False, `+attrs+")\n")
}

const venvLibrary = "forge-out/env/opt/venv/lib/python3.12/site-packages"

func demoWheel() madeWheel {
	return madeWheel{name: "demo", version: "1.0", files: map[string]string{
		"demo/__init__.py": "def main(): print('demo')\n", "demo/template.py": "{% not python %}",
		"INFO/entry_points.txt": "[console_scripts]\nDemo = demo:main [extra]\n[other]\nx = y\n",
		"DATA/scripts/old":      "#!python -u\r\nprint(1)\n", "DATA/headers/demo.h": "h", "DATA/data/share/demo": "d", "DATA/platlib/plat.py": "",
	}}
}

func TestPythonEnvInstallsAsUvDoes(t *testing.T) {
	w := newPythonWorkspace(t, `wheels = ["dist"]`)
	demo := demoWheel()
	demo.requires = []string{"numpy>=2", `colorama; os_name == "nt"`, `pytest; extra == "test"`}
	w.write("dist/"+demo.fileName(), string(demo.bytes()))
	if o := w.ok("build", "//:env"); strings.Count(o.stderr, "warning") != 1 || !strings.Contains(o.stderr, "demo needs numpy>=2, which is not installed") {
		t.Error(o.stderr)
	}
	w.hasFiles("forge-out/env/opt/venv", map[string]string{
		"bin/old": "#!/opt/venv/bin/python\nprint(1)\n", "include/site/python3.12/demo/demo.h": "h", "share/demo": "d",
		"pyvenv.cfg": "home = /usr/bin\nimplementation = CPython\nversion_info = 3.12.4\ninclude-system-site-packages = false\n",
	})
	rows, err := pkgdb.ParseRecord([]byte(w.read(venvLibrary + "/demo-1.0.dist-info/RECORD")))
	check(t, err)
	for _, row := range rows {
		if row.Hash.Hex != hexOf([]byte(w.read(venvLibrary+"/"+row.Path))) && !strings.HasSuffix(row.Path, "/RECORD") {
			t.Errorf("RECORD is wrong about %s", row.Path)
		}
	}
	if len(rows) != 12 || rows[0].Path != "../../../bin/Demo" {
		t.Errorf("RECORD has %v", rows)
	}

	w.declarePython(`wheels = ["dist"], prefix = "/usr/local"`)
	w.build("//:env")
	w.hasFiles("forge-out/env/usr/local", map[string]string{"bin/old": "#!/usr/bin/python3\nprint(1)\n", "lib/python3.12/dist-packages/plat.py": ""})
}

func TestPylockIsReadForTheRootsPython(t *testing.T) {
	w := newPythonWorkspace(t, `lock = "pylock.toml"`)
	var builds []madeWheel
	for _, tag := range []string{"py3-none-any", "cp312-cp312-manylinux_2_39_x86_64", "cp312-cp312-manylinux2014_x86_64", "cp39-abi3-manylinux_2_28_x86_64", "cp312-cp312-win_amd64"} {
		builds = append(builds, madeWheel{name: "fast", version: "1", tag: tag, files: map[string]string{"tag": tag}})
	}
	nccl := func(version, marker string) string {
		return w.inPylock(marker, madeWheel{name: "nccl", version: version, files: map[string]string{"nccl": version}})
	}
	rest := "lock-version = '1.0'\nrequires-python = '>=3.12.2'\n" + w.inPylock("", builds...) +
		"[[packages]]\nname = 'pywin32'\nmarker = \"sys_platform == 'win32'\"\n" + nccl("1", `marker = "python_full_version < '3.12'"`)
	w.write("pylock.toml", rest+nccl("2", `marker = "python_full_version >= '3.12'"`))
	w.build("//:env")
	w.hasFiles(venvLibrary, map[string]string{"tag": "cp312-cp312-manylinux2014_x86_64", "nccl": "2"})

	w.write("pylock.toml", rest+nccl("3", `marker = "python_full_version >= '3.12'"`))
	w.write("root/etc/unrelated", "")
	if ran := w.stepsOfEnv(); ran != "download nccl, find Python, finish, install nccl, unpack nccl" {
		t.Errorf("a new NCCL and a change to the root ran %q", ran)
	}

	own := madeWheel{name: "nccl", version: "4", files: map[string]string{"nccl": "own"}}
	w.write(own.fileName(), string(own.bytes()))
	w.declarePython(`lock = "pylock.toml", wheels = ["` + own.fileName() + `"]`)
	w.build("//:env")
	w.hasFiles(venvLibrary, map[string]string{"nccl": "own"})
	if w.exists(venvLibrary + "/nccl-3.dist-info") {
		t.Error("the locked version is there too")
	}
}

func TestPythonEnvNamesWhatIsWrong(t *testing.T) {
	w := newPythonWorkspace(t, `lock = "pylock.toml"`)
	clash := func(name string) string {
		return w.inPylock("", madeWheel{name: name, version: "1", files: map[string]string{"cv2.py": name}})
	}
	for text, want := range map[string][]string{
		"requires-python = '==3.11.*'":                                                      {"for Python ==3.11.*, and the root has 3.12.4", "write it again"},
		`environments = ["sys_platform == 'win32'"]`:                                        {"it is for sys_platform == 'win32'"},
		"[[packages]]\nname = 'old'\nversion = '1'\nsdist = {path = 'old-1.tar.gz'}":        {"old 1 comes only as a source distribution", "genrule"},
		w.inPylock("", madeWheel{name: "a", version: "1", tag: "cp311-cp311-linux_x86_64"}): {"a has no wheel for the root's Python 3.12.4 (cp312) on x86_64 with glibc 2.36"},
		clash("b") + clash("c"):                                                             {"b and c have different files at /opt/venv/lib/python3.12/site-packages/cv2.py", "prefer"},
	} {
		w.write("pylock.toml", "lock-version = '1.0'\n"+text)
		w.fails(1, want, "build", "//:env")
	}

	w.write("requirements.txt", "")
	w.declarePython(`requirements = "requirements.txt"`)
	w.fails(2, []string{"requirements.txt lists no requirement"}, "lock")
	w.declarePython(`packages = ["numpy"]`)
	w.fails(1, []string{"takes uv, which is not on PATH", "pylock.toml"}, "lock")
	w.write("forge.lock", "forge-lock 1\npython //:env\n  request numpy\n  for cp311 x86_64\n")
	w.fails(1, []string{"forge.lock is for cp311 x86_64, and the root has Python 3.12.4", "forge lock //:env"}, "build", "//:env")
	w.fails(1, []string{"forge.lock is for cp311"}, "lock", "--check")
	w.write("BUILD.star", `python_env(name = "env", root = "wheels", wheels = ["wheels"])`)
	w.fails(1, []string{"has no python3 on its PATH"}, "build", "//:env")
}
