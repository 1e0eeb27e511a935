//go:build system

package e2e

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"forge/engine/sandbox"
)

func TestSystemWaysToBoot(t *testing.T) {
	needLong(t)
	ways, err := os.ReadFile("testdata/ways_to_boot.star")
	check(t, err)
	a := newAccount(t, 0)
	a.write("examples/ways/BUILD.star", string(ways))
	a.write("examples/wrong/BUILD.star", wrongBootBuild)
	a.forge(t, 0, nil, "lock", "//livecd:all")
	t.Run("boots", func(t *testing.T) { t.Log(a.forge(t, 0, nil, "test", "//ways:all").stderr) })
	t.Run("mistakes", func(t *testing.T) {
		a.forge(t, 1, []string{"GRUB cannot read //wrong:unclosed"}, "build", "//wrong:unclosed_iso")
		a.forge(t, 1, []string{"//wrong:no_words failed", "end the linux line"}, "test", "//wrong:no_words")
		a.forge(t, 1, []string{`grub_cfg has no "Of"`}, "test", "//wrong:no_entry")
		a.forge(t, 1, []string{"//wrong:stops failed in", `the console did not show "login"`}, "test", "//wrong:stops")
	})
	t.Run("terminal", func(t *testing.T) {
		a.runOnTerminal(t, []string{"run", "//livecd:iso"}, []turn{
			{"", "Memory test"}, {"", "root@livecd"}, {"echo $((6*7))nd\n", "42nd"}, {"\x01x", "QEMU: Terminated"},
		})
	})
}

const wrongBootBuild = `
write_file(name = "unclosed", content = "menuentry x {")
write_file(name = "off", content = "menuentry Halt { halt }")
[live_iso(name = n + "_iso", root = "//livecd:rootfs", tools = "//livecd:tools", grub_cfg = ":" + n) for n in ["unclosed", "off"]]
boot_test(name = "no_words", iso = ":off_iso", cmd = "true")
boot_test(name = "no_entry", iso = ":off_iso", entry = "Of", expect = "login")
boot_test(name = "stops", iso = ":off_iso", expect = "login")
`

// runOnTerminal runs forge, which must succeed once the turns are over.
func (a *account) runOnTerminal(t *testing.T, args []string, turns []turn) {
	master, terminal, err := sandbox.OpenTerminal()
	check(t, err)
	defer master.Close()
	cmd := exec.Command("../forge", args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = a.root, a.env, &syscall.SysProcAttr{Credential: a.credential}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	check(t, cmd.Start())
	check(t, terminal.Close())
	defer time.AfterFunc(20*time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
	converse(t, master, turns)
	check(t, cmd.Wait())
}

// signedBuild has the kernel's own sign-file sign the same module, and boots on a machine that does not trust the key.
const signedBuild = `
genrule(name = "by_sign_file", srcs = ["mok.key", "//livecd:mok.pem"], root = "//livecd:base_gpu", outs = ["module"], cmd = """
    xz -dc /lib/modules/*/updates/dkms/nvidia-current.ko.xz >$@
    /usr/lib/linux-kbuild-*/scripts/sign-file sha256 $(SRCS) $@""")
genrule(name = "by_forge", root = "//livecd:rootfs_gpu", outs = ["module"], cmd = "xz -dc /lib/modules/*/updates/dkms/nvidia-current.ko.xz >$@")
boot_test(name = "untrusted", iso = "//livecd:iso_gpu", firmware = ["secure-boot"], cmd = "! modprobe nvidia", expect = "Key was rejected by service")
`

// TestSystemGPUImageUnderSecureBoot has DKMS compile Debian's real driver.
func TestSystemGPUImageUnderSecureBoot(t *testing.T) {
	needLong(t)
	a := newAccount(t, 0)
	key, certificate := newModuleKey(t)
	a.write("examples/signed/BUILD.star", signedBuild)
	a.write("examples/signed/mok.key", key)
	a.write("examples/livecd/mok.pem", certificate)
	a.forge(t, 0, nil, "lock", "//livecd:boot_test_gpu")
	a.forge(t, 0, []string{"these modules are unsigned: nvidia-current,", "the GPUs will have no driver"}, "build", "//livecd:iso_gpu")

	withKey := "--define=module_key=" + a.path("examples/signed/mok.key")
	if printed := a.forge(t, 0, nil, "test", withKey, "//livecd:boot_test_gpu", "//signed:all").stderr; strings.Contains(printed, "are unsigned") {
		t.Errorf("the signed image has a warning:\n%s", printed)
	}
	if a.read("forge-out/signed/by_forge/module") != a.read("forge-out/signed/by_sign_file/module") {
		t.Error("sign-file gives other bytes")
	}
}
