//go:build system

package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// startDockerRegistry runs Debian's docker-registry on loopback, and returns its address.
func startDockerRegistry(t *testing.T, w *workspace) string {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	address := free.Addr().String()
	check(t, free.Close())
	w.write("registry.yml", fmt.Sprintf("version: 0.1\nstorage: {filesystem: {rootdirectory: %q}}\nhttp: {addr: %q}\n", t.TempDir(), address))
	server := exec.Command("docker-registry", "serve", w.path("registry.yml"))
	check(t, server.Start())
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	for range 200 {
		if conn, err := net.Dial("tcp", address); err == nil {
			conn.Close()
			return address
		}
		time.Sleep(50 * time.Millisecond)
	}
	t.Fatal("docker-registry did not start")
	return ""
}

func TestSystemImageIsReadByOtherTools(t *testing.T) {
	const build = `
unpack(name = "files", src = "in.tar")
rootfs(name = "low", overlays = {":files": "/opt", "old": "/"})
rootfs(name = "root", base = ":low", remove = ["etc/old"], overlays = {"new": "/"})
oci_image(name = "image", root = ":root", image = "example.com/app:1", cmd = ["/opt/bin/su"])
oci_image(name = "zstd", root = ":root", compression = "zstd")
`
	w := newWorkspace(t, map[string]string{
		"BUILD.star": build, "in.tar": privilegedTar(), "old/etc/old/a": "a", "new/etc/new": strings.Repeat("several chunks ", 300_000),
	})
	w.build(":image", ":zstd")
	skopeo := func(args ...string) string {
		return strings.TrimSpace(toolOutput(t, w.root, "skopeo", append([]string{"--insecure-policy"}, args...)...))
	}
	// Copying checks every digest.
	for i, from := range []string{
		"oci:forge-out/image", "oci:forge-out/zstd", "oci-archive:forge-out/image/image.tar", "docker-archive:forge-out/image/image.tar:example.com/app:1",
	} {
		skopeo("copy", "--dest-decompress", from, fmt.Sprint("dir:copy", i))
	}

	repository := startDockerRegistry(t, w) + "/team/app"
	w.ok("push", ":zstd", repository+":zstd")
	pushed := strings.TrimSpace(w.ok("push", ":image", repository+":1").stdout)
	if got := repository + "@" + skopeo("inspect", "--tls-verify=false", "--format", "{{.Digest}}", "docker://"+repository+":1"); got != pushed {
		t.Errorf("the registry has %s, forge pushed %s", got, pushed)
	}

	w.write("more/etc/more", "more")
	w.write("BUILD.star", build+fmt.Sprintf("oci_pull(name = 'base', image = %q)\noci_image(name = 'top', base = ':base', root = 'more')", pushed))
	w.env = append(w.env, "FORGE_CACHE_DIR="+t.TempDir())
	w.build(":top")
	root := os.Geteuid() == 0
	toolOutput(t, w.root, "umoci", "unpack", fmt.Sprint("--rootless=", !root), "--image", "forge-out/top:latest", "bundle")
	if w.exists("bundle/rootfs/etc/old") || w.read("bundle/rootfs/etc/new") != w.read("new/etc/new") ||
		w.read("bundle/rootfs/etc/more") != "more" || !strings.Contains(w.read("bundle/config.json"), "/opt/bin/su") {
		t.Error("the unpacked image is not the one that was declared")
	}
	if !root {
		return
	}
	var su, shadow syscall.Stat_t
	check(t, syscall.Stat(w.path("bundle/rootfs/opt/bin/su"), &su))
	check(t, syscall.Stat(w.path("bundle/rootfs/opt/shadow"), &shadow))
	value := make([]byte, 64)
	n, err := unix.Getxattr(w.path("bundle/rootfs/opt/bin/ping6"), "security.capability", value)
	check(t, err)
	if su.Mode&0o7777 != 0o4755 || shadow.Gid != 42 || string(value[:n]) != netRaw {
		t.Errorf("mode %o, group %d, capability %q", su.Mode, shadow.Gid, value[:n])
	}
}
