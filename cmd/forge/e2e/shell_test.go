package e2e

import (
	"bytes"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"forge/engine/sandbox"
	"forge/engine/sandbox/gpu/gputest"
)

// newShellWorkspace has a small root of this machine's programs in every form.
func newShellWorkspace(t *testing.T) *workspace {
	needSandbox(t)
	w := newWorkspace(t, map[string]string{"root/srv/mark": "mark\n", "show.sh": `echo "$A $B $HOME $*"; cat /srv/mark; exit ${CODE:-0}`, "BUILD.star": `
tar(name = "tar", srcs = ["root"])
oci_image(name = "image", root = "root", env = {"A": "image", "B": "image", "HOME": "/nowhere"}, workdir = "/srv")
rootfs(name = "on_image", base = ":image")
[sh_test(name = "in_" + root, src = "show.sh", root = ":" + root, env = {"B": "own"}, args = ["first"]) for root in ["image", "on_image"]]
`})
	check(t, machinesPrograms(t, "/bin/bash", "/bin/cat", "/bin/sleep", "/bin/stty").Write(w.path("root")))
	return w
}

// needSuperuser skips a test for a user who cannot be the superuser in a sandbox.
func (w *workspace) needSuperuser() {
	w.env = append(w.env, "PATH="+os.Getenv("PATH"))
	if o := w.run("shell", "root", "--", "cat"); strings.Contains(o.stderr, "subordinate ids") {
		w.t.Skip(o.stderr)
	}
}

func TestCommandInAnImageGetsItsEnvironment(t *testing.T) {
	t.Parallel()
	w := newShellWorkspace(t)
	for _, test := range []string{"//:in_image", "//:in_on_image"} {
		w.fails(0, []string{"image own /tmp first\n"}, "test", "--show-output", test)
		if o := w.fails(7, nil, "run", "--env=CODE=7", test, "--", "a  b"); o.stdout != "image own /tmp first a  b\nmark\n" {
			t.Errorf("forge run %s: %+v", test, o)
		}
	}
}

func TestShellEntersEveryFormOfRoot(t *testing.T) {
	t.Parallel()
	w := newShellWorkspace(t)
	w.needSuperuser()
	w.build("//:tar", "//:image")
	for root, want := range map[string]string{
		"root": "/ ", "forge-out/tar/tar.tar": "/ ", "//:tar": "/ ", "forge-out/image": "/srv image", "//:image": "/srv image", "//:on_image": "/srv image",
	} {
		cmd := w.command("shell", root)
		cmd.Stdin = strings.NewReader(`echo "$UID $PWD $A"; cat /srv/mark; echo changed >/srv/mark; cat /srv/mark; exit 5`)
		if o := finish(t, cmd); o.code != 5 || o.stdout != "0 "+want+"\nmark\nchanged\n" || strings.Contains(o.stderr, "error") {
			t.Errorf("%s: %+v", root, o)
		}
	}
	w.fails(1, []string{"neither bash nor sh"}, "shell", "root/srv")
	w.fails(2, []string{"no such file"}, "shell", "nothing")

	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	connect := ": </dev/tcp/" + strings.Replace(listener.Addr().String(), ":", "/", 1)
	w.fails(1, []string{"refused"}, "shell", "root", "--", "bash", "-c", connect)
	w.ok("shell", "--network", "root", "--", "bash", "-c", connect)

	w.env = append(w.env, "FORGE_GPU_ROOT="+gputest.New(t, "580.1", "/usr/lib64", "H100").Root)
	for _, args := range [][]string{{"shell", "root", "--", "bash", "-c", "cat /dev/nvidia0"}, {"run", "//:in_image"}} {
		w.write("show.sh", "cat /dev/nvidia0")
		if o := w.ok(append([]string{"--gpus=1"}, args...)...); o.stdout != "GPU-a0\n" {
			t.Errorf("%q: %+v", args, o)
		}
	}
}

// A turn is what a user types, and what the user then waits for.
type turn struct{ typed, awaited string }

func converse(t *testing.T, terminal io.ReadWriter, turns []turn) {
	for _, turn := range turns {
		_, err := io.WriteString(terminal, turn.typed)
		var seen []byte
		for b := make([]byte, 1); err == nil && !bytes.HasSuffix(seen, []byte(turn.awaited)); seen = append(seen, b[0]) {
			_, err = terminal.Read(b)
		}
		if err != nil {
			t.Fatalf("after %q: %v, and no %q in %q", turn.typed, err, turn.awaited, seen)
		}
	}
}

func TestShellHasATerminalOfItsOwn(t *testing.T) {
	t.Parallel()
	w := newShellWorkspace(t)
	w.needSuperuser()
	master, terminal, err := sandbox.OpenTerminal()
	check(t, err)
	defer master.Close()
	defer terminal.Close()
	check(t, unix.IoctlSetWinsize(int(terminal.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 33, Col: 111}))
	before, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
	check(t, err)
	cmd := w.command("shell", "root", "--env=PS1=ready>")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	check(t, cmd.Start())
	defer time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill(); terminal.Close() }).Stop()
	converse(t, master, []turn{
		{"", "ready>"}, {"stty size\n", "33 111"}, {"bash -c 'echo $((6*7)); exec sleep 100'\n", "42"}, {"\x03", "ready>"}, {"echo $?; exit 3\n", "130"},
	})
	_ = cmd.Wait()
	if after, _ := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS); cmd.ProcessState.ExitCode() != 3 || *after != *before {
		t.Errorf("%v; the terminal was %v and is %v", cmd.ProcessState, before, after)
	}
}
