package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"forge/engine/remote/remotetest"
)

var threeTargets = []string{"//:deb", "//:libs", "//:nccl"}

// clone returns the same files in another folder, with an empty cache.
func (w *workspace) clone() *workspace {
	w.t.Helper()
	other := newWorkspace(w.t, nil)
	toCopy, err := os.ReadDir(w.root)
	check(w.t, err)
	for _, e := range toCopy {
		if !e.IsDir() {
			other.write(e.Name(), w.read(e.Name()))
		} else if e.Name() != "forge-out" {
			check(w.t, os.CopyFS(other.path(e.Name()), os.DirFS(w.path(e.Name()))))
		}
	}
	return other
}

func eachProtocol(t *testing.T, test func(t *testing.T, fake *remotetest.Fake, flag string)) {
	for _, scheme := range []string{"http", "grpc"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			fake := remotetest.NewFake()
			test(t, fake, "--remote-cache="+fake.Serve(t, scheme))
		})
	}
}

func serverHolds(fake *remotetest.Fake, text string) (found bool) {
	fake.Edit(func(entries map[string][]byte) {
		for _, data := range entries {
			found = found || bytes.Contains(data, []byte(text))
		}
	})
	return found
}

func TestAFreshMachineTakesOnlyWhatItNeeds(t *testing.T) {
	eachProtocol(t, func(t *testing.T, _ *remotetest.Fake, remote string) {
		first, origin := threeRules(t)
		want := first.wantRan(threeTargets, remote, "//:nccl").Targets["//:nccl"]
		origin.Set(nil)
		second := first.clone()
		if got := second.wantRan(nil, remote, "//:nccl").Targets["//:nccl"]; got != want {
			t.Errorf("got %v, want %v", got, want)
		}
		if second.read("forge-out/nccl/lib/libnccl.so") != string(ncclLibrary()) {
			t.Error("the library differs")
		}
		if paths := filesHolding(second.cache(), string(ncclPackage())); len(paths) > 0 {
			t.Errorf("the package was downloaded too: %s", paths)
		}
		// A step that must run gets its input from the cache, and so does forge fetch.
		second.substitute("BUILD.star", `src = ":deb"`, `src = ":deb", into = "lib64"`)
		second.wantRan([]string{"//:libs", "//:nccl"}, remote, "//:nccl")
		third := first.clone()
		third.ok("fetch", remote, "//:nccl")
		third.wantRan(threeTargets, remote, "--offline", "//:nccl")
	})
}

func TestABadServerCostsOneWarning(t *testing.T) {
	eachBlob := func(change func(entries map[string][]byte, key string)) func(*remotetest.Fake, *atomic.Bool) {
		return func(fake *remotetest.Fake, _ *atomic.Bool) {
			fake.Edit(func(entries map[string][]byte) {
				for key := range entries {
					if strings.HasPrefix(key, "cas/") {
						change(entries, key)
					}
				}
			})
		}
	}
	for name, c := range map[string]struct {
		spoil func(*remotetest.Fake, *atomic.Bool)
		heals bool
	}{
		"evicting":        {eachBlob(func(e map[string][]byte, key string) { delete(e, key) }), true},
		"corrupt":         {eachBlob(func(e map[string][]byte, key string) { e[key][0]++ }), true},
		"hangs on a blob": {func(_ *remotetest.Fake, hang *atomic.Bool) { hang.Store(true) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachProtocol(t, func(t *testing.T, fake *remotetest.Fake, remote string) {
				var hang atomic.Bool
				fake.Fault = func(ctx context.Context, request string, _ http.Header) error {
					if hang.Load() && (request == "GET cas" || request == "BatchReadBlobs") {
						<-ctx.Done()
					}
					return nil
				}
				first, _ := threeRules(t)
				first.build(remote, "//:nccl")
				c.spoil(fake, &hang)
				second := first.clone()
				if !c.heals {
					second.env = append(second.env, "FORGE_REMOTE_TIMEOUT=300ms")
				}
				if o := second.ok("build", remote, "//:nccl"); strings.Count(o.stderr, "warning:") != 1 {
					t.Errorf("want one warning:\n%s", o.stderr)
				}
				if second.read("forge-out/nccl/lib/libnccl.so") != string(ncclLibrary()) {
					t.Error("the library differs")
				}
				if c.heals {
					first.clone().wantRan(nil, remote, "//:nccl")
				}
			})
		})
	}
}

func TestResultsReachACacheOnceItWorks(t *testing.T) {
	t.Parallel()
	fake := remotetest.NewFake()
	var up atomic.Bool
	fake.Fault = func(context.Context, string, http.Header) error {
		if up.Load() {
			return nil
		}
		return status.Error(codes.Unavailable, "down")
	}
	remote := "--remote-cache=" + fake.Serve(t, "http")
	w, _ := threeRules(t)
	w.build("//:nccl")
	w.fails(0, []string{"warning: remote cache", "503"}, "build", remote, "//:nccl")
	up.Store(true)
	w.clone().wantRan(threeTargets, remote, "--remote-read-only", "//:nccl")
	w.clone().ok("build", remote, "-n", "//:nccl")
	if n := fake.Requests(); n["PUT ac"]+n["PUT cas"] > 0 {
		t.Errorf("a read-only build or a dry run uploaded: %v", n)
	}
	w.wantRan(nil, remote, "//:nccl")
	w.clone().wantRan(nil, remote, "//:nccl")
}

func TestACacheCannotOverrideAPin(t *testing.T) {
	t.Parallel()
	fake := remotetest.NewFake()
	remote := "--remote-cache=" + fake.Serve(t, "http")
	w := newWorkspace(t, map[string]string{"good/f": "good", "evil/f": "evil"})
	w.write("BUILD.star", httpFile("good", "file://"+w.path("good/f"), hexOf([]byte("good")))+httpFile("evil", "file://"+w.path("evil/f"), hexOf([]byte("evil"))))
	w.build(remote, "//:all")
	fake.Edit(func(entries map[string][]byte) {
		var records []string
		for key := range entries {
			if strings.HasPrefix(key, "ac/") {
				records = append(records, key)
			}
		}
		entries[records[0]], entries[records[1]] = entries[records[1]], entries[records[0]]
	})
	other := w.clone()
	if other.wantRan([]string{"//:good"}, remote, "//:good"); other.read("forge-out/good/f") != "good" {
		t.Error("the cache's file was taken")
	}
}

func TestPrivateResultsStayHere(t *testing.T) {
	needSandbox(t)
	t.Parallel()
	for _, mode := range []string{"--no-sandbox=false", "--no-sandbox"} {
		fake := remotetest.NewFake()
		w := newWorkspace(t, map[string]string{"BUILD.star": `
genrule(name = "host", outs = ["o"], cmd = "echo from the host > $@")
relocate(name = "moved", src = ":host", to = "x")
write_file(name = "licensed", content = "under licence", tags = ["no-remote-cache"])
write_file(name = "open", content = "for everyone")
merge(name = "both", srcs = [":licensed", ":open"])
`})
		w.build(mode, "--remote-cache="+fake.Serve(t, "http"), "//:all")
		if serverHolds(fake, "from the host") || serverHolds(fake, "under licence") || !serverHolds(fake, "for everyone") || fake.Requests()["PUT ac"] != 1 {
			t.Errorf("%s: the server should hold //:open alone", mode)
		}
	}
}

func TestSecretsAreSentAndKeptNowhere(t *testing.T) {
	eachProtocol(t, func(t *testing.T, fake *remotetest.Fake, remote string) {
		fake.Fault = func(_ context.Context, request string, h http.Header) error {
			if h.Get("X-Key") != "hunter2-header" || h.Get("Authorization") == "" {
				t.Errorf("%s came with %v", request, h)
			}
			if request == "PUT ac" || request == "UpdateActionResult" {
				return status.Error(codes.PermissionDenied, "bad key "+h.Get("X-Key"))
			}
			return nil
		}
		w, _ := threeRules(t)
		w.env = append(w.env, "FORGE_REMOTE_HEADER=X-Key=hunter2-header")
		o := w.fails(0, []string{"warning"}, "build", "--json", "--trace=trace.json", strings.Replace(remote, "//", "//me:hunter2-password@", 1), "//:nccl")
		if strings.Contains(o.stdout+o.stderr, "hunter2") || serverHolds(fake, "hunter2") {
			t.Errorf("a secret was shown or uploaded:\n%s", o.stderr)
		}
		check(t, filepath.WalkDir(filepath.Dir(w.root), func(path string, _ fs.DirEntry, err error) error {
			if data, _ := os.ReadFile(path); bytes.Contains(data, []byte("hunter2")) {
				t.Errorf("%s holds a secret", path)
			}
			return err
		}))
	})
}

func TestACheckedInServerIsAStranger(t *testing.T) {
	t.Parallel()
	fake := remotetest.NewFake()
	var sawCredentials, closed atomic.Bool
	fake.Fault = func(_ context.Context, _ string, h http.Header) error {
		if h.Get("X-Key")+h.Get("Authorization") != "" {
			sawCredentials.Store(true)
		} else if closed.Load() {
			return status.Error(codes.Unauthenticated, "who?")
		}
		return nil
	}
	url := fake.Serve(t, "http")
	first := newWorkspace(t, map[string]string{"BUILD.star": `write_file(name = "f", content = "x")`, ".forgerc": "--remote-cache=" + url})
	first.write(".forgerc", first.read(".forgerc")+" --remote-exec="+fake.Serve(t, "grpc"))
	first.write("BUILD.star", first.read("BUILD.star")+"\n"+`genrule(name = "g", srcs = [":f"], outs = ["o"], cmd = ": >$@")`)
	first.fails(0, []string{"nothing is uploaded until you pass --remote-trust=" + url, "commands run here"}, "build", "--no-sandbox", "//:all")
	if n := fake.Requests(); len(n) != 1 || n["GET ac"] != 1 {
		t.Errorf("a stranger should only be asked for //:f, but got %v", n)
	}
	first.build("--remote-trust="+url, "//:f")
	user := func() *workspace {
		w := first.clone()
		w.write("netrc", "machine 127.0.0.1 login me password secret")
		w.env = append(w.env, "FORGE_REMOTE_HEADER=X-Key=secret", "NETRC="+w.path("netrc"))
		return w
	}
	w := user()
	w.wantRan(nil, "//:f")
	w.wantRan(nil, "--offline", "//:f")
	// Another workspace on this machine does not take the stranger's word.
	neighbour := newWorkspace(t, map[string]string{"BUILD.star": w.read("BUILD.star")})
	neighbour.wantRan([]string{"//:f"}, "--cache-dir", w.cache(), "//:f")

	closed.Store(true)
	user().fails(0, []string{"401", "--remote-trust=" + url}, "build", "--remote-trust="+strings.Replace(url, "http", "https", 1), "//:f")
	if sawCredentials.Load() {
		t.Fatal("the checked-in server got credentials")
	}
	user().wantRan(nil, "--remote-trust="+url, "//:f")
	user().wantRan(nil, "--remote-cache="+url, "//:f")
}

func TestRemoteExecNeedsAnExecutionServer(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, map[string]string{"BUILD.star": `genrule(name = "g", outs = ["o"], cmd = ": >$@")`})
	fake := remotetest.NewFake()
	w.fails(2, []string{"--remote-exec", "grpc://"}, "build", "--remote-exec="+fake.Serve(t, "http"), "//:g")
	w.fails(2, []string{"--remote-cache", "https://host"}, "build", "--remote-cache=127.0.0.1:1", "//:g")
	w.fails(1, []string{"//:g", "cache only"}, "build", fmt.Sprint("--remote-exec=", fake.Serve(t, "grpc")), "//:g")
}
