package e2e

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

const refusedBuildFile = `
write_file(name = "builtin", content = "x")
genrule(name = "command", srcs = [":builtin"], outs = ["o"], cmd = "cp $< $@")`

// withoutNamespaces runs cmd in a user namespace of its own, in which no more can be made.
func withoutNamespaces(t *testing.T, cmd *exec.Cmd) outcome {
	cmd.Args = append([]string{"sh", "-c", `echo 0 > /proc/sys/user/max_user_namespaces && exec "$@" || exit $?`, "sh", cmd.Path}, cmd.Args[1:]...)
	cmd.Path = "/bin/sh"
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	o := finish(t, cmd)
	if strings.Contains(o.stderr, "max_user_namespaces: Read-only") {
		t.Skip("/proc/sys is read-only here")
	}
	return o
}

// withoutMounts runs cmd where namespaces can be made but mount is denied, as under Ubuntu's AppArmor policy.
func withoutMounts(t *testing.T, cmd *exec.Cmd) outcome {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_MOUNT, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EACCES)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	// The filter belongs to this thread and its children. Staying locked, the thread ends with the test.
	runtime.LockOSThread()
	check(t, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(program))); errno != 0 {
		t.Fatal(errno)
	}
	return finish(t, cmd)
}

func TestRefusedSandbox(t *testing.T) {
	needSandbox(t)
	files := map[string]string{"BUILD.star": refusedBuildFile}
	digest := newWorkspace(t, files).build("//:builtin").Targets["//:builtin"].Digest
	for cause, run := range map[string]func(*testing.T, *exec.Cmd) outcome{
		"create namespaces":          withoutNamespaces,
		"mount /: permission denied": withoutMounts,
	} {
		t.Run(strings.Fields(cause)[0], func(t *testing.T) {
			w := newWorkspace(t, files)
			if o := run(t, w.command("build", "--json", "//:builtin")); o.code != 0 || !strings.Contains(o.stdout, digest) {
				t.Errorf("built-in rule: %+v", o)
			}
			o := run(t, w.command("build", "//:command"))
			for _, want := range []string{cause, "apparmor_restrict_unprivileged_userns=0", "seccomp=unconfined", "--no-sandbox"} {
				if o.code != 1 || !strings.Contains(o.stderr, want) {
					t.Errorf("no %q in %+v", want, o)
				}
			}
			if o := run(t, w.command("build", "--no-sandbox", "//:command")); o.code != 0 {
				t.Errorf("--no-sandbox: %+v", o)
			}
		})
	}
}
