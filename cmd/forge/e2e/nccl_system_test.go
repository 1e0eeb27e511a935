//go:build system

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	at "forge/rules/format/archive/archivetest"
)

const (
	realLibrary       = "forge-out/livecd/nccl/lib/libnccl.so.2.22.3"
	realLibrarySHA256 = "901a75b77d3d002e1f93d2f13d31be615b4872903122443af075069f04fab084"
	realLayout        = "lib/libnccl.so -> libnccl.so.2, lib/libnccl.so.2 -> libnccl.so.2.22.3, lib/libnccl.so.2.22.3"
)

// TestSystemRealNCCL builds the example from Debian's mirror.
func TestSystemRealNCCL(t *testing.T) {
	const target = "//livecd:nccl"
	w := newExamples(t)
	want := w.wantRan([]string{"//livecd:deb", "//livecd:libs", target}, target).Targets[target].Digest
	w.wantRan(nil, target)
	w.write("examples/livecd/BUILD.star", w.read("examples/livecd/BUILD.star")+"# a comment\n")
	w.wantRan(nil, target)
	check(t, os.RemoveAll(w.path("forge-out")))
	w.wantRan(nil, "--offline", target)
	w.wantListing("forge-out/livecd/nccl", realLayout)
	if got := hexOf([]byte(w.read(realLibrary))); got != realLibrarySHA256 {
		t.Errorf("the library's sha256 is %s", got)
	}
	if got := buildAsAStranger(t, w, target); !strings.Contains(got, want) {
		t.Errorf("another user built\n%s\nwant %s", got, want)
	}
	w.substitute("examples/livecd/BUILD.star", `src = ":libs"`, `src = ":libs", dev_links = False`)
	w.wantRan([]string{target}, target)
}

// buildAsAStranger builds target of w's examples in another folder, with another
// umask, an empty cache and, if this process may choose, as another user.
func buildAsAStranger(t *testing.T, w *workspace, target string) string {
	home, err := os.MkdirTemp("", "forge stranger") // t.TempDir is closed to other users
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(home) })
	w.build("//livecd:deb")
	self, err := os.Executable()
	check(t, err)
	toolOutput(t, w.root, "cp", "-r", "BUILD.star", "examples", home)
	toolOutput(t, w.root, "install", "-D", "-t", home+"/mirror/pool/contrib/n/nvidia-nccl", "forge-out/livecd/deb/"+w.listing("forge-out/livecd/deb"))
	toolOutput(t, w.root, "install", self, home+"/forge")

	cmd := exec.Command("/bin/sh", "-c", `umask 077 && exec ./forge build --json "$0"`, target)
	cmd.Dir = home
	cmd.Env = append(isolation(home), "PATH=", "FORGE_MIRROR_DEBIAN=file://"+strings.ReplaceAll(home, " ", "%20")+"/mirror")
	if os.Geteuid() == 0 {
		const nobody = 65534
		toolOutput(t, home, "chown", "-R", fmt.Sprint(nobody), ".")
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	o := finish(t, cmd)
	return o.stdout + o.stderr
}

func TestSystemWheelIsPlacedAsByPip(t *testing.T) {
	const name, info = "nvidia_nccl_cu13-2.28.9-py3-none-any.whl", "nvidia_nccl_cu13-2.28.9.dist-info/"
	library := at.File("nvidia/nccl/lib/libnccl.so.2", ncclLibrary())
	library.Mode = 0o775
	wheel := at.Zip(library, at.File("nvidia/nccl/include/nccl.h", ""), at.File("nvidia_nccl_cu13-2.28.9.data/platlib/nvidia/extra.txt", "x"),
		at.File(info+"METADATA", "Metadata-Version: 2.1\nName: nvidia-nccl-cu13\nVersion: 2.28.9\n"),
		at.File(info+"WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"), at.File(info+"RECORD", ""))
	w := newWorkspace(t, map[string]string{name: string(wheel)})
	w.write("BUILD.star", fmt.Sprintf(`nccl_wheel(name = "site", version = "2.28.9", urls = [%q], sha256 = %q, site_packages = ".")`, "file://"+w.path(name), hexOf(wheel)))
	w.build("//:site")
	toolOutput(t, w.root, "/usr/bin/python3", "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile", "--disable-pip-version-check", "--target", "pip", name)
	// pip also notes, in the .dist-info folder, that it was the installer.
	toolOutput(t, w.root, "diff", "-r", "-x", "INSTALLER", "-x", "REQUESTED", "-x", "RECORD", "-x", "direct_url.json", "pip", "forge-out/site")
}

// TestSystemRealChannels downloads 700 MB, and needs micromamba.
func TestSystemRealChannels(t *testing.T) {
	needLong(t)
	w := newWorkspace(t, map[string]string{"BUILD.star": `
nccl(name = "deb", version = "2.22.3-1-1", repo = "mirror://debian/pool/contrib/n/nvidia-nccl", headers = True,
     sha256 = "5d4202de81f28cfc82df989fe9634f941e777e782f69a035bc7db11c8d6062d2",
     headers_sha256 = "260d89758ab6287f967f217a23cf0c5629ec3a40cfdca1b781064f48df7fb8dc")
nccl(name = "rccl", channel = "rccl", version = "5.4.3-3+b1", repo = "mirror://debian/pool/main/r/rccl",
     sha256 = "735e8e0a69f88489bdbd0a8b69bc75a376da92f1129b9ed80a38c99726bfe3a7")
`})
	w.build("//:deb", "//:rccl")
	w.wantListing("forge-out/deb", "include/nccl.h, include/nccl_net.h, "+realLayout)
	w.wantListing("forge-out/rccl", "lib/librccl.so -> librccl.so.1, lib/librccl.so.1 -> librccl.so.1.0, lib/librccl.so.1.0")

	for _, version := range []string{"2.14.3", "2.32.3"} { // a .tar.bz2 and a .conda
		env := t.TempDir() + "/env"
		mamba := installAlone(t, env, "nccl="+version+".1")
		file := strings.TrimSpace(toolOutput(t, mamba, "find", mamba+"/pkgs", "-name", "nccl-*.conda", "-o", "-name", "nccl-*.tar.bz2"))
		build, _, _ := strings.Cut(strings.TrimPrefix(filepath.Base(file), "nccl-"+version+".1-"), ".")
		w.write("BUILD.star", fmt.Sprintf(`nccl(name = "conda", channel = "conda", version = %q, build = %q, repo = %q)`, version, build, "file://"+filepath.Dir(file)))
		w.ok("lock")
		w.build("//:conda")
		w.wantListing("forge-out/conda", strings.ReplaceAll(realLayout, "2.22.3", version))
		toolOutput(t, w.root, "cmp", "forge-out/conda/lib/libnccl.so", env+"/lib/libnccl.so")
	}
}

// TestSystemLockChoosesFromRealIndexes downloads no package.
func TestSystemLockChoosesFromRealIndexes(t *testing.T) {
	w := newWorkspace(t, map[string]string{"BUILD.star": `
debian_repos(name = "debian", suite = "trixie", components = ["contrib"], updates = False, security = False)
nccl(name = "deb", version = "latest", index = ":debian", headers = True)
nccl(name = "conda", channel = "conda", version = "2.26.*", cuda = "12")`})
	w.withClients()
	w.fails(0, []string{"libnccl2_2.22.3-1-1_amd64.deb has sha256", "libnccl-dev_2.22.3-1-1_amd64.deb", "nccl-2.26.", "is newer, but 2.26.*+cuda12"}, "lock")
	w.ok("lock", "--check")
}
