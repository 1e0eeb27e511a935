package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"forge/engine/sandbox"
)

func TestFaultKilledAtAnyMoment(t *testing.T) { inEachScenario(t, killAtAnyMoment) }

func killAtAnyMoment(t *testing.T, f *faulty) {
	// A build starts with nothing, with no records, or with a full cache. Each kind has its own length.
	starts := []string{f.cache(), f.cache() + "/v1/steps", f.cache() + "/v1/tmp/none"}
	lengths := make([]time.Duration, len(starts))
	for i, lost := range starts {
		f.edit()
		check(t, sandbox.RemoveAll(lost))
		began := time.Now()
		f.ok("build", "//:result")
		lengths[i] = time.Since(began)
	}
	for killed := 0; killed < f.rounds(24, 1000); {
		f.edit()
		start := f.rand.IntN(len(starts))
		check(t, sandbox.RemoveAll(starts[start]))
		cmd := f.command("build", "//:result")
		check(t, cmd.Start())
		timer := time.AfterFunc(time.Duration(f.rand.Int64N(int64(lengths[start]))), func() { _ = cmd.Process.Kill() })
		_ = cmd.Wait()
		timer.Stop()
		// The length follows the machine's load, so that four builds in five are killed and their ends are still reached.
		if cmd.ProcessState.Exited() {
			lengths[start] -= lengths[start] / 8
		} else {
			lengths[start] += lengths[start] / 30
			killed++
		}
		if got := f.snapshot(); !slices.Contains(f.clean, got) {
			t.Fatalf("kill %d left a result that is neither the old nor the new:\n%s", killed, got)
		}
		f.recovers(fmt.Sprint("kill ", killed))
	}
	f.leavesNothing()
}

func TestFaultDamagedCacheFiles(t *testing.T) { inEachScenario(t, damageCacheFiles) }

func damageCacheFiles(t *testing.T, f *faulty) {
	damages := []struct {
		name string
		do   func(data []byte) []byte
	}{
		{"truncated", func(data []byte) []byte { return data[:len(data)/2] }},
		{"zeroed", func(data []byte) []byte { return make([]byte, len(data)) }},
		{"bit-flipped", func(data []byte) []byte { data[f.rand.IntN(len(data))] ^= 1 << f.rand.IntN(8); return data }},
		{"deleted", func([]byte) []byte { return nil }},
	}
	dirs := []string{f.cache() + "/v1/blobs", f.cache() + "/v1/steps", f.cache() + "/v1/state", f.path("forge-out/.forge"), f.cache()}
	for _, part := range f.parts {
		dirs = append(dirs, f.cache()+"/v1/"+part)
	}
	for round := range f.rounds(4, 40) {
		for i, dir := range dirs {
			damage := damages[(round+i)%len(damages)]
			settle()
			f.recovers("nothing")
			// First every file, then a random share of them.
			for _, name := range regularFiles(dir) {
				data, _ := os.ReadFile(name)
				if len(data) == 0 || round >= len(damages) && f.rand.IntN(3) > 0 {
					continue
				}
				if data = damage.do(data); data == nil {
					check(t, os.Remove(name))
				} else {
					check(t, errors.Join(os.Chmod(name, 0o644), os.WriteFile(name, data, 0o644)))
				}
			}
			// Only a step that runs reads the scenario's own parts, so half the steps lose their records.
			if len(f.parts) > 0 {
				for _, name := range regularFiles(f.cache() + "/v1/steps") {
					if f.rand.IntN(2) == 0 {
						check(t, os.Remove(name))
					}
				}
			}
			f.setState(f.rand.IntN(len(f.clean)))
			check(t, os.RemoveAll(f.path("forge-out/result/usr")))
			f.recovers(damage.name + " files in " + dir)
		}
	}
	f.ok("cache", "verify")
	f.ok("cache", "verify", "-n")
	f.leavesNothing()
}

func TestFaultManyBuildsAndACollector(t *testing.T) { inEachScenario(t, buildBesideACollector) }

func buildBesideACollector(t *testing.T, first *faulty) {
	var builds, collector sync.WaitGroup
	done := make(chan struct{})
	collector.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(20 * time.Millisecond):
			}
			if o := first.run("cache", "gc", "--max-size", "0"); o.code != 0 {
				t.Errorf("gc: %s", o.stderr)
			}
		}
	})
	// Sixteen builds in eight workspaces, so that they share both a cache and a forge-out.
	for i := range 8 {
		w := &faulty{workspace: first.cleanCopy()}
		w.env = first.env
		builds.Go(func() {
			for round := range first.rounds(2, 20) {
				w.setState((i + round) % len(first.clean))
				var pair sync.WaitGroup
				for range 2 {
					pair.Go(func() {
						if o := w.run("build", "//:result"); o.code != 0 {
							t.Errorf("exit code %d\n%s", o.code, o.stderr)
						}
					})
				}
				if pair.Wait(); w.snapshot() != first.clean[w.state] {
					t.Errorf("workspace %d got a wrong result", i)
				}
			}
		})
	}
	builds.Wait()
	close(done)
	collector.Wait()
	first.leavesNothing()
}

// TestFaultClockSetBack dates every file a day ahead, which is what a clock that was set back finds.
func TestFaultClockSetBack(t *testing.T) { inEachScenario(t, setTheClockBack) }

func setTheClockBack(t *testing.T, f *faulty) {
	tomorrow := unix.NsecToTimeval(time.Now().Add(24 * time.Hour).UnixNano())
	for state := range f.clean {
		settle()
		f.recovers("nothing")
		f.setState(state)
		for _, dir := range []string{f.cache(), f.path("src")} {
			check(t, filepath.WalkDir(dir, func(name string, _ fs.DirEntry, _ error) error {
				return unix.Lutimes(name, []unix.Timeval{tomorrow, tomorrow})
			}))
		}
		f.recovers("the clock was set back")
	}
	if got := f.ok("cache", "gc", "--max-size", "0").stdout; !strings.Contains(got, "kept 0 B") {
		t.Errorf("gc: %s", got)
	}
	f.leavesNothing()
}

func TestCacheStaysUnderItsLimit(t *testing.T) {
	w := newWorkspace(t, map[string]string{"BUILD.star": `write_file(name = "x", content = option("v") * 500000)`})
	for i := range 8 {
		settle()
		w.ok("build", "//:x", "--define", fmt.Sprint("v=", i), "--cache-max-size", "3MB")
	}
	var info struct{ Total struct{ Bytes int } }
	check(t, json.Unmarshal([]byte(w.ok("cache", "info", "--json").stdout), &info))
	if info.Total.Bytes > 3e6 {
		t.Errorf("the cache holds %d bytes", info.Total.Bytes)
	}
	w.wantRan(nil, "//:x", "--define", "v=7")
	w.wantRan([]string{"//:x"}, "//:x", "--define", "v=0")
}

func TestInterruptStopsCleanly(t *testing.T) {
	process := make(chan *os.Process, 1)
	server := serveFunc(t, func(_ http.ResponseWriter, r *http.Request) {
		_ = (<-process).Signal(syscall.SIGINT)
		<-r.Context().Done()
	})
	w := newWorkspace(t, map[string]string{"BUILD.star": httpFile("x", server.URL+"/x", hexOf([]byte("x")))})
	cmd := w.command("build", "--json", "//:x")
	var stdout bytes.Buffer
	cmd.Stdout = &stdout
	check(t, cmd.Start())
	process <- cmd.Process
	_ = cmd.Wait()
	left, _ := filepath.Glob(w.cache() + "/v1/tmp/*")
	if cmd.ProcessState.ExitCode() != 130 || !strings.Contains(stdout.String(), `"error": "interrupted"`) || len(left) > 0 {
		t.Errorf("exit code %d, left %q\n%s", cmd.ProcessState.ExitCode(), left, &stdout)
	}
}
