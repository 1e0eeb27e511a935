//go:build system

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// podman runs images, and keeps them in a folder of the test's own.
type podman struct {
	t   *testing.T
	dir string
}

func newPodman(t *testing.T) podman {
	p := podman{t, t.TempDir()}
	t.Cleanup(func() { p.do("rmi", "--all", "--force") })
	return p
}

func (p podman) do(args ...string) string {
	p.t.Helper()
	own := []string{"--root", p.dir + "/root", "--runroot", p.dir + "/run", "--tmpdir", p.dir + "/tmp", "--events-backend=none", "--runtime=runc"}
	return toolOutput(p.t, p.dir, "podman", append(own, args...)...)
}

// run pulls an image from a registry on loopback, and returns what a command in it prints.
func (p podman) run(image string, command ...string) string {
	p.t.Helper()
	// podman's default limits are higher than many machines allow.
	options := []string{"run", "--rm", "--quiet", "--tls-verify=false", "--network=none", "--ulimit=nofile=1024", "--ulimit=nproc=1024", image}
	return p.do(append(options, command...)...)
}

// publishDebian makes a base image of this machine's Debian release with mmdebstrap and umoci, and returns the release.
func publishDebian(t *testing.T, image string) (suite string) {
	dir := t.TempDir()
	first := strings.Fields(toolOutput(t, dir, "sh", "-c", `apt-get indextargets --format '$(RELEASE) $(REPO_URI)' 'Label: Debian' | sort`))
	toolOutput(t, dir, "sh", "-ec", `
mmdebstrap --quiet --variant=essential "$2" base.tar "deb $3 $2 main"
umoci init --layout layout; umoci new --image layout:base
umoci raw add-layer --image layout:base base.tar
umoci config --image layout:base --config.env PATH=/usr/local/vendor/bin:/usr/sbin:/usr/bin --config.env VENDOR=yes --config.cmd bash
skopeo --insecure-policy copy -q --dest-tls-verify=false oci:layout:base "docker://$1"`, "sh", image, first[0], first[1])
	return first[0]
}

const containerBuild = `
oci_pull(name = "base", image = %q)
debian_repos(name = "debian", suite = %q)
apt_packages(name = "more", base = ":base", repos = [":debian"], packages = ["openssh-server"])
rootfs(name = "system", base = ":base", packages = ":more", remove = ["etc/ssh/ssh_host_*"], cmd = "echo $VENDOR >/built-with")
conda_env(name = "env", packages = ["python=3.12", "pip", "micromamba"], prefix = "/opt/env")
rootfs(name = "root", base = ":system", overlays = {":env": "/", "app": "/opt/app"})
oci_image(name = "image", root = ":root", env = {"PATH": "/opt/env/bin:$PATH", "QUOTED": "a 'b' $c"}, workdir = "/opt/app",
          entrypoint = ["sh", "-ec"], cmd = ["echo $QUOTED; command -v python"], archive = False)
squashfs(name = "sqsh", src = ":image")
`

func TestSystemContainer(t *testing.T) {
	needRoot(t, "for mmdebstrap and podman")
	a := newAccount(t, 0)
	registry := startDockerRegistry(t, a.workspace)
	build := fmt.Sprintf(containerBuild, registry+"/base:1", publishDebian(t, registry+"/base:1"))
	a.write("examples/c/BUILD.star", build)
	a.write("examples/c/app/main.py", "print('one')")
	a.forge(t, 0, nil, "lock", "//c:image")
	pushed := a.forge(t, 0, nil, "push", "//c:image", registry+"/app:1")
	address := strings.TrimSpace(pushed.stdout)
	layersOf := func(image string) []string {
		return strings.Fields(toolOutput(t, a.root, "skopeo", "inspect", "--tls-verify=false", "--format", "{{range .Layers}}{{.}} {{end}}", "docker://"+image))
	}
	base := layersOf(registry + "/base:1")
	if !slices.Equal(layersOf(address)[:len(base)], base) {
		t.Error("the image does not start with the layers of its base")
	}
	if strings.Contains(pushed.stderr, "push "+strings.TrimPrefix(base[0], "sha256:")[:8]) {
		t.Error("the base's layer was uploaded to the registry that it came from")
	}
	if !strings.Contains(pushed.stderr, "pack env: python") || strings.Contains(pushed.stderr, "warning") {
		t.Errorf("want a layer for Python, and no warning:\n%s", pushed.stderr)
	}

	t.Run("podman", func(t *testing.T) {
		got := newPodman(t).run(address, `python main.py; cat /built-with; pip check; micromamba list -p /opt/env | grep -c ' pip '
			dpkg --audit; mkdir -p /run/sshd; ssh-keygen -A >/dev/null; /usr/sbin/sshd -t; echo $PATH`)
		if want := "one\nyes\nNo broken requirements found.\n1\n/opt/env/bin:/usr/local/vendor/bin:/usr/sbin:/usr/bin\n"; got != want {
			t.Errorf("got\n%swant\n%s", got, want)
		}
	})
	t.Run("Apptainer", func(t *testing.T) {
		home, bin := t.TempDir(), fromCondaForge(t, "apptainer")
		a.make(t, "//c:sqsh")
		got := toolOutput(t, home, "env", "HOME="+home, "PATH="+bin+":/usr/bin", "apptainer", "--silent", "run", "--userns", a.path("forge-out/c/sqsh/sqsh.squashfs"))
		if want := "a 'b' $c\n/opt/env/bin/python\n"; got != want {
			t.Errorf("got\n%swant\n%s", got, want)
		}
	})
	t.Run("an edit uploads one layer", func(t *testing.T) {
		a.write("examples/c/app/main.py", "print('two')")
		log := a.forge(t, 0, nil, "push", "//c:image", registry+"/app:2").stderr
		if strings.Count(log, "//c:image pack") != 1 || strings.Count(log, "\npush ") != 2 { // and the configuration
			t.Error(log)
		}
	})
	t.Run("another user gets the same digest", func(t *testing.T) {
		needLong(t)
		b := newAccount(t, 1)
		b.umask = "077"
		b.write("examples/c/BUILD.star", build)
		b.write("examples/c/app/main.py", "print('one')")
		b.write("forge.lock", a.read("forge.lock"))
		if got := strings.TrimSpace(b.forge(t, 0, nil, "push", "-j1", "//c:image", registry+"/app:3").stdout); got != address {
			t.Errorf("got %s, and the first user %s", got, address)
		}
	})
}

// TestSystemCuPyExample downloads 1.7 GB.
func TestSystemCuPyExample(t *testing.T) {
	needLong(t)
	a := newAccount(t, 0)
	a.forge(t, 0, nil, "lock", "//container:image")
	a.forge(t, 0, nil, "test", "//container:test", "//container:check")
	a.make(t, "//container:sbom")
	for _, want := range []string{"pkg:conda/cupy@", "pkg:deb/debian/libibverbs1@"} {
		if !strings.Contains(a.read("forge-out/container/sbom/sbom.cdx.json"), want) {
			t.Errorf("the SBOM lacks %s", want)
		}
	}
}
