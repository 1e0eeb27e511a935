//go:build system

package e2e

import (
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"forge/engine/digest"
)

// withClients lets forge find the machine's programs after those in folders, and use their configuration.
func (w *workspace) withClients(folders ...string) {
	w.env = slices.Concat(os.Environ(), w.env, []string{
		"PATH=" + strings.Join(append(folders, os.Getenv("PATH")), ":"), "HOME=" + os.Getenv("HOME"),
		"UV_PYTHON_DOWNLOADS=never", "UV_NO_CONFIG=1", "UV_CACHE_DIR=" + w.t.TempDir(),
	})
}

// withoutClients leaves forge no solver. Its downloads must be cached or local.
func (w *workspace) withoutClients() { w.env = append(w.env, "PATH=") }

// installedFiles describes each path below dir but for bytecode and those that are ignored.
func installedFiles(t *testing.T, dir string, ignored func(name string) bool) map[string]string {
	files := map[string]string{}
	check(t, filepath.WalkDir(dir, func(file string, d fs.DirEntry, err error) error {
		name := strings.TrimPrefix(file, dir)
		if err != nil || strings.Contains(name, "__pycache__") || ignored(name) {
			return err
		}
		info, _ := d.Info()
		target, _ := os.Readlink(file)
		var content digest.Blob
		if f, err := os.Open(file); err == nil {
			defer f.Close()
			if info.Mode().IsRegular() {
				content, _ = digest.Read(f)
			}
		}
		files[name] = fmt.Sprint(info.Mode()&^0o022, target, content) // forge-out heeds the umask
		return nil
	}))
	return files
}

func sameFiles(t *testing.T, forge, peer string, ignored func(name string) bool) {
	t.Helper()
	got, want := installedFiles(t, forge, ignored), installedFiles(t, peer, ignored)
	for _, name := range slices.Sorted(maps.Keys(got)) {
		if got[name] != want[name] {
			t.Errorf("%s is %s, and the installer's %q", name, got[name], want[name])
		}
		delete(want, name)
	}
	if len(want) > 0 || len(got) < 100 {
		t.Errorf("of %d files, forge lacks %q", len(got)+len(want), slices.Sorted(maps.Keys(want)))
	}
	t.Logf("compared %d paths", len(got))
}

// checkBytecode fails unless each source that compiles has bytecode that Python takes, with the same code in it.
const checkBytecode = `
import importlib.util as u, marshal, pathlib, sys, warnings
warnings.simplefilter("ignore")
sources = sorted(pathlib.Path(sys.argv[1]).rglob("*.py"))
assert len(sources) > 100
for source in sources[::7]:
    try: code = compile(source.read_bytes(), "", "exec", dont_inherit=True)
    except SyntaxError: continue
    data = pathlib.Path(u.cache_from_source(source)).read_bytes()
    assert data[:16] == u.MAGIC_NUMBER + b"\3\0\0\0" + u.source_hash(source.read_bytes()), source
    assert marshal.loads(data[16:]).co_code == code.co_code, source
`

func TestSystemCondaEnvEqualsMicromambas(t *testing.T) {
	needSandbox(t)
	environments := map[string][]string{
		"python": {"python=3.12", "pip", "numpy"},
		// Hard links, Perl's text files, and a post-link script that writes a file.
		"tools": {"git", "gdk-pixbuf"},
	}
	if long() {
		environments["cupy"] = []string{"python=3.12", "pip", "cupy", "nccl", "cuda-version=12"}
		environments["older"] = []string{"python=3.10", "pip"}
		environments["threads"] = []string{"python-freethreading=3.14", "pip"}
	}
	for name, packages := range environments {
		t.Run(name, func(t *testing.T) {
			// Link scripts write the real prefix, so both install at the same one.
			prefix, err := os.MkdirTemp("/var/tmp", "forge-env")
			check(t, err)
			defer os.RemoveAll(prefix)
			prefix += "/env"
			w := newWorkspace(t, map[string]string{
				"BUILD.star": fmt.Sprintf(`conda_env(name = "env", packages = "%s".split(), prefix = %q)`, strings.Join(packages, " "), prefix),
			})
			w.withClients()
			w.ok("lock")
			w.ok("fetch", "//:env")
			toolOutput(t, ".", "env", append([]string{"CONDA_OVERRIDE_GLIBC=2.28", "micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge"}, packages...)...)
			w.withoutClients()
			w.build("//:env")
			built := w.path("forge-out/env" + prefix)
			sameFiles(t, built, prefix, func(name string) bool { return strings.HasPrefix(name, "/conda-meta/") || name == "/.messages.txt" })

			_, listed, _ := strings.Cut(toolOutput(t, ".", "micromamba", "list", "-p", built), "\n")
			if _, want, _ := strings.Cut(toolOutput(t, ".", "micromamba", "list", "-p", prefix), "\n"); listed != want {
				t.Errorf("micromamba lists\n%s\nand for its own\n%s", listed, want)
			}
			if slices.Contains(packages, "pip") {
				toolOutput(t, ".", built+"/bin/python", "-Bc", checkBytecode, built+"/lib")
				toolOutput(t, ".", built+"/bin/python", "-Bm", "pip", "check")
			}
			if name == "python" {
				w.ok("verify", "//:env")
			}
		})
	}
}

// TestSystemToolchainOfTheManual compiles against NCCL and CUDA as docs/environments.md does.
func TestSystemToolchainOfTheManual(t *testing.T) {
	needLong(t) // it downloads 1 GB
	needSandbox(t)
	w := newExamples(t)
	w.withClients()
	w.write("examples/manual/all_reduce.cc", w.read("examples/nccl-source/all_reduce.cc"))
	for _, b := range blocks(manual(t)["docs/environments.md"]) {
		if strings.Contains(b.text, "toolchain =") {
			w.write("examples/manual/BUILD.star", b.text)
		}
	}
	w.ok("lock", "//manual:cuda")
	w.build("//manual:all_reduce")
	if needed := toolOutput(t, w.root, "readelf", "-d", "forge-out/manual/all_reduce/all_reduce"); !strings.Contains(needed, "[libnccl.so.2]") {
		t.Error(needed)
	}
}

// channel writes a conda channel to a folder of the workspace, and returns its address.
func (w *workspace) channel(packages ...madeConda) string {
	var records []string
	for _, p := range packages {
		w.write("channel/linux-64/"+p.fileName(), string(p.bytes()))
		index := strings.Replace(p.indexJSON(), `"depends": [], "depends"`, `"depends"`, 1)
		records = append(records, fmt.Sprintf(`%q: {"sha256": %q, "size": %d, %s`, p.fileName(), hexOf(p.bytes()), len(p.bytes()), index[1:]))
	}
	w.write("channel/linux-64/repodata.json", `{"info": {"subdir": "linux-64"}, "packages": {}, "packages.conda": {`+strings.Join(records, ",")+"}}")
	w.write("channel/noarch/repodata.json", `{"info": {"subdir": "noarch"}, "packages": {}, "packages.conda": {}}`)
	return w.path("channel")
}

// servePrivately serves a folder to the user me with the password hunter2, and returns an address with both.
func servePrivately(t *testing.T, dir string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "hunter2" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.Header().Set("Cache-Control", "no-store, max-age=0")
		r.Header.Del("If-Modified-Since")
		http.FileServer(http.Dir(dir)).ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return strings.Replace(server.URL, "://", "://me:hunter2@", 1)
}

func (w *workspace) lockHolds(want ...string) {
	w.t.Helper()
	text := w.read("forge.lock")
	for _, part := range want {
		if !strings.Contains(text, part) || strings.Contains(text, "hunter2") {
			w.t.Fatalf("want %s and no password in:\n%s", part, text)
		}
	}
}

func TestSystemCondaSolvers(t *testing.T) {
	clients := []string{"micromamba"}
	if long() {
		clients = append(clients, "conda", "pixi")
	}
	for _, client := range clients {
		t.Run(client, func(t *testing.T) {
			w := newWorkspace(t, nil)
			w.withClients()
			if client != "micromamba" {
				w.env = append(w.env, "PATH="+fromCondaForge(t, client))
			}
			w.env = append(w.env, "MAMBA_ROOT_PREFIX="+t.TempDir(), "PIXI_CACHE_DIR="+t.TempDir(), "CONDA_LOCAL_REPODATA_TTL=0")
			made := func(name, version, depends string) madeConda {
				return madeConda{name: name, version: version, index: `"depends": [` + depends + `],`, files: map[string]string{name: version}}
			}
			old := []madeConda{made("nccl", "1", `"gcc"`), made("gcc", "1", ""), made("zlib", "1", ""), made("gpu", "1", `"__cuda >=12"`)}
			address := servePrivately(t, filepath.Dir(w.channel(old...))) + "/channel"
			declare := func(attrs string) {
				w.write("BUILD.star", fmt.Sprintf(`conda_env(name = "env", channels = [%q], %s)`, address, attrs))
			}
			declare(`packages = ["nccl", "zlib"]`)
			w.ok("lock")
			w.channel(append(old, made("nccl", "2", `"gcc >=2"`), made("gcc", "2", ""), made("zlib", "2", ""))...)

			before := w.read("forge.lock")
			declare(`packages = ["nccl", "zlib", "gpu"]`)
			w.fails(1, []string{client + " cannot solve", "__cuda", "the attributes cuda and glibc"}, "lock")
			w.lockHolds(before)
			declare(`packages = ["nccl", "zlib", "gpu"], cuda = "12.9"`)
			w.ok("lock")
			w.lockHolds("/gpu-1-", "/nccl-1-", "/gcc-1-", "/zlib-1-")
			w.ok("lock", "--update", "nccl")
			w.withoutClients()
			w.build("//:env")
			w.hasFiles("forge-out/env/opt/env", map[string]string{"nccl": "2", "gcc": "2", "zlib": "1"})
		})
	}
}

// index puts wheels in a folder that a file server shows as a package index.
func (w *workspace) index(wheels ...madeWheel) {
	for _, p := range wheels {
		w.write("index/"+p.name+"/"+p.fileName(), string(p.bytes()))
	}
}

func TestSystemPythonEnvEqualsUvs(t *testing.T) {
	needSandbox(t)
	uv := fromCondaForge(t, "uv")
	w := newWorkspace(t, nil)
	w.withClients(uv)
	demo := demoWheel()
	demo.requires = []string{"wheel", "setuptools", `colorama; os_name == "nt"`}
	w.index(demo, madeWheel{name: "nccl", version: "1"})
	w.write("index/old/old-1.tar.gz", "")
	index, prefix := servePrivately(t, w.path("index")), t.TempDir()+"/venv"
	declare := func(attrs string) {
		w.write("BUILD.star", fmt.Sprintf(`
debian_repos(name = "debian", suite = "bookworm")
apt_packages(name = "debs", repos = [":debian"], essential = False,
    packages = "python3-minimal libpython3-stdlib dash python3-pip-whl python3-setuptools-whl python3-wheel-whl".split())
unpack(name = "root", src = ":debs")
python_env(name = "env", root = ":root", index = %q, prefix = %q, %s)
genrule(name = "run", outs = ["o"], cmd = "Demo >$@", root = ":root", toolchain = ":env")`, index, prefix, attrs))
	}
	declare(`packages = ["demo", "pip", "nccl"]`)
	w.ok("lock", "//:root")
	w.build("//:root")
	debians, _ := filepath.Glob(w.path("forge-out/root/usr/share/python-wheels/*.whl"))
	for _, file := range debians {
		project, _, _ := strings.Cut(filepath.Base(file), "-")
		w.write("index/"+project+"/"+filepath.Base(file), w.read(strings.TrimPrefix(file, w.root)))
	}
	w.ok("lock")
	w.lockHolds("for cp311 x86_64", "/wheel-", "/setuptools-")
	w.build("//:env", "//:run")
	w.hasFiles("forge-out/run", map[string]string{"o": "demo\n"})
	w.ok("verify", "//:env")

	toolOutput(t, ".", uv+"/uv", "venv", "--no-config", "--python", "/usr/bin/python3", prefix)
	toolOutput(t, ".", uv+"/uv", "pip", "install", "--no-config", "--no-cache", "--python", prefix, "--default-index", index, "demo", "pip", "nccl")
	built := w.path("forge-out/env" + prefix)
	sameFiles(t, built, prefix, func(name string) bool {
		base := filepath.Base(name)
		isRecord := strings.Contains(name, ".dist-info/") && slices.Contains([]string{"RECORD", "INSTALLER", "REQUESTED"}, base)
		isVenvsOwn := strings.Contains(base, "activate") || strings.HasPrefix(base, "_virtualenv.") ||
			slices.Contains([]string{"/pyvenv.cfg", "/.lock", "/.gitignore", "/CACHEDIR.TAG", "/bin/pydoc.bat"}, name)
		return isRecord || isVenvsOwn
	})
	toolOutput(t, ".", built+"/bin/python", "-Bc", checkBytecode, built+"/lib")
	toolOutput(t, ".", built+"/bin/python", "-Bm", "pip", "check")
	first := w.build("//:env").Targets["//:env"].Digest

	t.Log("a conda environment's Python runs in a root, and takes wheels")
	w.write("conda/BUILD.star", `
conda_env(name = "python", packages = ["python=3.13"], root = "//:root")
python_env(name = "more", root = ":python", prefix = "/opt/env", wheels = ["//:index/demo"])
merge(name = "system", srcs = ["//:root", ":python", ":more"])
genrule(name = "run", outs = ["o"], cmd = "/opt/env/bin/Demo >$@", root = ":system")`)
	w.ok("lock")
	w.build("//conda:run")
	w.hasFiles("forge-out/conda/run", map[string]string{"o": "demo\n"})

	t.Log("uv's own locks give the same environment")
	w.write("requirements.in", "demo\npip\nnccl\n")
	for file, attr := range map[string]string{"pylock.toml": "lock", "requirements.txt": "requirements"} {
		toolOutput(t, w.root, uv+"/uv", "pip", "compile", "--no-config", "--no-cache", "--python", prefix, "--default-index", index, "--generate-hashes", "requirements.in", "-o", file)
		declare(attr + ` = "` + file + `"`)
		w.ok("lock")
		if w.build("//:env").Targets["//:env"].Digest != first {
			t.Errorf("%s gave another environment", file)
		}
	}

	t.Log("refusals leave the lock alone")
	before := w.read("forge.lock")
	w.write("requirements.txt", "nccl==1 --hash=sha256:"+strings.Repeat("0", 64))
	for attrs, want := range map[string][]string{
		`packages = ["nccl>5"]`:             {"uv cannot solve", "only nccl==1 is available"},
		`packages = ["old"]`:                {"old", "forge installs only wheels", "genrule"},
		`requirements = "requirements.txt"`: {"nccl-1-py3-none-any.whl", "not among the hashes"},
	} {
		declare(attrs)
		if o := w.fails(1, want, "lock"); strings.Contains(o.stderr, "hunter2") {
			t.Error(o.stderr)
		}
		w.lockHolds(before)
	}

	t.Log("a wheel of the user's has its dependencies locked, and only an update moves a version")
	declare(`packages = ["nccl"]`)
	w.ok("lock")
	w.index(madeWheel{name: "nccl", version: "2"})
	app := madeWheel{name: "app", version: "1", requires: []string{"wheel", "torch"}}
	w.write(app.fileName(), string(app.bytes()))
	declare(`packages = ["nccl"], provided = ["torch"], wheels = ["` + app.fileName() + `"]`)
	w.ok("lock")
	w.lockHolds("/nccl-1-", "/wheel-")
	w.ok("lock", "--update", "nccl")
	w.lockHolds("/nccl-2-")
	w.build("//:env")
	app.requires = append(app.requires, "pip")
	w.write(app.fileName(), string(app.bytes()))
	w.fails(1, []string{"have changed since forge.lock was written"}, "build", "//:env")
}
