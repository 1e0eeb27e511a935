//go:build system

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// jobScript compiles a file of its own, and notes when it began and ended.
const jobScript = `set -e
echo "$(date +%s%N) 1" >>"$LOG"
echo "int f$1(void) { return $1; }" >"/tmp/$1.c"
${COMPILE:-true} -c "/tmp/$1.c" -o "/tmp/$1.o"
sleep "$PAUSE"
echo "$(date +%s%N) -1" >>"$LOG"
`

// nestedMakefile runs its jobs two makes down.
const nestedMakefile = `all: left right
left right: ; +$(MAKE) jobs FIRST=$(if $(filter left,$@),1,2)
jobs: $(addprefix job-$(FIRST),$(shell seq $(JOBS)))
job-%: ; sh job.sh $*
`

// nestedSteps returns a workspace whose three targets each run cmd, which is to start 2 * jobs jobs.
func nestedSteps(t *testing.T, jobs int, pause, cmd, attrs string) *workspace {
	needSandbox(t)
	ninja := "builddir = /tmp\nrule job\n  command = sh job.sh $id\n"
	for i := range 2 * jobs {
		ninja += fmt.Sprintf("build /tmp/job-%d: job\n  id = %[1]d\n", i)
	}
	w := newWorkspace(t, map[string]string{
		"job.sh": jobScript, "Makefile": nestedMakefile, "build.ninja": ninja,
		"BUILD.star": fmt.Sprintf(`[genrule(name = name, srcs = ["job.sh", "Makefile", "build.ninja"], outs = ["log"], cmd = %q, %s)
			for name in ["a", "b", "c"]]`, fmt.Sprintf("export LOG=$$PWD/$@ JOBS=%d PAUSE=%s; %s", jobs, pause, cmd), attrs),
	})
	return w
}

// mostAtOnce returns the most jobs that ran at one time, according to the given logs.
func mostAtOnce(w *workspace, logs ...string) (most int) {
	var events [][2]int64
	for _, log := range logs {
		for line := range strings.Lines(w.read(log)) {
			var e [2]int64
			_, err := fmt.Sscan(line, &e[0], &e[1])
			check(w.t, err)
			events = append(events, e)
		}
	}
	slices.SortFunc(events, func(a, b [2]int64) int { return cmp.Compare(a[0], b[0]) })
	running := 0
	for _, e := range events {
		running += int(e[1])
		most = max(most, running)
	}
	return most
}

// wantPeak requires that no build has more than n jobs at once, and that one of a few reaches n. Whether a given build
// does is up to the scheduler: ninja looks for a free slot only when one of its own jobs ends.
func wantPeak(t *testing.T, n int, build func(attempt int) (most int)) {
	t.Helper()
	for attempt := 1; attempt <= 5; attempt++ {
		if got := build(attempt); got > n {
			t.Fatalf("%d jobs ran at once", got)
		} else if got == n {
			return
		}
	}
	t.Errorf("no build reached %d jobs at once", n)
}

var nestedLogs = []string{"forge-out/a/log", "forge-out/b/log", "forge-out/c/log"}

func TestSystemJobserver(t *testing.T) {
	newer := fromCondaForge(t, "make=4.4", "ninja=1.13")
	for _, client := range []struct{ name, cmd, attrs string }{
		{"make", "make -s", `host_tools = ["/usr/bin/make"]`},
		{"make 4.4", "make -s", fmt.Sprintf(`host_tools = [%q]`, newer+"/make")},
		{"ninja", "ninja --quiet", fmt.Sprintf(`host_tools = [%q]`, newer+"/ninja")},
		{"ninja under make 4.4", "make -s --eval 'outer: ; +ninja --quiet' outer", fmt.Sprintf(`host_tools = [%q, %q]`, newer+"/make", newer+"/ninja")},
		{"sccache", "sccache --start-server; COMPILE='sccache gcc' make -s", `host_tools = ["make", "sccache", "gcc", "as"], compiler_cache = True, timeout = 120`},
	} {
		for _, n := range []int{1, 2, 8} {
			t.Run(fmt.Sprintf("%s/j%d", client.name, n), func(t *testing.T) {
				t.Parallel()
				wantPeak(t, n, func(attempt int) int {
					// With one slot nothing can overlap, however short the jobs.
					w := nestedSteps(t, attempt*max(n/2, 2), map[int]string{1: "0.02", 2: "0.1", 8: "0.5"}[n], client.cmd, client.attrs)
					if o := w.ok("build", "-j", strconv.Itoa(n), "//:all"); strings.Contains(o.stderr, "warning") {
						t.Error(o.stderr)
					}
					return mostAtOnce(w, nestedLogs...)
				})
			})
		}
	}
	for name, outer := range map[string]string{"make": "/usr/bin/make", "make 4.4": newer + "/make"} {
		t.Run("under "+name, func(t *testing.T) {
			t.Parallel()
			wantPeak(t, 5, func(attempt int) int {
				w := nestedSteps(t, 2*attempt, "0.4", "make -s", `host_tools = ["make"]`)
				w.write("outer.mk", "all: forge own\nforge: ; +forge build //:all\nown: ; sh job.sh $$$$\n.PHONY: forge")
				cmd := exec.Command(outer, "-j5", "-f", "outer.mk")
				cmd.Dir, cmd.Env = w.root, append(w.env, "PATH="+os.Getenv("PATH"), "LOG=own.log", "PAUSE=0.8")
				// make complains when it ends with more or fewer tokens than it began with.
				if o := finish(t, cmd); o.code != 0 || strings.Contains(o.stderr, "jobserver") {
					t.Fatal(o.stderr)
				}
				return mostAtOnce(w, append(nestedLogs, "own.log")...)
			})
		})
	}
}

func TestSystemSlotsOfAKilledMakeComeBack(t *testing.T) {
	w := nestedSteps(t, 2, "0.4", "make -s", `host_tools = ["make"], tools = [":killed"]`)
	w.write("BUILD.star", w.read("BUILD.star")+`
genrule(name = "killed", srcs = ["job.sh", "Makefile"], outs = ["log"], host_tools = ["make"],
        cmd = ": >$@; LOG=$$PWD/$@ JOBS=2 PAUSE=600 make -s & until [ $$(wc -l <$@) = 4 ]; do sleep 0.02; done; kill -KILL -1")`)
	w.ok("build", "-j", "4", "//:a")
	if got := mostAtOnce(w, "forge-out/a/log"); got != 4 {
		t.Errorf("at most %d jobs at once after the kill", got)
	}
}

func TestSystemMemoryPerJob(t *testing.T) {
	w := nestedSteps(t, 2, "0.05", "make -s", `host_tools = ["make"], memory_per_job = "1PB"`)
	w.ok("build", "-j", "8", "//:all")
	if got := mostAtOnce(w, nestedLogs...); got != 1 {
		t.Errorf("%d jobs at once, though one needs all the memory", got)
	}
}

func TestSystemCompilerCache(t *testing.T) {
	needSandbox(t)
	for tool, hits := range map[string]string{
		"ccache":  `ccache --print-stats | awk '/_cache_hit/ { n += $$2 } END { print n }'`,
		"sccache": `sccache --show-stats | awk '/^Cache hits +[0-9]/ { print $$3 }'`,
	} {
		t.Run(tool, func(t *testing.T) {
			w := newWorkspace(t, map[string]string{
				"a.c": "int a;\n", "b.c": "int b;\n",
				"BUILD.star": fmt.Sprintf(`genrule(name = "x", srcs = ["a.c", "b.c"], outs = ["a.o", "b.o"], compiler_cache = True,
					host_tools = [%q, "gcc", "as"], cmd = %q)`, tool,
					fmt.Sprintf("for f in a b; do %s gcc -c $$f.c -o $(RULEDIR)/$$f.o; done; echo hits: $$(%s)", tool, hits)),
			})
			w.fails(0, []string{"hits: 0"}, "build", "//:x")
			before := w.read("forge-out/x/a.o")
			w.write("b.c", "int changed;\n")
			w.fails(0, []string{"hits: 1"}, "build", "//:x")
			if w.read("forge-out/x/a.o") != before || !strings.Contains(w.read("forge-out/x/b.o"), "changed") {
				t.Error("the cache changed the result")
			}
		})
	}
}
