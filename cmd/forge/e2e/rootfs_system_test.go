//go:build system

package e2e

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"forge/rules/format/archive/archivetest"
	"forge/rules/format/elf/elftest"
	"forge/rules/format/squashfs/squashfstest"
)

// tarMembers reads a tar file, with the contents of its small members.
func tarMembers(t *testing.T, name string) map[string]archivetest.Member {
	t.Helper()
	f, err := os.Open(name)
	check(t, err)
	defer f.Close()
	members := map[string]archivetest.Member{}
	for r := tar.NewReader(f); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return members
		}
		check(t, err)
		data, err := io.ReadAll(io.LimitReader(r, 256<<10))
		check(t, err)
		members[filepath.Clean(h.Name)] = archivetest.Member{Header: *h, Data: data}
	}
}

const rootfsMacros = `
def package(name, files = {}, postinst = None, preinst = None, **more):
    srcs, scripts = [], {}
    for i, (path, content) in enumerate(files.items()):
        write_file(name = "%s_%d" % (name, i), out = path, content = content)
        srcs.append(":%s_%d" % (name, i))
    for kind, text in [("postinst", postinst), ("preinst", preinst)]:
        if text:
            write_file(name = name + "_" + kind, content = "#!/bin/sh -e\n" + text + "\n", executable = True)
            scripts[kind] = ":%s_%s" % (name, kind)
    deb(name = name, srcs = srcs, scripts = scripts, version = "1", maintainer = "A <a@example.org>", description = name, **more)

def root(name = "root", base = "//base", **more):
    rootfs(name = name, base = base, **more)
    tar(name = name + "_tar", srcs = [":" + name], out = "root.tar")
`

// A rootfsCase is one package of a workspace that holds a small Debian system, //base.
type rootfsCase struct {
	*account
	*testing.T
	pkg string
}

func (c rootfsCase) declare(build string) {
	c.write("examples/"+c.pkg+"/BUILD.star", `load("//base:defs.star", "package", "root")`+"\n"+build)
}

// files builds a root of the macro and returns what it holds.
func (c rootfsCase) files(name string) map[string]archivetest.Member {
	c.Helper()
	c.make(c.T, "//"+c.pkg+":"+name+"_tar")
	return tarMembers(c.T, c.out(name+"_tar/root.tar"))
}

func (c rootfsCase) out(name string) string { return c.path("forge-out/" + c.pkg + "/" + name) }

func (c rootfsCase) holds(files map[string]archivetest.Member, name, text string) {
	c.Helper()
	if m, ok := files[name]; !ok || !strings.Contains(string(m.Data)+m.Linkname, text) {
		c.Errorf("no %q in %s, which is %.200q", text, name, string(m.Data)+m.Linkname)
	}
}

func (c rootfsCase) refused(name string, want ...string) {
	c.Helper()
	c.forge(c.T, 1, want, "build", "//"+c.pkg+":"+name)
}

// ociLayers returns the members of each layer of an uncompressed image.
func (c rootfsCase) ociLayers(name string) (layers []map[string]archivetest.Member) {
	c.make(c.T, "//"+c.pkg+":"+name)
	check(c.T, filepath.Walk(c.out(name), func(p string, info os.FileInfo, err error) error {
		if err == nil && filepath.Base(filepath.Dir(p)) == "sha256" && exec.Command("tar", "-tf", p).Run() == nil && info.Size() >= 1024 {
			layers = append(layers, tarMembers(c.T, p))
		}
		return err
	}))
	if len(layers) == 0 {
		c.Fatal("the image has no layers")
	}
	return layers
}

func TestSystemRootfs(t *testing.T) {
	a := newAccount(t, 0)
	a.write("examples/base/defs.star", rootfsMacros)
	a.write("examples/base/BUILD.star", `
apt_packages(name = "packages", repos = ["//livecd:debian"], packages = ["libstdc++6"], provided = ["gcc-14-base"])
rootfs(name = "base", packages = ":packages")`)
	a.forge(t, 0, nil, "lock", "//base", "//livecd:tools")
	for name, test := range map[string]func(rootfsCase){
		"merged_usr": testMergedUsr, "metadata": testMetadata, "shared_paths": testSharedPaths, "scripts": testScripts,
		"linker_cache": testLinkerCache, "secrets": testGeneratedKeys, "timestamp": testPlantedTimestamp, "large": testLargeSquashfs,
		"tar_base": testTarBase, "medium": testFilesOnTheMedium, "shrinks": testRemovedFilesLeaveTheISO, "edits": testEditsOfAnISO,
	} {
		t.Run(name, func(t *testing.T) { test(rootfsCase{a, t, name}) })
	}
}

func testMergedUsr(c rootfsCase) {
	c.declare(`
package("old", {"lib/x86_64-linux-gnu/x.txt": "x"})
package("older", {"lib/firmware/y.bin": "y"})
root(packages = [":old", ":older"], overlays = {":old_0": "/lib/more"}, remove = ["/lib/firmware"])
oci_image(name = "oci", root = ":root", compression = "none")`)
	files := c.files("root")
	c.holds(files, "lib", "usr/lib")
	c.holds(files, "usr/lib/x86_64-linux-gnu/x.txt", "x")
	c.holds(files, "usr/lib/more/lib/x86_64-linux-gnu/x.txt", "x")
	c.holds(files, "var/lib/dpkg/status", "Provides: gcc-14-base (= ")
	for _, layer := range c.ociLayers("oci") {
		if m, ok := layer["lib"]; ok && m.Typeflag != tar.TypeSymlink {
			c.Error("a layer has a folder lib")
		}
		if _, ok := layer["usr/lib/firmware/y.bin"]; ok {
			c.Error("a layer has what was to be removed")
		}
	}
}

func testMetadata(c rootfsCase) {
	const netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	setuid, grouped, capable := archivetest.File("setuid", "a"), archivetest.File("grouped", "b"), archivetest.File("capable", "c")
	setuid.Mode, grouped.Gid, capable.PAXRecords = 0o4755, 42, map[string]string{"SCHILY.xattr.security.capability": netRaw}
	c.write("examples/metadata/in.tar", string(archivetest.Tar(setuid, grouped, capable, archivetest.HardLink("same", "grouped"))))
	// The command moves them, so that they must make the trip through the sandbox.
	c.declare(`
unpack(name = "in", src = "in.tar")
root(overlays = {":in": "/srv/in"}, cmd = "mv /srv/in /srv/moved")
oci_image(name = "oci", root = ":root", compression = "none")
squashfs(name = "squashfs", src = ":root")`)
	verify := func(files map[string]archivetest.Member) {
		c.Helper()
		if files["srv/moved/setuid"].Mode != 0o4755 || files["srv/moved/grouped"].Gid != 42 || files["srv/moved/same"].Linkname != "srv/moved/grouped" ||
			files["srv/moved/capable"].PAXRecords["SCHILY.xattr.security.capability"] != netRaw {
			c.Errorf("got %+v", []archivetest.Member{files["srv/moved/setuid"], files["srv/moved/grouped"], files["srv/moved/capable"]})
		}
	}
	for range 2 { // the second time from the cache
		files := c.files("root")
		verify(files)
		if su, shadow := files["usr/bin/su"], files["usr/sbin/unix_chkpwd"]; su.Mode != 0o4755 || shadow.Mode != 0o2755 || shadow.Gid != 42 {
			c.Errorf("dpkg's own files are %+v and %+v", su.Header, shadow.Header)
		}
		merged := map[string]archivetest.Member{}
		for _, layer := range c.ociLayers("oci") {
			maps.Copy(merged, layer)
		}
		verify(merged)
		c.make(c.T, "//metadata:squashfs")
		squashfstest.Compare(c.T, treeInFile(c.T, c.out("root_tar/root.tar")), treeInFile(c.T, c.out("squashfs/squashfs.squashfs")))
		check(c.T, os.RemoveAll(c.path("forge-out/metadata")))
	}
}

func testSharedPaths(c rootfsCase) {
	c.declare(`
package("one", {"usr/share/x": "one", "usr/include/ipt_TTL.h": "upper"})
package("twin", {"usr/share/x": "one", "usr/include/ipt_ttl.h": "lower"})
package("two", {"usr/share/x": "two"})
package("heir", {"usr/share/x": "heir"}, fields = {"Replaces": "one"})
package("diverter", {"usr/share/x": "diverter"}, preinst = "dpkg-divert --rename /usr/share/x")
package("alias", {"bin/sed": "not sed"})
root("equal", packages = [":one", ":twin"])
root("different", packages = [":one", ":two"])
root("replaced", packages = [":one", ":heir"])
root("diverted", packages = [":one", ":diverter"])
root("chosen", packages = [":one", ":two"], override = {"/usr/share/x": "one"}, cmd = 'test -z "$(dpkg --verify one two)"')
root("against_base", packages = ":alias")`)
	files := c.files("equal")
	c.holds(files, "usr/share/x", "one")
	c.holds(files, "usr/include/ipt_TTL.h", "upper")
	c.holds(files, "usr/include/ipt_ttl.h", "lower")
	c.refused("different", "packages one and two differ at /usr/share/x")
	c.refused("against_base", "packages sed and alias differ at /usr/bin/sed")
	c.holds(c.files("replaced"), "usr/share/x", "heir")
	c.holds(c.files("diverted"), "usr/share/x.distrib", "one")
	c.holds(c.files("chosen"), "usr/share/x", "one")
}

func testScripts(c rootfsCase) {
	c.write("examples/scripts/windows.sh", "\ufeff#!/bin/bash\r\necho \"$GREETING\" >/srv/greeting\r\n")
	c.declare(`
package("blas", {"usr/lib/blas/libblas.so.3": "blas"},
        postinst = "update-alternatives --install /usr/lib/libblas.so.3 libblas.so.3 /usr/lib/blas/libblas.so.3 10")
package("app", {"usr/bin/app": ""}, fields = {"Pre-Depends": "blas"}, preinst = "cp /usr/lib/libblas.so.3 /srv/seen",
        postinst = "echo get app/answer | debconf-communicate >/srv/answer; chroot --userspec 1:1 / touch /tmp/by-anyone")
package("broken", {"usr/bin/broken": ""}, postinst = "echo the reason; false")
package("needy", {"usr/bin/needy": ""}, depends = ["absent"])
root(packages = [":app", ":blas"], debconf = ["app app/answer string forty two"], scripts = ["windows.sh"], env = {"GREETING": "a $b"})
root("failing", packages = ":broken")
root("incomplete", packages = ":needy")
root("purged", cmd = "dpkg --purge --force-depends libstdc++6")
root("asked_again", base = ":purged", packages = "//base:packages")`)
	files := c.files("root")
	c.holds(files, "usr/lib/libblas.so.3", "/etc/alternatives/libblas.so.3")
	c.holds(files, "etc/alternatives/libblas.so.3", "/usr/lib/blas/libblas.so.3")
	c.holds(files, "srv/seen", "blas")
	c.holds(files, "srv/answer", "forty two")
	c.holds(files, "srv/greeting", "a $b\n")
	if _, ok := files["usr/sbin/policy-rc.d"]; ok {
		c.Error("the image would start no service")
	}
	c.refused("failing", "the reason", "broken")
	c.refused("incomplete", "needy depends on absent")
	c.refused("asked_again", "the base has had libstdc++6 removed")
}

func testLinkerCache(c rootfsCase) {
	// Large enough that ldconfig gets it as a mount.
	c.write("examples/linker_cache/nccl/lib/libnccl.so.2.22.3", string(elftest.NCCL("2.22.3+cuda12.1").Bytes())+strings.Repeat("\x00", 16<<20))
	c.declare(`
write_file(name = "conf", out = "nccl.conf", content = "/opt/nccl/lib # not the default\n")
root(overlays = {"nccl": "/usr"})
root("elsewhere", overlays = {"nccl": "/opt/nccl", ":conf": "/etc/ld.so.conf.d"})
root("again", base = ":elsewhere", cmd = "cp /etc/ld.so.cache /srv/cache")
root("removed", base = ":root", remove = ["usr/lib/libnccl*"])`)
	files := c.files("root")
	c.holds(files, "etc/ld.so.cache", "/lib/libnccl.so.2\x00")
	c.holds(files, "etc/ld.so.cache", "/libc.so.6\x00")
	c.holds(files, "usr/lib/libnccl.so.2", "libnccl.so.2.22.3")
	c.holds(files, "usr/lib/libnccl.so.2.22.3", "NCCL version")
	files = c.files("elsewhere")
	c.holds(files, "etc/ld.so.cache", "/opt/nccl/lib/libnccl.so.2\x00")
	if bytes.Contains(c.files("removed")["etc/ld.so.cache"].Data, []byte("libnccl")) {
		c.Error("the cache lists a library that was removed")
	}
	if !bytes.Equal(c.files("again")["srv/cache"].Data, files["etc/ld.so.cache"].Data) {
		c.Error("ldconfig makes another cache in the whole root")
	}
}

func testGeneratedKeys(c rootfsCase) {
	c.declare(`
KEY = "-----BEGIN PRIVATE KEY-----"
package("maker", {"usr/share/maker/sample.key": KEY + "\n"}, postinst = "(echo '%s'; date +%%N) >/etc/maker.key" % KEY)
root("leaky", packages = ":maker")
root(packages = ":maker", remove = ["etc/maker.key"])
root("chosen", base = ":root", cmd = "install -D /usr/share/maker/sample.key /etc/ssh/ssh_host_rsa_key")`)
	c.holds(c.files("chosen"), "etc/ssh/ssh_host_rsa_key", "PRIVATE KEY")
	c.refused("leaky", "/etc/maker.key is a private key that was generated during the build", `remove = ["etc/maker.key"]`)
	files := c.files("root")
	c.holds(files, "usr/share/maker/sample.key", "PRIVATE KEY")
	if _, ok := files["etc/maker.key"]; ok {
		c.Error("the key is in the image")
	}
}

func testTarBase(c rootfsCase) {
	c.declare(`
package("first", {"usr/share/x": "first"}, package = "same")
package("second", {"usr/share/x": "second"}, package = "same")
root("old", packages = ":first")
root(base = ":old_tar", packages = ["//base:packages", ":second"], cmd = 'test -z "$(dpkg --audit; dpkg --verify)"')`)
	c.holds(c.files("root"), "usr/share/x", "second")
}

func testPlantedTimestamp(c rootfsCase) {
	c.declare(`root(cmd = "date +%N >/etc/built-at")`)
	c.forge(c.T, 1, []string{"//timestamp:root", "run scripts", "etc/built-at"}, "verify", "//timestamp:root_tar")
}

// fakeKernel declares :kernel, which is enough of a root for live_iso.
const fakeKernel = `
genrule(name = "kernel", outs = ["boot/vmlinuz-1", "boot/initrd.img-1", "bin/live-boot"], cmd = "for f in $(OUTS); do echo x >$$f; done")`

func testFilesOnTheMedium(c rootfsCase) {
	const name = "Café 安装.run"
	c.declare(fakeKernel + `
write_file(name = "installer", out = "` + name + `", content = "#!/bin/sh\necho installed\n" + "#" * 100000, executable = True)
live_iso(name = "iso", root = ":kernel", tools = "//livecd:tools", files = {":installer": "extra"})`)
	c.make(c.T, "//medium:iso")
	script := `LC_ALL=C.UTF-8 xorriso -osirrox on -indev "$1" -extract /extra "$2"; chmod u+w "$2"; "$2/$3"`
	out, err := exec.Command("sh", "-ec", script, "sh", c.out("iso/iso.iso"), filepath.Join(c.TempDir(), "extra"), name).CombinedOutput()
	if err != nil || !bytes.HasSuffix(out, []byte("installed\n")) {
		c.Errorf("%v\n%s", err, out)
	}
}

func testLargeSquashfs(c rootfsCase) {
	needLong(c.T) // it needs 21 GB of disk
	const maker = "yes 0123456789 | head -c 4300000000"
	c.declare(fakeKernel + `
genrule(name = "big", outs = ["big"], cmd = "(` + maker + ` || true) >$@")
merge(name = "root", srcs = [":big", ":kernel"])
live_iso(name = "iso", root = ":root", tools = "//livecd:tools", compression = "none")`)
	c.make(c.T, "//large:iso")
	layer := filepath.Join(c.TempDir(), "layer")
	script := `xorriso -osirrox on -indev "$1" -extract /live/filesystem.squashfs "$2"
		test "$(stat -c %s "$2")" -gt 4294967296
		unsquashfs -cat "$2" big | cmp - <(` + maker + `)`
	if out, err := exec.Command("bash", "-ec", script, "bash", c.out("iso/iso.iso"), layer).CombinedOutput(); err != nil {
		c.Errorf("%v\n%s", err, out)
	}
}
