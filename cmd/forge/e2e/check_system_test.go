//go:build system

package e2e

import (
	"os"
	"os/exec"
	"testing"
)

// withOutdatedNCCL adds conda-forge's NCCL 2.14.3 to the examples, as //real:outdated in usr/lib, and then targets.
func withOutdatedNCCL(t *testing.T, targets string) *workspace {
	if _, err := exec.LookPath("micromamba"); err != nil {
		t.Skip(err)
	}
	w := newExamples(t)
	env := t.TempDir() + "/env"
	installAlone(t, env, "nccl=2.14.3.1")
	w.write("examples/real/BUILD.star", `
relocate(name = "outdated", src = "conda", to = "usr/lib")
relocate(name = "current", src = "//livecd:nccl", to = "usr")
`+targets)
	check(t, os.Mkdir(w.path("examples/real/conda"), 0o755))
	toolOutput(t, w.root, "cp", "-L", env+"/lib/libnccl.so.2", "examples/real/conda")
	return w
}

func TestSystemCheckRealLibraries(t *testing.T) {
	w := withOutdatedNCCL(t, `
nccl(name = "rccl", channel = "rccl", version = "5.4.3-3+b1", repo = "mirror://debian/pool/main/r/rccl",
     sha256 = "735e8e0a69f88489bdbd0a8b69bc75a376da92f1129b9ed80a38c99726bfe3a7", snapshot = "2026-11-21")
HOST = ["libc.so.6", "libm.so.6", "libdl.so.2", "librt.so.1", "libpthread.so.0", "libgcc_s.so.1", "libstdc++.so.6",
        "libcudart.so.*", "libamdhip64.so.*", "librocm_smi64.so.*", "libhsa-runtime64.so.*"]
merge(name = "root_current", srcs = [":current", "nvidia"])
merge(name = "root_outdated", srcs = [":outdated", "nvidia"])
merge(name = "root_rccl", srcs = [":rccl", "amd"])
[nccl_check(name = "check_" + name, root = ":root_" + name, host_libs = HOST) for name in ["current", "outdated", "rccl"]]
`)
	w.write("split.c", "void ncclCommSplit(void) {}\n")
	w.write("main.c", "void ncclCommSplit(void);\nint main(void) { ncclCommSplit(); }\n")
	for vendor, soname := range map[string]string{"nvidia": "libnccl.so.2", "amd": "librccl.so.1"} {
		check(t, os.MkdirAll(w.path("examples/real/"+vendor+"/bin"), 0o755))
		toolOutput(t, w.root, "cc", "-shared", "-fPIC", "-Wl,-soname,"+soname, "-o", "split.so", "split.c")
		toolOutput(t, w.root, "cc", "-o", "examples/real/"+vendor+"/bin/split", "main.c", "split.so")
	}
	const finding = "/bin/split imports ncclCommSplit (added in NCCL 2.18.1), missing from"
	w.build("//real:check_current", "//real:root_rccl")
	w.fails(1, []string{finding, "NCCL 2.14.3+cuda11", "1 finding"}, "build", "//real:check_outdated")
	w.fails(1, []string{finding, "RCCL 2.13.4+hip5.7", "ROCm 6.0", "1 finding"}, "build", "//real:check_rccl")
	w.inspects(0, []string{"NCCL 2.22.3+cuda12.1 for amd64", "sm_50 sm_60 sm_61 sm_70 sm_80 sm_90, PTX for sm_90\n", "2.38 or later"}, "//livecd:nccl", "--gpus", "H100")
	w.inspects(0, []string{"only PTX for sm_100"}, "//livecd:nccl", "--gpus", "B200")
	w.inspects(1, []string{"no code that runs on sm_35"}, "//livecd:nccl", "--gpus", "sm_35")
	w.inspects(0, []string{"gfx90a"}, "//real:rccl", "--gpus", "MI250")
	checkRealVerbs(w)
}

// TestSystemCheckRealTorch downloads 800 MB.
func TestSystemCheckRealTorch(t *testing.T) {
	needLong(t)
	w := withOutdatedNCCL(t, `
debian_repos(name = "debian", suite = "trixie", components = ["main", "contrib"])
apt_packages(name = "packages", repos = [":debian"], packages = ["libtorch-cuda-2.6"], provided = [
    "libnccl2", "libcuda1", "libcudart12", "libcublas12", "libcublaslt12", "libcufft11", "libcurand10", "libcusolver11",
    "libcusparse12", "libnvrtc12", "libnvtoolsext1", "libnvidia-ml1", "nvidia-cudnn"])
rootfs(name = "base", packages = ":packages")
CUDA = ["libcuda.so.1", "libcudart.so.*", "libcublas*", "libcufft.so.*", "libcurand.so.*", "libcusolver.so.*",
        "libcusparse.so.*", "libcudnn*", "libnvrtc.so.*", "libnvToolsExt.so.*", "libnvidia-ml.so.1"]
[rootfs(name = "root_" + name, base = ":base", overlays = {":" + name: "/"}) for name in ["current", "outdated"]]
[nccl_check(name = "check_" + name, root = ":root_" + name, host_libs = CUDA) for name in ["current", "outdated"]]
`)
	w.ok("lock", "//real:all")
	w.build("//real:check_current")
	t.Log(w.inspects(0, []string{"libtorch"}, "//real:check_current").stdout)
	t.Log(w.fails(1, []string{"libtorch_cuda.so", "ncclCommSplit (added in NCCL 2.18.1)", "NCCL 2.14.3"}, "build", "//real:check_outdated").stderr)
}

func TestSystemFailureExamples(t *testing.T) {
	needSandbox(t)
	w := newExamples(t)
	w.env = append(w.env, "PATH="+os.Getenv("PATH"))
	w.ok("test", "//failures/...")
	w.fails(1, []string{"ncclCommSplit (added in NCCL 2.18.1)", "the shadowed /opt/nccl/lib/libnccl.so.2"}, "build", "//failures/shadowed-nccl:broken")
	w.fails(1, []string{"ncclGetLastError (added in NCCL 2.13.4)", "ROCm 5.4"}, "build", "//failures/old-rccl:broken")
}

// checkRealVerbs has Debian's verbs library with its providers, and without.
func checkRealVerbs(w *workspace) {
	w.write("examples/verbs/BUILD.star", `
debian_repos(name = "debian", suite = "trixie", updates = False, security = False)
apt_packages(name = "packages", repos = [":debian"], packages = ["ibverbs-providers", "libstdc++6"], essential = False)
relocate(name = "nccl", src = "//livecd:nccl", to = "usr")
unpack(name = "whole", src = ":packages", exclude = ["usr/share"])
unpack(name = "bare", src = ":packages", exclude = ["usr/share", "etc/libibverbs.d"])
unpack(name = "broken", src = ":packages", exclude = ["usr/share", "**/libmlx5*"])
[merge(name = "root_" + name, srcs = [":" + name, ":nccl"]) for name in ["whole", "bare", "broken"]]`)
	w.ok("lock", "//verbs:all")
	w.inspects(0, []string{"network    InfiniBand or RoCE through", " efa ", " mlx5 ", "or else sockets"}, "//verbs:root_whole", "--infiniband")
	w.inspects(0, []string{"network    sockets, because", "has no provider"}, "//verbs:root_bare")
	w.inspects(1, []string{"no-infiniband", "no file in /etc/libibverbs.d names one"}, "//verbs:root_bare", "--infiniband")
	w.inspects(1, []string{"does not find its provider /usr/lib/x86_64-linux-gnu/libibverbs/libmlx5-rdmav"}, "//verbs:root_broken", "--infiniband")
}
