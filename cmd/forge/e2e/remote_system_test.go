//go:build system

package e2e

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"forge/engine/remote/remotetest"
)

func startServer(t *testing.T, start func(dir string) (*remotetest.Server, error), dir string) *remotetest.Server {
	server, err := start(dir)
	check(t, err)
	t.Cleanup(server.Stop)
	return server
}

// buildElsewhere builds target on a second machine: a copy of w's examples in another folder, with an empty cache and,
// if this process may choose, another user. It returns the answer and the folder.
func buildElsewhere(t *testing.T, w *workspace, env []string, target string) (b built, home string) {
	home, err := os.MkdirTemp("", "forge-elsewhere") // t.TempDir is closed to other users
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(home) })
	self, err := os.Executable()
	check(t, err)
	toolOutput(t, w.root, "cp", "-r", "BUILD.star", "forge.lock", "examples", home)
	toolOutput(t, w.root, "install", self, home+"/forge")
	cmd := exec.Command(home+"/forge", "build", "--json", target)
	cmd.Dir, cmd.Env = home, append(isolation(home), env...)
	if os.Geteuid() == 0 {
		toolOutput(t, home, "chown", "-R", "65534", ".")
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	}
	o := finish(t, cmd)
	if o.code != 0 || strings.Contains(o.stderr, "remote cache") {
		t.Fatalf("exit code %d\n%s", o.code, o.stderr)
	}
	check(t, json.Unmarshal([]byte(o.stdout), &b))
	return b, home
}

func TestSystemSharedNCCL(t *testing.T) {
	const target = "//livecd:nccl"
	seed := newExamples(t)
	seed.build("//livecd:deb")
	for name, start := range map[string]func(string) (*remotetest.Server, error){"nginx": remotetest.Nginx, "buildbox": remotetest.Buildbox} {
		t.Run(name, func(t *testing.T) {
			origin := httptest.NewServer(http.StripPrefix("/pool/contrib/n/nvidia-nccl", http.FileServer(http.Dir(seed.path("forge-out/livecd/deb")))))
			defer origin.Close()
			env := []string{"FORGE_MIRROR_DEBIAN=" + origin.URL, "FORGE_REMOTE_CACHE=" + startServer(t, start, t.TempDir()).URL}
			first := newExamples(t)
			first.env = append(first.env, env...)
			want := first.wantRan([]string{"//livecd:deb", "//livecd:libs", target}, target).Targets[target]
			origin.Close()

			got, home := buildElsewhere(t, first, env, target)
			if len(got.Ran) > 0 || got.Targets[target] != want {
				t.Errorf("got %+v, want nothing run and %v", got, want)
			}
			if sum := toolOutput(t, home, "sha256sum", realLibrary); !strings.HasPrefix(sum, realLibrarySHA256) {
				t.Errorf("the library is %s", sum)
			}
			if large := toolOutput(t, home, "find", ".cache", "-size", "+1M"); strings.Count(large, "\n") != 1 {
				t.Errorf("the library alone should have come, not:\n%s", large)
			}
		})
	}
}

// TestSystemISOFromABundleAndACache builds the image once, for both of its proofs. It needs root.
func TestSystemISOFromABundleAndACache(t *testing.T) {
	needLong(t)
	const target = "//livecd:iso"
	online := newExamples(t)
	t.Log(online.ok("bundle", "export", target, "-o", "iso.bundle").stderr)

	const noOrigin = "FORGE_MIRROR_DEBIAN=file:///nonexistent"
	far := newWorkspace(t, nil)
	far.env = append(far.env, noOrigin)
	withoutNetwork := func(args ...string) string {
		cmd := far.command(args...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
		o := finish(t, cmd)
		if o.code != 0 {
			t.Fatalf("forge %q: exit code %d\n%s", args, o.code, o.stderr)
		}
		return o.stdout
	}
	withoutNetwork("bundle", "import", online.path("iso.bundle"), "--workspace", ".")
	var want built
	check(t, json.Unmarshal([]byte(withoutNetwork("build", "--offline", "--json", target)), &want))
	t.Logf("built %v", want)

	remote := "FORGE_REMOTE_CACHE=" + startServer(t, remotetest.Nginx, t.TempDir()).URL
	far.env = append(far.env, remote)
	far.wantRan(nil, target)
	got, home := buildElsewhere(t, online, []string{noOrigin, remote}, target)
	if len(got.Ran) > 0 || got.Targets[target] != want.Targets[target] {
		t.Errorf("got %+v, want nothing run and %v", got, want.Targets[target])
	}
	toolOutput(t, home, "diff", "-r", "forge-out/livecd/iso", far.path("forge-out/livecd/iso"))
}
