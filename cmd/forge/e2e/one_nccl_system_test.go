//go:build system

package e2e

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"forge/rules/format/elf/elftest"
)

const printVersion = `#include <stdio.h>
int ncclGetVersion(int *), ncclCommSplit(void);
int main(int argc, char **argv) { int v; ncclGetVersion(&v); printf("%d\n", v); return argc > 1 ? ncclCommSplit() : 0; }
`

// TestSystemOneNCCL has conda-forge's NCCL 2.14.3 in a root three times: installed by dpkg, by micromamba and as a wheel.
// The real loader and the three package managers judge the root in which Debian's 2.22.3 has replaced it.
func TestSystemOneNCCL(t *testing.T) {
	needSandbox(t)
	w := newExamples(t)
	w.env = append(os.Environ(), isolation(filepath.Dir(w.root))...)
	check(t, os.Remove(w.path("forge.lock"))) // mirrors drop what it names
	env := w.path("examples/one/files/opt/env")
	mamba := installAlone(t, env, "nccl=2.14.3.1")
	check(t, os.RemoveAll(env+"/lib/libnccl_static.a"))
	old, err := os.ReadFile(env + "/lib/libnccl.so.2")
	check(t, err)
	wheels := installedWheel("nvidia_nccl_cu11", "2.14.3", "", map[string]string{"nvidia/nccl/lib/libnccl.so.2": string(old)})
	maps.Copy(wheels, installedWheel("torch", "2.0", "Requires-Dist: nvidia-nccl-cu11==2.14.3; platform_system == \"Linux\"\n", map[string]string{}))
	check(t, wheels.Write(w.path("examples/one/files")))

	w.write("main.c", printVersion)
	w.write("stub.c", "void ncclGetVersion(void) {}\nvoid ncclCommSplit(void) {}\n")
	toolOutput(t, w.root, "cc", "-shared", "-fPIC", "-Wl,-soname,libnccl.so.2", "-o", "stub.so", "stub.c")
	check(t, os.MkdirAll(w.path("examples/one/files/usr/bin"), 0o755))
	// NCCL 2.14.3 links to CUDA's runtime. With a stand-in for that, its age is all that is wrong with it.
	var cudart string
	for _, name := range regexp.MustCompile(`(\w+)@libcudart`).FindAllStringSubmatch(toolOutput(t, env, "nm", "-Du", "lib/libnccl.so.2"), -1) {
		cudart += "void " + name[1] + "(void) {}\n"
	}
	w.write("cudart.c", cudart)
	check(t, os.MkdirAll(w.path("examples/one/files/usr/lib"), 0o755))
	toolOutput(t, w.root, "cc", "-shared", "-fPIC", "-Wl,--default-symver,-soname,libcudart.so.11.0", "-o", "examples/one/files/usr/lib/libcudart.so.11.0", "cudart.c")
	for name, folder := range map[string]string{"system": "/nowhere", "conda": "/opt/env/lib", "wheel": envSite + "nvidia/nccl/lib"} {
		toolOutput(t, w.root, "cc", "-Wl,-z,now,-rpath,"+folder, "-o", "examples/one/files/usr/bin/with-"+name, "main.c", "stub.so")
	}
	w.write("examples/one/late/libnccl.so.2", elftest.NCCL("2.9.9+cuda11.0").String()) // which a command installs
	w.write("examples/one/BUILD.star", `
apt_packages(name = "packages", repos = ["//livecd:debian"], packages = ["libstdc++6"])
extract_libs(name = "old_libs", src = "files/opt/env/lib", patterns = ["libnccl.so.2*"], into = "usr/lib/x86_64-linux-gnu")
deb(name = "libnccl2", srcs = [":old_libs"], version = "2.14.3-1", maintainer = "A <a@example.org>", description = "NCCL", compression = "none")
rootfs(name = "base", packages = [":packages", ":libnccl2"])
rootfs(name = "stale", base = ":base", overlays = {"files": "/"})
rootfs(name = "fixed", base = ":base", overlays = {"files": "/"}, nccl = "//livecd:deb", srcs = ["late"],
       cmd = "test $(with-conda) = 22203; cp -r $SRCDIR/late /opt")
[nccl_check(name = "check_" + root, root = ":" + root) for root in ["stale", "fixed"]]
[genrule(name = "run_" + root, root = ":" + root, outs = ["log"], cmd = """
    for copy in system conda wheel; do with-$$copy || true; done >$@ 2>&1
    LD_LIBRARY_PATH=/opt/late with-system >>$@ 2>&1 || true
    dpkg --verify libnccl2 >>$@; dpkg --audit >>$@; dpkg-query -W libnccl2 >>$@; dpkg -S libnccl.so.2.  >>$@""") for root in ["stale", "fixed"]]
relocate(name = "env", src = ":fixed", strip_prefix = "opt/env")
sbom(name = "sbom", root = ":fixed")`)
	w.ok("lock", "//one:all")
	w.fails(1, []string{"with-system imports ncclCommSplit", "with-conda imports ncclCommSplit", "with-wheel imports ncclCommSplit", "3 findings"}, "build", "//one:check_stale")
	w.build("//one:check_fixed", "//one:run_stale", "//one:run_fixed", "//one:env", "//one:sbom")
	if log := w.read("forge-out/one/run_stale/log"); strings.Count(log, "undefined symbol: ncclCommSplit") != 4 {
		t.Errorf("the loader took the stale root:\n%s", log)
	}
	const want = "22203\n22203\n22203\n22203\nlibnccl2\t2.22.3-1+cuda12.1+forge\nlibnccl2: /usr/lib/x86_64-linux-gnu/libnccl.so.2.22.3\n"
	if log := w.read("forge-out/one/run_fixed/log"); log != want {
		t.Errorf("in the fixed root:\n%swant\n%s", log, want)
	}
	fixed := w.rootDir("one/env")
	if list := toolOutput(t, mamba, "micromamba", "list", "--no-pip", "-r", mamba, "-p", fixed); !strings.Contains(list, "2.22.3.1") || strings.Contains(list, "2.14.3") {
		t.Errorf("micromamba lists\n%s", list)
	}
	pip, err := filepath.Glob("/usr/share/python-wheels/pip-*.whl")
	check(t, err)
	for command, want := range map[string]string{"check": "No broken requirements", "freeze": "cu11==2.22.3"} {
		cmd := exec.Command("/usr/bin/python3", "-S", pip[0]+"/pip", command)
		cmd.Env = []string{"PYTHONPATH=" + fixed + "/lib/python3.12/site-packages", "PIP_DISABLE_PIP_VERSION_CHECK=1"}
		if o := finish(t, cmd); o.code != 0 || !strings.Contains(o.stdout, want) {
			t.Errorf("pip %s:\n%s%s", command, o.stdout, o.stderr)
		}
	}
	checkRealSBOM(t, w.path("forge-out/one/sbom/sbom.cdx.json"))
}
