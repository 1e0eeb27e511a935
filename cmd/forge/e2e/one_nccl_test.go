package e2e

import (
	"crypto/md5"
	stdelf "debug/elf"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"forge/engine/digest"
	"forge/rules/format/elf/elftest"
	"forge/rules/format/elf/sysroot"
	"forge/rules/format/pkgdb"
)

const (
	systemLibs = "/usr/lib/x86_64-linux-gnu/"
	envSite    = "/opt/env/lib/python3.12/site-packages/"
)

// installedWheel returns the files of a wheel in envSite, with a true RECORD.
func installedWheel(project, version, requires string, files map[string]string) elftest.Root {
	info := project + "-" + version + ".dist-info/"
	files[info+"METADATA"] = "Metadata-Version: 2.1\nName: " + project + "\nVersion: " + version + "\n" + requires + "\nVersion: prose\n"
	root, record := elftest.Root{}, []pkgdb.File{{Path: info + "RECORD", Size: pkgdb.UnknownSize}}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		root[envSite+name], record = files[name], append(record, pkgdb.FileOf(name, digest.Of([]byte(files[name]))))
	}
	root[envSite+info+"RECORD"] = string(pkgdb.FormatRecord(record))
	return root
}

// staleNCCLs returns a root with an old NCCL of Debian's, of conda's, of a wheel's and a vendored one, and their records.
func staleNCCLs() elftest.Root {
	old := func(version string) string { return elftest.NCCL(version + "+cuda11.8").String() }
	vendored := elftest.NCCL("2.11.4+cuda11.8")
	vendored.Soname = "libnccl-3f2a.so.2"
	stanza := "Package: %s\nStatus: install ok installed\nMaintainer: m\nArchitecture: amd64\nVersion: 2.14.3-1+cuda11.8\n%sDescription: d\n\n"
	root := elftest.Root{
		"/var/lib/dpkg/status":                   fmt.Sprintf(stanza+stanza, "libnccl-dev", "Depends: libnccl2 (= 2.14.3-1+cuda11.8)\n", "libnccl2", ""),
		"/var/lib/dpkg/info/format":              "1\n",
		"/var/lib/dpkg/info/libnccl2.list":       "/.\n" + systemLibs + "libnccl.so.2.14.3\n" + systemLibs + "libnccl.so.2\n",
		"/var/lib/dpkg/info/libnccl2.md5sums":    fmt.Sprintf("%x  %slibnccl.so.2.14.3\n", md5.Sum([]byte(old("2.14.3"))), systemLibs[1:]),
		"/var/lib/dpkg/info/libnccl-dev.list":    "/.\n/usr/include/nccl.h\n" + systemLibs + "libnccl.so\n" + systemLibs + "libnccl_static.a\n",
		"/var/lib/dpkg/info/libnccl-dev.md5sums": fmt.Sprintf("%x  usr/include/nccl.h\n%[1]x  %slibnccl_static.a\n", md5.Sum([]byte("old")), systemLibs[1:]),
		systemLibs + "libnccl.so.2.14.3":         old("2.14.3"),
		systemLibs + "libnccl.so.2":              "-> libnccl.so.2.14.3",
		systemLibs + "libnccl.so":                "-> libnccl.so.2",
		systemLibs + "libnccl_static.a":          "old",
		"/usr/include/nccl.h":                    "old",

		"/opt/env/conda-meta/history": "\n",
		"/opt/env/conda-meta/nccl-2.12.12.1-h0_0.json": `{"name": "nccl", "version": "2.12.12.1", "build": "h0_0", "build_number": 0, "subdir": "linux-64",
			"url": "https://example.org/nccl-2.12.12.1-h0_0.conda", "license": "BSD-3-Clause", "files": ["lib/libnccl.so.2", "lib/libnccl.so.2.12.12"],
			"paths_data": {"paths": [{"_path": "lib/libnccl.so.2", "path_type": "softlink"}, {"_path": "lib/libnccl.so.2.12.12", "path_type": "hardlink"}]}}`,
		"/opt/env/conda-meta/user-1-0.json":   `{"name": "user", "version": "1", "build": "0", "build_number": 0, "depends": ["nccl 2.12.12.1 h0_0"], "constrains": ["nccl >=2.16"], "files": []}`,
		"/opt/env/lib/libnccl.so.2.12.12":     old("2.12.12"),
		"/opt/env/lib/libnccl.so.2":           "-> libnccl.so.2.12.12",
		"/opt/env/lib/libnccl-net-ofi.so":     elftest.Object{Soname: "libnccl-net-ofi.so"}.String(),
		"/opt/env/pkgs/urls.txt":              "\n",
		"/opt/env/pkgs/nccl/lib/libnccl.so.2": old("2.9.9"),
		"/srv/vllm/libnccl.so.2.18.1":         old("2.18.1"),
	}
	maps.Copy(root, elftest.Debian())
	maps.Copy(root, installedWheel("nvidia_nccl_cu11", "2.16.5", "", map[string]string{
		"nvidia/nccl/lib/libnccl.so.2": old("2.16.5"), "nvidia/nccl/include/nccl.h": "old", "nvidia/nccl/include/nccl_net.h": "old",
	}))
	maps.Copy(root, installedWheel("torch", "2.0", "Requires-Dist: nvidia-nccl-cu11 (==2.16.5) ; platform_system == \"Linux\"\n", map[string]string{
		"torch.libs/libnccl-3f2a.so.2": vendored.String(),
		"torch/lib/libtorch_cuda.so":   elftest.Object{RunPath: "$ORIGIN/../../nvidia/nccl/lib", Needed: []string{"libnccl.so.2"}, Imports: []string{"ncclCommSplit"}}.String(),
	}))
	return root
}

func (w *workspace) writeNCCL(version string) {
	w.write("nccl/lib/libnccl.so.2", elftest.NCCL(version+"+cuda12.9", "ncclCommSplit").String())
	w.write("nccl/include/nccl.h", version)
	w.write("nccl/include/nccl_device/core.h", version)
}

// recordsOf fails for each record of a root that is untrue, and lists the packages with what they require.
func recordsOf(t *testing.T, dir string) string {
	t.Helper()
	root := sysroot.New(sysroot.Dir(dir))
	inventory, err := pkgdb.Scan(t.Context(), root)
	check(t, err)
	var list strings.Builder
	for _, p := range inventory.Packages {
		files, err := p.Files()
		check(t, err)
		for _, f := range files {
			data, _ := root.ReadFile(f.Path, 1<<20)
			sums := []string{"", fmt.Sprintf("%x", md5.Sum(data)), digest.Of(data).Digest.Hex()}
			if !root.Exists(f.Path) || !slices.Contains(sums, f.Hash.Hex) || f.Size != pkgdb.UnknownSize && f.Size != int64(len(data)) {
				t.Errorf("%s has an untrue record of %s", p, f.Path)
			}
		}
		requirements, err := p.Requires("")
		check(t, err)
		fmt.Fprint(&list, p.Name, " ", p.Version, " has ", len(files))
		for _, r := range requirements {
			list.WriteString(", needs " + r.Text)
		}
		list.WriteString("\n")
	}
	return list.String()
}

func (w *workspace) rootDir(name string) string {
	dir, err := filepath.EvalSymlinks(w.path("forge-out/" + name))
	check(w.t, err)
	return dir
}

func TestOneNCCLReplacesEveryCopyAndKeepsRecordsTrue(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, map[string]string{"app/main.py": "1", "BUILD.star": `
rootfs(name = "root", base = "base", overlays = {"app": "/srv"}, nccl = "nccl")
rootfs(name = "again", base = ":root", nccl = "nccl")
nccl_check(name = "stale", root = "base")
nccl_check(name = "check", root = ":root")`})
	check(t, staleNCCLs().Write(w.path("base")))
	w.writeNCCL("2.28.9")
	w.fails(1, []string{"ncclCommSplit", "NCCL 2.16.5"}, "build", ":stale")
	if log := w.ok("build", ":check", ":root").stderr; strings.Contains(log, "warning") {
		t.Errorf("the build warns:\n%s", log)
	}
	dir := w.rootDir("root")
	const want = "libnccl-dev 2.28.9-1+cuda12.9+forge has 6, needs libnccl2 (= 2.28.9-1+cuda12.9+forge)\nlibnccl2 2.28.9-1+cuda12.9+forge has 5\n" +
		"nccl 2.28.9.1 has 1\nuser 1 has 0, needs nccl ==2.28.9.1, needs nccl >=2.16\n" +
		"nvidia_nccl_cu11 2.28.9 has 5\ntorch 2.0 has 4, needs nvidia-nccl-cu11 (==2.28.9) ; platform_system == \"Linux\"\n"
	if got := recordsOf(t, dir); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	var libraries []string
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || !strings.HasPrefix(d.Name(), "libnccl") || strings.HasPrefix(name, "var/") {
			return err
		}
		if d.Type().IsRegular() {
			libraries = append(libraries, name)
		} else if w.read("forge-out/root/"+name) != w.read("nccl/lib/libnccl.so.2") {
			t.Errorf("%s does not lead to the new library", name)
		}
		return nil
	}))
	if got := strings.Join(libraries, " "); got != "opt/env/lib/libnccl-net-ofi.so opt/env/pkgs/nccl/lib/libnccl.so.2 usr/lib/x86_64-linux-gnu/libnccl.so.2.28.9" {
		t.Errorf("the root has the files %s", got)
	}
	for _, name := range []string{"/srv/vllm/libnccl.so.2.18.1", envSite + "nvidia/nccl/include/nccl.h", envSite + "nvidia_nccl_cu11-2.28.9.dist-info/RECORD"} {
		if !strings.Contains(w.read("forge-out/root"+name), "2.28.9") {
			t.Errorf("%s is not the new one", name)
		}
	}
	if record := w.read("forge-out/root/opt/env/conda-meta/nccl-2.28.9.1-forge_0.json"); strings.Contains(record, "2.12") || !strings.Contains(record, "BSD") {
		t.Errorf("conda's record is\n%s", record)
	}
	if b := w.build(":root", ":again"); b.Targets["//:root"].Digest != b.Targets["//:again"].Digest {
		t.Errorf("a second replacement changes the root:\n%s", w.run("diff", ":root", ":again").stdout)
	}

	w.write("app/main.py", "2")
	if ran := w.ok("build", ":root").stderr; strings.Contains(ran, "replace nccl") || !strings.Contains(ran, "apply nccl") {
		t.Errorf("after an edit to the application, these ran:\n%s", ran)
	}
	w.writeNCCL("2.30.7")
	if ran := w.ok("build", ":root").stderr; strings.Contains(ran, "find nccl") || !strings.Contains(ran, "replace nccl") {
		t.Errorf("after a change of NCCL, these ran:\n%s", ran)
	}
}

func TestOneNCCLOverAnEarlierOneAndWithoutHeaders(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, map[string]string{"older/libnccl.so.2": elftest.NCCL("2.15.1+cuda11.8").String(), "BUILD.star": `
rootfs(name = "first", base = "base", nccl = "nccl")
rootfs(name = "root", base = ":first", nccl = "older")`})
	check(t, staleNCCLs().Write(w.path("base")))
	w.writeNCCL("2.28.9")
	w.fails(0, []string{"torch 2.0 requires nvidia-nccl-cu11 (==2.28.9)", "requires nccl >=2.16, and now has 2.15.1.1"}, "build", ":root")
	got := recordsOf(t, w.rootDir("root"))
	for _, want := range []string{"libnccl-dev 2.28.9-1+cuda12.9+forge has 6, needs libnccl2 (= 2.15.1-1+cuda11.8+forge)", "nccl 2.15.1.1", "nvidia_nccl_cu11 2.15.1"} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in\n%s", want, got)
		}
	}
}

func TestOneNCCLRefusesWhatCannotServe(t *testing.T) {
	t.Parallel()
	arm := elftest.NCCL("2.28.9+cuda12.9")
	arm.Machine = stdelf.EM_AARCH64
	good := elftest.NCCL("2.28.9+cuda12.9").String()
	w := newWorkspace(t, map[string]string{
		"none/a": "a", "arm/libnccl.so.2": arm.String(), "cut/libnccl.so.2": good[:100], "mute/libnccl.so.2": elftest.Object{}.String(),
		"two/a/libnccl.so.2": good, "two/b/libnccl.so.2": elftest.NCCL("2.27.7+cuda12.9").String(),
		"BUILD.star": `[rootfs(name = "with_" + name, base = "base", nccl = name) for name in ["none", "arm", "cut", "mute", "two"]]`,
	})
	check(t, elftest.Debian().Write(w.path("base")))
	for name, want := range map[string]string{
		"none": "has no libnccl.so or librccl.so", "arm": "built for arm64, but the root's libraries are in /usr/lib/x86_64-linux-gnu",
		"cut": "damaged or not a shared library", "mute": "does not state its version", "two": "two libraries, a/libnccl.so.2 and b/libnccl.so.2",
	} {
		w.fails(1, []string{"nccl: //:" + name, want}, "build", ":with_"+name)
	}
}

func TestOverlayTakesThePlaceOfAnOlderPackage(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, map[string]string{"BUILD.star": `rootfs(name = "root", base = "base", overlays = {"new": "/"})`})
	base := installedWheel("NVIDIA_nccl_cu12", "2.16.5", "", map[string]string{"nvidia/__init__.py": "", "nvidia/nccl/kept": "old", "nvidia/nccl/gone/a": "old"})
	maps.Copy(base, installedWheel("nvidia_cublas_cu12", "1", "", map[string]string{"nvidia/__init__.py": ""}))
	base["/opt/env/conda-meta/a-b-1-0.json"], base["/opt/env/old"] = `{"files": ["old"]}`, "old"
	check(t, base.Write(w.path("base")))
	overlay := installedWheel("nvidia_nccl_cu12", "2.28.9", "", map[string]string{"nvidia/nccl/kept": "new"})
	overlay["/opt/env/conda-meta/a-b-2-0.json"] = `{"files": []}`
	check(t, overlay.Write(w.path("new")))
	w.build(":root")
	if got := recordsOf(t, w.rootDir("root")); got != "a-b 2 has 0\nnvidia_cublas_cu12 1 has 3\nnvidia_nccl_cu12 2.28.9 has 3\n" {
		t.Errorf("the root has\n%s", got)
	}
	for _, name := range []string{envSite + "nvidia/nccl/gone", "/opt/env/old"} {
		if w.exists("forge-out/root" + name) {
			t.Errorf("%s is still there", name)
		}
	}
}

func TestImageShipsNoReplacedNCCLAndANewOneChangesOneLayer(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, map[string]string{"app/main.py": "1", "BUILD.star": `
rootfs(name = "root", overlays = {"stale": "/", "app": "/srv"}, nccl = "nccl")
oci_image(name = "image", root = ":root", compression = "none", archive = False)`})
	check(t, staleNCCLs().Write(w.path("stale")))
	var layers [2][]string
	for i, version := range []string{"2.28.9", "2.30.7"} {
		w.writeNCCL(version)
		w.build(":image")
		blobs, err := filepath.Glob(w.path("forge-out/image/blobs/sha256/*"))
		check(t, err)
		for _, blob := range blobs {
			if data := w.read("forge-out/image/blobs/sha256/" + filepath.Base(blob)); !strings.HasPrefix(data, "{") {
				layers[i] = append(layers[i], data)
			}
		}
		// 2.9.9 is in a package cache.
		found := regexp.MustCompile(`NCCL version [\d.]+`).FindAllString(strings.Join(layers[i], ""), -1)
		if slices.Sort(found); !slices.Equal(found, []string{"NCCL version " + version, "NCCL version 2.9.9"}) {
			t.Errorf("the layers hold %q", found)
		}
	}
	if changed := slices.DeleteFunc(layers[1], func(layer string) bool { return slices.Contains(layers[0], layer) }); len(changed) != 1 || len(layers[0]) < 2 {
		t.Errorf("%d of %d layers changed", len(changed), len(layers[0]))
	}
}
