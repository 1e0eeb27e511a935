//go:build system

package e2e

import (
	"strings"
	"testing"

	"forge/rules/format/archive/archivetest"
	"forge/rules/format/elf/elftest"
	"forge/rules/package/apt/apttest"
)

// mockPackage returns a package of the mock repository, and perhaps a postinst for it.
func mockPackage(name, version, depends, postinst string, files ...archivetest.Member) apttest.Package {
	p := apttest.Package{Name: name, Version: version, Fields: []string{"Depends: " + depends}}
	control := "Package: " + name + "\nVersion: " + version + "\nArchitecture: amd64\nMaintainer: mock\nDescription: mock\nDepends: " + depends + "\n"
	script := archivetest.File("postinst", "#!/bin/sh -e\n"+postinst+"\n")
	script.Mode = 0o755
	var members []archivetest.Member
	for _, f := range files { // dpkg makes no folder that a package does not list
		for i, c := range f.Name {
			if c == '/' {
				members = append(members, archivetest.Dir(f.Name[:i]))
			}
		}
		members = append(members, f)
	}
	p.Deb = archivetest.Ar(
		archivetest.File("debian-binary", "2.0\n"),
		archivetest.File("control.tar", archivetest.Tar(archivetest.File("control", control), script)),
		archivetest.File("data.tar", archivetest.Tar(members...)))
	return p
}

// moduleOverlayBuild adds a module without dpkg, as a live CD with a prebuilt driver does.
const moduleOverlayBuild = `
genrule(name = "module", root = "//livecd:rootfs_nvidia", outs = ["lib/"],
        cmd = "v=$$(ls /lib/modules); mkdir -p $@/modules/$$v/extra; cp /lib/modules/$$v/updates/dkms/nvidia.ko $@/modules/$$v/extra/copy.ko")
write_file(name = "blacklist", out = "blacklist.conf", content = "blacklist nouveau\n")
rootfs(name = "root", base = "//livecd:rootfs_nvidia", overlays = {":module": "/", ":blacklist": "/etc/modprobe.d"})
genrule(name = "derived", root = ":root", outs = ["derived"], cmd = "(cat /lib/modules/*/modules.dep; lsinitramfs /initrd.img) >$@")
boot_test(name = "boot_test", iso = "//livecd:iso_nvidia", expect = "libnccl.so.2", cmd = """
    grep -x '12.*' /etc/debian_version
    modprobe nvidia
    test -z "$(modinfo -F signer nvidia)$(dpkg --audit)"
    ldconfig -p | grep libnccl
""")
`

// TestSystemNVIDIAImage builds :iso_nvidia from the real Debian 12 and a mock of NVIDIA's repository, whose driver is
// an empty module that DKMS really compiles.
func TestSystemNVIDIAImage(t *testing.T) {
	needLong(t)
	const driver, source, lib = "580.65.06", "usr/src/nvidia-580.65.06/", "usr/lib/x86_64-linux-gnu/"
	key := apttest.NewKey()
	files := apttest.Repo{Key: key, Packages: []apttest.Package{
		mockPackage("libnccl2", "2.28.9-1+cuda13.0", "libc6", "",
			archivetest.File(lib+"libnccl.so.2.28.9", elftest.NCCL("2.28.9+cuda13.0").Bytes())),
		mockPackage("nvidia-driver-cuda", driver+"-1", "nvidia-kernel-open-dkms", "",
			archivetest.File(lib+"libcuda.so."+driver, elftest.Object{Soname: "libcuda.so.1"}.Bytes()),
			archivetest.File(lib+"libnvidia-ml.so."+driver, elftest.Object{Soname: "libnvidia-ml.so.1"}.Bytes())),
		mockPackage("nvidia-kernel-open-dkms", driver+"-1", "dkms", "/usr/lib/dkms/common.postinst nvidia "+driver,
			archivetest.File(source+"dkms.conf", "PACKAGE_NAME=nvidia\nPACKAGE_VERSION="+driver+"\nBUILT_MODULE_NAME=nvidia\nDEST_MODULE_LOCATION=/updates\nAUTOINSTALL=yes\n"),
			archivetest.File(source+"Makefile", "obj-m := nvidia.o\n"),
			archivetest.File(source+"nvidia.c", "#include <linux/module.h>\nMODULE_LICENSE(\"GPL\");\nMODULE_VERSION(\""+driver+"\");\n")),
	}}.Files()
	files["3bf863cc.pub"] = key.Armored()
	mock := "--define=nvidia_repo=" + apttest.Serve(t, files).URL

	a := newAccount(t, 0)
	a.env = append(a.env, "no_proxy=127.0.0.1")
	a.write("examples/more/BUILD.star", moduleOverlayBuild)
	a.forge(t, 1, []string{"EB693B3035CD5710E231E123A4B469963BF863CC"}, "lock", mock, "//livecd:iso_nvidia")
	a.replace(t, "examples/livecd/VERSIONS", "EB693B3035CD5710E231E123A4B469963BF863CC", key.Fingerprint())
	a.forge(t, 0, nil, "lock", mock, "//livecd:iso_nvidia")
	a.forge(t, 0, nil, "test", mock, "//more:boot_test", "//more:derived")
	a.make(t, mock, "//more:derived")
	for _, want := range []string{"extra/copy.ko:", "etc/modprobe.d/blacklist.conf"} {
		if !strings.Contains(a.read("forge-out/more/derived/derived"), want) {
			t.Errorf("neither modules.dep nor the initramfs has %s", want)
		}
	}
	a.forge(t, 0, nil, "verify", mock, "//livecd:rootfs_nvidia")
}
