//go:build system

package e2e

import (
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"forge/engine/digest"
)

// An account runs forge on a copy of the examples, as an ordinary user who reaches the machine's mirror.
type account struct {
	*workspace
	umask      string
	credential *syscall.Credential // nil for the user who runs the tests
}

// newAccount returns the n-th user with subordinate ids when the tests run as root, and else their own user.
func newAccount(t *testing.T, n int) *account {
	a := &account{workspace: newExamples(t), umask: "022"}
	scratch := filepath.Dir(a.root)
	a.env = append(os.Environ(), isolation(scratch)...)
	check(t, os.Remove(a.path("forge.lock"))) // mirrors drop what it names
	program, err := exec.LookPath("forge")
	check(t, err)
	binary, err := os.ReadFile(program)
	check(t, err)
	check(t, os.WriteFile(scratch+"/forge", binary, 0o755))
	if os.Geteuid() != 0 {
		return a
	}
	a.credential = ordinaryUser(t, n)
	uid, gid := int(a.credential.Uid), int(a.credential.Gid)
	check(t, os.Chmod(filepath.Dir(scratch), 0o755))
	check(t, filepath.WalkDir(scratch, func(p string, _ fs.DirEntry, _ error) error { return os.Lchown(p, uid, gid) }))
	return a
}

// ordinaryUser returns the nth user who has subordinate ids, counting from 0.
func ordinaryUser(t *testing.T, n int) *syscall.Credential {
	table, _ := os.ReadFile("/etc/subuid")
	var users []*user.User
	for line := range strings.Lines(string(table)) {
		name, _, _ := strings.Cut(line, ":")
		if u, err := user.Lookup(name); err == nil && u.Uid != "0" {
			users = append(users, u)
		}
	}
	if n >= len(users) {
		t.Fatalf("run as root, this test needs %d users in /etc/subuid; useradd makes them", n+1)
	}
	uid, _ := strconv.Atoi(users[n].Uid)
	gid, _ := strconv.Atoi(users[n].Gid)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}

// forge runs forge, which must exit with code and print each of want.
func (a *account) forge(t *testing.T, code int, want []string, args ...string) outcome {
	t.Helper()
	cmd := exec.Command("sh", append([]string{"-c", "umask " + a.umask + `; exec ../forge "$@"`, "sh"}, args...)...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = a.root, a.env, &syscall.SysProcAttr{Credential: a.credential}
	o := finish(t, cmd)
	missing := slices.DeleteFunc(slices.Clone(want), func(text string) bool { return strings.Contains(o.stdout+o.stderr, text) })
	if o.code != code || len(missing) > 0 {
		t.Fatalf("forge %q: exit code %d, want %d; missing %q\n%s%s", args, o.code, code, missing, o.stdout, o.stderr[max(0, len(o.stderr)-6000):])
	}
	return o
}

func (a *account) make(t *testing.T, args ...string) (b built) {
	t.Helper()
	check(t, json.Unmarshal([]byte(a.forge(t, 0, nil, append([]string{"build", "--json"}, args...)...).stdout), &b))
	return b
}

func (a *account) replace(t *testing.T, name, old, new string) {
	t.Helper()
	text := a.read(name)
	if !strings.Contains(text, old) {
		t.Fatalf("no %q in %s", old, name)
	}
	a.write(name, strings.Replace(text, old, new, 1))
}

// serverBuild puts a server on top of the example, and deletes one of its files. It boots from a stick while the example
// is in the CD drive.
const serverBuild = `
apt_packages(name = "packages", repos = ["//livecd:debian"], packages = ["openssh-server", "ssl-cert", "systemd"])
rootfs(name = "root", base = "//livecd:rootfs", packages = ":packages", cmd = "rm /usr/share/doc/pciutils/copyright")
tar(name = "tar", srcs = [":root"])
oci_image(name = "oci", root = ":root")
squashfs(name = "squashfs", src = ":root", tools = "//livecd:tools")
live_iso(name = "iso", root = ":root", tools = "//livecd:tools", cmdline = 'note="a b $c"', files = {"BUILD.star": "extra"})
boot_test(name = "boot_test", iso = ":iso", firmware = ["uefi"], media = ["usb"], disks = ["//livecd:iso", "BUILD.star"], expect = "all is well", cmd = """
    set -x
    test -z "$(dpkg --audit)"
    test "$(dpkg --verify pciutils)" = "missing     /usr/share/doc/pciutils/copyright"
    test -s /etc/ssh/ssh_host_ed25519_key -a -s /etc/ssl/private/ssl-cert-snakeoil.key -a -s /etc/machine-id
    systemctl is-active ssh
    test -z "$(systemctl --failed --no-legend)"
    grep -F '"note=a b $c"' /proc/cmdline
    head -c 512 /run/live/medium/extra/BUILD.star | cmp -n 512 - /dev/vdb
    set +x
    echo all is well
""")
genrule(name = "audit", root = "//livecd:rootfs", outs = ["report"], cmd = "(dpkg --audit; dpkg --verify) >$@ 2>&1")
`

func TestSystemLiveCD(t *testing.T) {
	example := []string{"//livecd:iso", "//livecd:oci", "//livecd:sbom"}
	server := []string{"//server:tar", "//server:oci", "//server:squashfs", "//server:iso"}
	first := newAccount(t, 0)
	first.write("examples/server/BUILD.star", serverBuild)
	first.forge(t, 0, nil, "lock", "//livecd:all", "//server:all")
	first.make(t, example...)
	want := first.make(t, slices.Concat(example, server)...)

	t.Run("dpkg finds nothing amiss", func(t *testing.T) {
		first.make(t, "//server:audit")
		if report := first.read("forge-out/server/audit/report"); report != "" {
			t.Error(report)
		}
	})

	t.Run("the ISO's squashfs is the root", func(t *testing.T) {
		needRoot(t, "to make devices and give files away")
		image := filepath.Join(t.TempDir(), "image")
		toolOutput(t, first.root, "xorriso", "-osirrox", "on", "-indev", "forge-out/server/iso/iso.iso", "-extract", "/live/filesystem.squashfs", image)
		checkReaders(t, image, treeInFile(t, first.path("forge-out/server/tar/tar.tar")))
	})

	t.Run("holds no identity or log", func(t *testing.T) {
		files := tarMembers(t, first.path("forge-out/server/tar/tar.tar"))
		for name, m := range files {
			logged := strings.HasPrefix(name, "var/log/") || name == "etc/machine-id"
			if strings.Contains(name, "ssh_host_") || strings.Contains(name, "snakeoil.") || strings.HasSuffix(name, "aux-cache") || logged && m.Size > 0 {
				t.Errorf("the image holds %s", name)
			}
		}
		if shadow := string(files["etc/shadow"].Data); !strings.Contains(shadow, "sshd:!*:3652:") {
			t.Errorf("the user sshd is not dated at the epoch:\n%s", shadow)
		}
		check(t, filepath.Walk(first.cache(), func(p string, info fs.FileInfo, err error) error {
			if err != nil || !info.Mode().IsRegular() || info.Size() > 8<<10 {
				return err
			}
			data, err := os.ReadFile(p)
			if line, _, _ := strings.Cut(string(data), "\n"); strings.HasSuffix(line, "PRIVATE KEY-----") {
				t.Errorf("%s is a private key", p)
			}
			return err
		}))
	})

	// Only now, because QEMU's firmware comes with a sample key.
	t.Run("boots", func(t *testing.T) {
		printed := first.forge(t, 0, nil, "test", "//livecd:boot_test", "//livecd:netboot_test", "//server:boot_test").stderr
		if strings.Contains(printed, "passed in 0.") {
			t.Errorf("a boot's time is not its test's:\n%s", printed)
		}
	})

	t.Run("another user gets the same bytes", func(t *testing.T) {
		second := newAccount(t, 1)
		second.umask, second.env = "077", append(second.env, "TZ=Asia/Kathmandu", "LC_ALL=tr_TR.UTF-8", "LANG=tr_TR.UTF-8")
		second.write("examples/server/BUILD.star", serverBuild)
		second.write("forge.lock", first.read("forge.lock"))
		for label, got := range second.make(t, slices.Concat([]string{"-j", "5"}, example, server)...).Targets {
			if got != want.Targets[label] {
				t.Errorf("%s is %v for one user and %v for another", label, want.Targets[label], got)
			}
		}
		const iso = "forge-out/livecd/iso/iso.iso"
		if a, b := digestOfFile(t, first.path(iso)), digestOfFile(t, second.path(iso)); a != b {
			t.Errorf("the ISO files are %v and %v", a, b)
		}
	})

	t.Run("a setting redoes nothing costly", func(t *testing.T) {
		first.replace(t, "examples/livecd/BUILD.star", `"WARN"`, `"INFO"`)
		steps := first.forge(t, 0, []string{"write ISO"}, "build", "//livecd:iso").stderr
		for _, costly := range []string{"//livecd:base", "rootfs ldconfig", "compress nccl", "compress packages", "make boot loaders"} {
			if strings.Contains(steps, costly) {
				t.Errorf("%q ran again:\n%s", costly, steps)
			}
		}
	})
}

func digestOfFile(t *testing.T, name string) digest.Blob {
	f, err := os.Open(name)
	check(t, err)
	defer f.Close()
	b, err := digest.Read(f)
	check(t, err)
	return b
}
