//go:build system

package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"strings"
	"testing"

	"forge/engine/remote/remotetest"
)

// withBusybox adds the target :root, a tree with a shell and its tools.
func withBusybox(t *testing.T, buildFile string) *workspace {
	busybox, err := os.ReadFile("/bin/busybox")
	check(t, err)
	return newWorkspace(t, map[string]string{"busybox": string(busybox), "odd name's é.txt": "source\n", "BUILD.star": `
filegroup(name = "box", srcs = ["busybox"], modes = {"busybox": 0o755})
symlinks(name = "links", links = {"bin/" + tool: "../busybox" for tool in ["sh", "cat", "md5sum", "ls", "id", "sleep", "hostname"]})
merge(name = "root", srcs = [":box", ":links"])
` + buildFile})
}

// wideGraph is ten layers of twenty commands. Every fortieth has a root, and one moves a blob too large for a batch.
const wideGraph = `
def command(i):
    srcs = [":s%d" % (i - 20), ":s%d" % (i - 20 - i % 20 + (i * 7) % 20)] if i >= 20 else ["odd name's é.txt"]
    srcs = {src: None for src in srcs}.keys()
    if i % 40 == 25:
        genrule(name = "s%d" % i, srcs = srcs, outs = ["o"], root = ":root", cmd = "(ls /; id -u; hostname; pwd; cat $(SRCS) | md5sum) > $@")
    elif i == 3:
        genrule(name = "s3", srcs = srcs, outs = ["o"], cmd = "seq 1000000 > $@")
    else:
        genrule(name = "s%d" % i, srcs = srcs, outs = ["o"], env = {"N": str(i)}, cmd = "(echo $$N $$LC_ALL $$SOURCE_DATE_EPOCH; cat $(SRCS) | md5sum) > $@")

[command(i) for i in range(200)]
genrule(name = "shapes", outs = ["d/", "link", "sub/run"], cmd = """cd forge-out/shapes; touch stray "$$TMPDIR/x" "$$HOME/y"
    mkdir -p d/empty d/e; : > d/e/zero; ln -s /abs d/abs; ln -s sub/run link; umask > sub/run; chmod +x sub/run""")
`

func TestSystemRemoteExecutionSurvivesARestart(t *testing.T) {
	w := withBusybox(t, wideGraph)
	want := w.build("//:all").Targets
	for name, keepsData := range map[string]bool{"with its data": true, "emptied": false} {
		t.Run(name, func(t *testing.T) {
			data := t.TempDir()
			server := startServer(t, remotetest.Buildbox, data)
			flags := []string{"--remote-exec=" + server.URL, "--remote-platform=OSFamily=linux", "//:all"}
			cmd := w.clone().command(append([]string{"build", "--json", "-j1"}, flags...)...)
			var stdout, log bytes.Buffer
			cmd.Stdout = &stdout
			progress, err := cmd.StderrPipe()
			check(t, err)
			check(t, cmd.Start())
			restarted := false
			for lines := bufio.NewScanner(progress); lines.Scan(); {
				if log.WriteString(lines.Text() + "\n"); !restarted && strings.HasPrefix(lines.Text(), "[100/") {
					restarted = true
					if server.Stop(); !keepsData {
						toolOutput(t, data, "find", ".", "-mindepth", "1", "-delete")
					}
					check(t, server.Start())
				}
			}
			if err := cmd.Wait(); err != nil || !restarted {
				t.Fatalf("restarted: %v; %v\n%s", restarted, err, &log)
			}
			var got built
			check(t, json.Unmarshal(stdout.Bytes(), &got))
			if !maps.Equal(got.Targets, want) || len(got.Ran) != len(want) {
				t.Errorf("%d targets ran, and gave\n%v\nwant\n%v", len(got.Ran), got.Targets, want)
			}
			if keepsData {
				w.clone().wantRan(nil, flags...)
			}
		})
	}
}

func TestSystemRemoteCommands(t *testing.T) {
	remote := "--remote-exec=" + startServer(t, remotetest.Buildbox, t.TempDir()).URL
	w := withBusybox(t, `
where = "cat /etc/debian_version > $@; test -e /usr/bin/buildbox-casd && echo worker >> $@ || echo here >> $@"
genrule(name = "far", outs = ["o"], cmd = where + "; echo a warning >&2")
genrule(name = "near", outs = ["o"], cmd = where, tags = ["local"])
genrule(name = "rooted", outs = ["o"], cmd = "id -u > $@", root = ":root")
[[
    genrule(name = "fails" + n, outs = ["o"], cmd = "echo one; echo two >&2; echo three; exit 7", root = root),
    genrule(name = "forgets" + n, outs = ["output"], cmd = ": > $@t", root = root),
    genrule(name = "hangs" + n, outs = ["o"], cmd = "sleep 100", timeout = 1, root = root),
] for n, root in [("", None), ("_rooted", ":root")]]
genrule(name = "random", outs = ["o"], cmd = "head -c 16 /dev/urandom > $@")
write_file(name = "script", content = "#!/bin/sh\ntest \"$1\" = 'a b'")
sh_test(name = "test", src = ":script", args = ["a b"])
`)
	w.fails(0, []string{"a warning"}, "build", remote, "//:far", "//:near", "//:rooted")
	if !strings.HasSuffix(w.read("forge-out/far/o"), "worker\n") || !strings.HasSuffix(w.read("forge-out/near/o"), "here\n") {
		t.Error("a command ran in the wrong place")
	}
	// The platform is in the key of a command on the worker's tools, and not of one with a root.
	w.wantRan([]string{"//:far"}, remote, "--remote-platform=OSFamily=linux", "//:far", "//:near", "//:rooted")
	w.wantRan([]string{"//:far"}, "//:far", "//:near", "//:rooted")
	for _, n := range []string{"", "_rooted"} {
		w.fails(1, []string{"on a worker", "exit status 7", "one\n  two\n  three"}, "build", remote, "//:fails"+n)
		w.fails(1, []string{"did not make forge-out/forgets" + n + "/output", "outputt"}, "build", remote, "//:forgets"+n)
		w.fails(1, []string{"timed out after 1s"}, "build", remote, "//:hangs"+n)
	}
	w.ok("test", remote, "//:test")
	w.fails(1, []string{"//:random", "not reproducible"}, "verify", remote, "//:random")
}
