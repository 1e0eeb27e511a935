package e2e

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"os"
	"strings"
	"testing"

	at "forge/rules/format/archive/archivetest"
	"forge/rules/package/apt/apttest"
)

func TestTestInChecksMustPass(t *testing.T) {
	t.Parallel()
	needSandbox(t)
	w := newWorkspace(t, map[string]string{"files/a": "a", "test.sh": "echo the reason; exit 1", "BUILD.star": `
sh_test(name = "test", src = "test.sh")
oci_image(name = "image", root = "files", checks = [":test"])`})
	w.fails(1, []string{"//:test", "the reason"}, "build", ":image")
	if w.exists("forge-out/image") {
		t.Error("the image was made")
	}
	w.write("test.sh", "exit 0")
	w.build(":image")
	w.write("test.sh", "exit 1")
	w.fails(1, []string{"//:test"}, "build", ":image")
}

func TestPathToRemoveMustMatch(t *testing.T) {
	t.Parallel()
	base := at.Tar(at.File("root/token", "secret"), at.File("usr/lib/x", "x"), at.Symlink("lib", "usr/lib"), at.Symlink("dangling", "nowhere"))
	w := newWorkspace(t, map[string]string{"base.tar": string(base), "extra/only-here": "", "BUILD.star": `
rootfs(name = "good", base = "base.tar", remove = ["/lib/x", "lib", "dangling", "root", "root/token", "{absent}", "absent*"])
rootfs(name = "typo", base = "base.tar", remove = ["root/tokn"])
oci_image(name = "image", root = ":typo")
rootfs(name = "overlaid", base = "base.tar", overlays = {"extra": "/"}, remove = ["only-here"])`})
	w.build(":good")
	w.fails(1, []string{`remove: "root/tokn" matches nothing`, "root/token"}, "build", ":image")
	w.fails(1, []string{`remove: "only-here" matches nothing`}, "build", ":overlaid")
	w.write("BUILD.star", `rootfs(name = "root", base = "base.tar", remove = ["root/{token,key"])`)
	w.fails(2, []string{"malformed"}, "build", ":root")
}

func TestRemovedFileIsInNoLayer(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, map[string]string{
		"base.tar":        string(at.Tar(at.File("usr/lib/token", "SECRET 1"), at.Symlink("lib", "usr/lib"), at.File("copy", "SECRET 2"), at.File("kept", "k"))),
		"newer/lib/token": "SECRET 2", "cover/copy": "harmless", "BUILD.star": `
rootfs(name = "low", base = "base.tar", overlays = {"newer": "/", "cover": "/"})
rootfs(name = "root", base = ":low", remove = ["lib/token"])
oci_image(name = "image", root = ":root", compression = "none")
rootfs(name = "direct", base = "newer", remove = ["lib"], overlays = {"cover": "/"})
oci_image(name = "direct_image", root = ":direct", compression = "none")`})
	w.build(":image", ":direct_image")
	for _, name := range []string{"image", "direct_image"} {
		if bytes := w.read("forge-out/" + name + "/image.tar"); strings.Contains(bytes, "SECRET") || !strings.Contains(bytes, "harmless") {
			t.Errorf("%s holds %q", name, w.layers(name))
		}
	}
}

func TestPrivateKeyNeedsAStatedMode(t *testing.T) {
	t.Parallel()
	der, err := x509.MarshalPKCS8PrivateKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	check(t, err)
	key := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
	const build = `
rootfs(name = "root", overlays = {"home": "/root"})
tar(name = "tar", srcs = [":root"])
rootfs(name = "as_base", base = "home")
oci_image(name = "image", root = "home")
filegroup(name = "owned", srcs = ["home"], owners = {"**": "1:1"}, modes = {"home/other": 0o644})
rootfs(name = "other_mode", overlays = {":owned": "/"})

filegroup(name = "sample", srcs = ["home"], modes = {"home/.ssh/id": 0o644})
relocate(name = "moved", src = ":sample", to = "srv")
unpack(name = "unpacked", src = "sample.tar")
rootfs(name = "public", overlays = {":moved": "/", ":unpacked": "/opt"})
rootfs(name = "from_tar", base = "sample.tar")
rootfs(name = "removed", base = "home", remove = [".ssh"])
`
	w := newWorkspace(t, map[string]string{"home/.ssh/id": key, "home/other": "", "sample.tar": string(at.Tar(at.File("test.key", key))), "BUILD.star": build})
	check(t, os.Chmod(w.path("home/.ssh/id"), 0o600))
	w.build(":public", ":from_tar", ":removed")
	for _, target := range []string{":as_base", ":image", ":other_mode"} {
		w.fails(1, []string{".ssh/id of //:", "holds a private key"}, "build", target)
	}
	const forOverlay = `modes = {"/root/.ssh/id": 0o600}`
	w.fails(1, []string{".ssh/id of //:home holds a private key", forOverlay}, "build", ":tar")
	advised := strings.NewReplacer(`{"home": "/root"}`, `{"home": "/root"}, `+forOverlay, `base = "home")`, `base = ":private")`).Replace(build)
	for line := range strings.Lines(w.fails(1, nil, "build", ":as_base").stderr) {
		if line := strings.TrimLeft(line, " "); strings.HasPrefix(line, "merge(") || strings.HasPrefix(line, "filegroup(") {
			advised += line
		}
	}
	w.write("BUILD.star", advised)
	w.build(":tar", ":as_base")
	if got := members(t, w.read("forge-out/tar/tar.tar")); !strings.Contains(got, "root/.ssh/id 0 600 ") {
		t.Error(got)
	}
}

func TestBasePackageThatDoesNotServeIsNamed(t *testing.T) {
	w := newAptWorkspace(t, apttest.Repo{Packages: []apttest.Package{{Name: "lib", Version: "1", Deb: at.Deb("lib", "1", "amd64")}}}, wants(`["lib=1"]`)+`
rootfs(name = "root", base = "base", packages = ":set")`)
	w.write("base/var/lib/dpkg/status", "Package: lib\nStatus: install ok installed\nVersion: 2\nArchitecture: amd64\n")
	w.ok("lock")
	w.fails(1, []string{"the base has lib 2, which is newer than 1, but packages asks for lib (= 1)", `replace = ["lib"]`}, "build", ":root")
}
