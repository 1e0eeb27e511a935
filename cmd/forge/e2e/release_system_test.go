//go:build system

package e2e

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// TestSystemTutorial writes each file that the tutorial shows, and runs each of its commands.
func TestSystemTutorial(t *testing.T) {
	w := newWorkspace(t, nil)
	printed := ""
	for _, b := range blocks(manual(t)["docs/tutorial.md"]) {
		if file := regexp.MustCompile(`\A# (\S+)\n`).FindStringSubmatch(b.text); file != nil {
			w.write(file[1], b.text)
		} else if b.language == "sh" {
			cmd := exec.Command("sh", "-ec", b.text)
			cmd.Dir, cmd.Env = w.root, append(w.env, "PATH="+os.Getenv("PATH"))
			o := finish(t, cmd)
			if printed = o.stdout; o.code != 0 {
				t.Fatalf("%s%s%s", b.text, o.stdout, o.stderr)
			}
		} else if b.language == "" && !strings.Contains(printed, b.text) {
			t.Errorf("the page shows\n%sbut forge printed\n%s", b.text, printed)
		}
	}
	if !strings.Contains(printed, "iso.iso") {
		t.Errorf("the tutorial ended with %q", printed)
	}
}

// asNewcomer runs a script in an empty folder, which it returns. It does so as an ordinary user if this process may choose,
// with an empty cache, and with only binary and the folders of tools on PATH.
func asNewcomer(t *testing.T, binary, script string, tools ...string) string {
	home, err := os.MkdirTemp("", "forge café") // t.TempDir is closed to other users
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(home) })
	toolOutput(t, home, "install", "-D", binary, "bin/forge")
	dir := home + "/new"
	check(t, os.Mkdir(dir, 0o755))
	cmd := exec.Command("/bin/sh", "-ec", script)
	path := strings.Join(append([]string{home + "/bin"}, tools...), ":")
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + home, "PATH=" + path, "FORGE_MIRROR_DEBIAN_SNAPSHOT=file:///nonexistent"}
	if os.Geteuid() == 0 {
		user := ordinaryUser(t, 0)
		toolOutput(t, home, "chown", "-R", fmt.Sprint(user.Uid, ":", user.Gid), ".")
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: user}
	}
	if o := finish(t, cmd); o.code != 0 {
		t.Fatalf("%s\n%s%s", script, o.stdout, o.stderr)
	}
	return dir
}

// startWithNCCL follows the README's first start, which needs no other program.
func startWithNCCL(t *testing.T, binary string) {
	dir := asNewcomer(t, binary, "forge init; forge build //livecd:nccl")
	if got := digestOfFile(t, dir+"/"+realLibrary).Digest.Hex(); got != realLibrarySHA256 {
		t.Errorf("the library's sha256 is %s", got)
	}
}

// startWithImages follows the README's other starts, and has other tools judge what they make.
func startWithImages(t *testing.T, binary string) {
	dir := asNewcomer(t, binary, "forge init --for livecd; forge build //livecd:iso", "/usr/bin")
	listed := toolOutput(t, dir, "xorriso", "-indev", "forge-out/livecd/iso/iso.iso", "-find", "/live")
	if !strings.Contains(listed, "/live/filesystem.squashfs") {
		t.Errorf("the ISO holds:\n%s", listed)
	}
	dir = asNewcomer(t, binary, "forge init --for container; forge build //container:image", "/usr/bin")
	config := toolOutput(t, dir, "skopeo", "inspect", "--config", "oci:forge-out/container/image")
	if !strings.Contains(config, "/bin/bash") {
		t.Errorf("the image's configuration is:\n%s", config)
	}
}

// cloneOfRepository returns a workspace with what is committed.
func cloneOfRepository(t *testing.T) *workspace {
	w := newWorkspace(t, nil)
	toolOutput(t, w.root, "git", "clone", "-q", "file://"+repository(t), ".")
	w.env = append(w.env, "PATH="+os.Getenv("PATH"), "GOPROXY="+strings.TrimSpace(toolOutput(t, w.root, "go", "env", "GOPROXY")))
	return w
}

func TestSystemGoInstall(t *testing.T) {
	bin := t.TempDir()
	toolOutput(t, cloneOfRepository(t).root, "env", "GOBIN="+bin, "go", "install", "./cmd/forge")
	startWithNCCL(t, bin+"/forge")
}

// TestSystemRelease compiles forge six times from an empty Go cache, and runs all its tests in the sandbox.
func TestSystemRelease(t *testing.T) {
	needLong(t)
	w := cloneOfRepository(t)
	w.ok("verify", "//:forge", "//livecd:nccl", "//:release")
	w.ok("build", "--offline", "//:release")
	w.ok("test", "--offline", "//:test")
	dir := w.path("forge-out/release")
	if got := toolOutput(t, dir, "sha256sum", "-c", "SHA256SUMS"); strings.Count(got, "OK") != 4 {
		t.Errorf("checksums:\n%s", got)
	}
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		toolOutput(t, w.root, "sh", "-ec", `mkdir "$1"; tar -C "$1" --strip-components 1 -xf "$0"/*-"$1".tar.gz`, dir, arch)
		binary, err := elf.Open(w.path(arch + "/bin/forge"))
		check(t, err)
		defer binary.Close()
		if binary.Machine != machine || binary.Section(".interp") != nil {
			t.Errorf("%s: the binary is for %v, or is not static", arch, binary.Machine)
		}
	}
	root := t.TempDir()
	debs, _ := filepath.Glob(dir + "/*_amd64.deb")
	toolOutput(t, root, "dpkg", "--root", root, "--force-not-root", "--log", "/dev/null", "-i", debs[0])
	if page := toolOutput(t, root, "man", "-l", "usr/share/man/man1/forge.1"); !strings.Contains(page, "nccl_deb") {
		t.Errorf("the man page is:\n%s", page)
	}
	toolOutput(t, root, "bash", "-n", "usr/share/bash-completion/completions/forge")
	startWithNCCL(t, root+"/usr/bin/forge")
	startWithImages(t, root+"/usr/bin/forge")
}
