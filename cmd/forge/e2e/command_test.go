package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// writeTool puts a script on the workspace's PATH, behind a link as Debian's alternatives are.
func (w *workspace) writeTool(name, script string) (file string) {
	w.t.Helper()
	dir := filepath.Join(filepath.Dir(w.root), "tools")
	check(w.t, os.MkdirAll(dir+"/bin", 0o755))
	check(w.t, os.WriteFile(dir+"/"+name+".real", []byte("#!/bin/sh\n"+script+"\n"), 0o755))
	if _, err := os.Lstat(dir + "/bin/" + name); err != nil {
		check(w.t, os.Symlink("../"+name+".real", dir+"/bin/"+name))
	}
	w.env = append(w.env, "PATH="+dir+"/bin")
	return dir + "/" + name + ".real"
}

func TestReplacedHostToolRerunsTheStep(t *testing.T) {
	needSandbox(t)
	t.Parallel()
	w := newWorkspace(t, map[string]string{"BUILD.star": `genrule(name = "g", outs = ["o"], cmd = "greet > $@", host_tools = ["greet"])`})
	then := time.Now().Add(-time.Hour)
	for _, word := range []string{"one", "two"} {
		check(t, os.Chtimes(w.writeTool("greet", "echo "+word), then, then))
		time.Sleep(30 * time.Millisecond) // until the file's stamp is trusted
		if ran := w.build("//:g").Ran; len(ran) != 1 || w.read("forge-out/g/o") != word+"\n" {
			t.Errorf("with %q, ran %v and made %q", word, ran, w.read("forge-out/g/o"))
		}
		if ran := w.build("//:g").Ran; len(ran) != 0 {
			t.Errorf("ran %v again", ran)
		}
	}
	if why := w.ok("explain", "//:g").stdout; !strings.Contains(why, "/greet.real") {
		t.Errorf("the explanation does not name the tool:\n%s", why)
	}
}

func TestFailureCanBeReplayed(t *testing.T) {
	needSandbox(t)
	t.Parallel()
	w := newWorkspace(t, map[string]string{
		"BUILD.star": `genrule(name = "g", srcs = ["a b"], outs = ["o"], env = {"V": "v"}, cmd = "cat $<; echo $$V; exit 3")`,
		"a b":        "then\n",
	})
	for _, flags := range [][]string{nil, {"--no-sandbox"}} {
		w.write("a b", "then\n")
		failure := w.fails(1, []string{"exit status 3", "command: cat 'a b'; echo $V; exit 3", "  then\n  v"}, append(flags, "build", "//:g")...)
		w.write("a b", "now\n")
		// The line works as printed, from anywhere.
		line := regexp.MustCompile(`forge --cache-dir .*`).FindString(failure.stderr)
		replay := func(more, input string) outcome {
			cmd := exec.Command("sh", "-c", line+more)
			cmd.Dir, cmd.Env, cmd.Stdin = t.TempDir(), []string{"PATH=" + os.Getenv("PATH")}, strings.NewReader(input)
			return finish(t, cmd)
		}
		if o := replay("", ""); o.code != 1 || o.stdout != "then\nv\n" || !strings.Contains(o.stderr, "exit status 3") {
			t.Errorf("%s: %+v", line, o)
		}
		if o := replay(" --shell", `ls; eval "$FORGE_COMMAND"; echo $?`+"\n"); o.code != 0 || o.stdout != "a b\nforge-out\nthen\nv\n3\n" {
			t.Errorf("%s --shell: %+v", line, o)
		}
	}
}

// startGated starts a step that waits at a gate, and then runs more. The gate is a fifo beside a host tool,
// and what passes through it is no part of the key.
func startGated(t *testing.T, more string) (w *workspace, build *exec.Cmd, open func()) {
	needSandbox(t)
	t.Parallel()
	w = newWorkspace(t, map[string]string{"in": "first\n"})
	prefix := filepath.Join(filepath.Dir(w.root), "gate")
	w.write("BUILD.star", `genrule(name = "g", srcs = ["in"], outs = ["o"], cmd = "echo start > $@; gate; `+more+` >> $@", host_tools = ["`+prefix+`/bin/gate", "greet"])`)
	w.writeTool("greet", "echo one")
	check(t, os.MkdirAll(prefix+"/bin", 0o755))
	check(t, os.WriteFile(prefix+"/bin/gate", []byte("#!/bin/sh\nread line < '"+prefix+"/fifo'\n"), 0o755))
	check(t, syscall.Mkfifo(prefix+"/fifo", 0o644))
	fifo, err := os.OpenFile(prefix+"/fifo", os.O_RDWR, 0)
	check(t, err)
	t.Cleanup(func() { _ = fifo.Close() })
	return w, w.startUntilWritten("start\n"), func() {
		_, err := fifo.WriteString(strings.Repeat("\n", 10)) // for later runs too
		check(t, err)
	}
}

// startUntilWritten starts building //:g, and returns once its command has written a file with that content.
func (w *workspace) startUntilWritten(content string) *exec.Cmd {
	build := w.command("build", "//:g")
	check(w.t, build.Start())
	w.t.Cleanup(func() { _ = build.Process.Kill() })
	for deadline := time.Now().Add(time.Minute); len(filesHolding(w.cache(), content)) == 0; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.t.Fatal("the step never began")
		}
	}
	return build
}

func (w *workspace) expectBuilds(want string) {
	w.t.Helper()
	if w.ok("build", "//:g"); w.read("forge-out/g/o") != want {
		w.t.Errorf("made %q, want %q", w.read("forge-out/g/o"), want)
	}
}

func TestInputEditedDuringItsStep(t *testing.T) {
	w, build, open := startGated(t, "cat $<")
	w.write("in", "other\n")
	open()
	check(t, build.Wait())
	w.write("in", "first\n")
	w.expectBuilds("start\nfirst\n")
	w.write("in", "other\n")
	w.expectBuilds("start\nother\n")
}

func TestHostToolEditedDuringItsStep(t *testing.T) {
	w, build, open := startGated(t, "greet")
	w.writeTool("greet", "echo two")
	open()
	check(t, build.Wait())
	w.writeTool("greet", "echo one")
	w.expectBuilds("start\none\n")
}

func TestBuildKilledWhileAStepWrites(t *testing.T) {
	w, build, open := startGated(t, "cat $<")
	check(t, build.Process.Kill())
	_ = build.Wait()
	open()
	w.expectBuilds("start\nfirst\n")
}

func TestTruncatedBlobsAreMadeAgain(t *testing.T) {
	needSandbox(t)
	t.Parallel()
	w := newWorkspace(t, map[string]string{"in": "source\n", "BUILD.star": `
genrule(name = "upper", srcs = ["in"], outs = ["o"], cmd = "tr a-z A-Z < $< > $@")
genrule(name = "g", srcs = [":upper"], outs = ["o"], cmd = "cat $< > $@; echo " + option("word", "") + " >> $@")`})
	w.expectBuilds("SOURCE\n\n")
	blobs := slices.Concat(filesHolding(w.cache(), "source\n"), filesHolding(w.cache(), "SOURCE\n"))
	if len(blobs) != 2 {
		t.Fatalf("found %v", blobs)
	}
	for _, blob := range blobs {
		check(t, os.Chmod(blob, 0o644))
		check(t, os.Truncate(blob, 3))
	}
	if ran := w.build("--define", "word=new", "//:g").Ran; len(ran) != 2 || w.read("forge-out/g/o") != "SOURCE\nnew\n" {
		t.Errorf("ran %v and made %q", ran, w.read("forge-out/g/o"))
	}
}

// Parallel forks can hold a program open for writing just as another step starts it.
func TestFreshProgramsRun(t *testing.T) {
	needSandbox(t)
	t.Parallel()
	w := newWorkspace(t, map[string]string{"BUILD.star": `
for i in range(12):
    write_file(name = "tool%d" % i, content = "#!/bin/sh\necho %d\n" % i, executable = True)
    genrule(name = "g%d" % i, tools = [":tool%d" % i], outs = ["o"], cmd = "$(location :tool%d) > $@" % i)`})
	w.ok("build", "-j", "8", "//:all")
	w.ok("build", "-j", "8", "--no-sandbox", "//:all")
}

func TestScriptNamedLikeAnOption(t *testing.T) {
	needSandbox(t)
	w := newWorkspace(t, map[string]string{"BUILD.star": `sh_test(name = "t", src = "-t.sh")`, "-t.sh": "true"})
	w.ok("test", "//:t")
}
