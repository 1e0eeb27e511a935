//go:build system

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"forge/engine/fetch"
	"forge/engine/lock"
)

const trixie = `
http_file(name = "keyring_deb", sha256 = "9ea7778e443144ca490668737a8ab22dd3e748bb99e805e22ec055abeb3c7fac",
          urls = ["mirror://debian/pool/main/d/debian-archive-keyring/debian-archive-keyring_2025.1_all.deb"])
unpack(name = "keys", src = ":keyring_deb", strip_prefix = "usr/share/keyrings", include = ["debian-archive-keyring.pgp"])
apt_repo(name = "debian", url = "mirror://debian", suite = "trixie", keyring = ":keys", check_valid_until = False,
         components = ["main", "contrib", "non-free", "non-free-firmware"])
`

// packageSets are chosen for their alternatives, virtual packages, conflicts and size.
func packageSets() []string {
	return []string{
		"linux-image-amd64 live-boot systemd-sysv libstdc++6", "libnccl2 libnccl-dev", "librccl1 rocminfo",
		"nvidia-driver linux-headers-amd64", "nvidia-open-kernel-dkms nvidia-smi firmware-nvidia-gsp", "nvidia-cuda-toolkit",
		"openssh-server sudo", "build-essential devscripts", "gnome", "kde-plasma-desktop", "xfce4 lightdm",
		"texlive-full", "libreoffice", "default-jdk maven", "python3-scipy python3-torch", "postgresql postgis",
		"mariadb-server phpmyadmin", "apache2 libapache2-mod-php", "nginx certbot", "postfix bsd-mailx", "logwatch",
		"sysvinit-core elogind network-manager", "dracut linux-image-cloud-amd64", "docker.io containerd", "podman buildah",
		"qemu-system-x86 ovmf libvirt-daemon-system", "openmpi-bin slurm-wlm rdma-core", "ffmpeg libavcodec-extra",
		"r-base ghc rustc golang", "grub-efi-amd64 shim-signed gawk chrony",
	}
}

// TestSystemAptAcceptsTheLocks asks apt to install each locked set, and all that
// is essential, on an empty system. It must neither refuse nor add a package.
func TestSystemAptAcceptsTheLocks(t *testing.T) {
	build := trixie
	for i, set := range packageSets() {
		build += fmt.Sprintf("apt_packages(name = 'set%d', repos = [':debian'], packages = %q.split())\n", i, set)
	}
	w := newWorkspace(t, map[string]string{"BUILD.star": build, "apt/status": "", "apt/lists/partial/.keep": ""})
	w.ok("lock")
	w.ok("lock", "--check")
	before := w.read("forge.lock")
	if w.ok("lock", "--update", "libc6"); w.read("forge.lock") != before {
		t.Error("locking again against the same index changed the lock")
	}
	w.build(":keys")
	w.write("apt/keys.gpg", w.read("forge-out/keys/debian-archive-keyring.pgp"))
	w.write("apt/sources.list", fmt.Sprintf("deb [arch=amd64 check-valid-until=no signed-by=%s] %s trixie main contrib non-free non-free-firmware\n",
		w.path("apt/keys.gpg"), fetch.New(fetch.Options{}).AptMirror()))
	// Read after the machine's own configuration, which keeps its proxy.
	w.write("apt/apt.conf", fmt.Sprintf(`#clear APT::Update; #clear DPkg; #clear Acquire::IndexTargets;
Acquire::IndexTargets::deb::Packages { MetaKey "$(COMPONENT)/binary-$(ARCHITECTURE)/Packages"; ShortDescription "Packages"; };
Dir::Etc { SourceList "%[1]s/sources.list"; SourceParts "-"; Preferences "-"; PreferencesParts "-"; };
Dir::State "%[1]s"; Dir::State::status "%[1]s/status"; Dir::Cache "%[1]s"; Dir::Cache::pkgcache "pkgcache.bin";
pkgCacheGen::ForceEssential ","; // or apt counts itself as essential
APT { Architecture "amd64"; Install-Recommends "false"; Sandbox::User "root"; }; Acquire::GzipIndexes "false";
`, w.path("apt")))
	toolOutput(t, w.root, "apt-get", "-c", "apt/apt.conf", "update", "--error-on=any")
	file, err := lock.Parse(before)
	check(t, err)
	for i, set := range packageSets() {
		t.Run(set, func(t *testing.T) {
			t.Parallel()
			var locked, installed []string
			for _, words := range file.Entries[lock.Key{Kind: "apt", Name: fmt.Sprint("//:set", i)}].All("package") {
				locked = append(locked, words[0]+"="+words[1])
			}
			args := slices.Concat([]string{"-c", "apt/apt.conf", "--simulate", "install", "?essential"}, strings.Fields(set), locked)
			for line := range strings.Lines(toolOutput(t, w.root, "apt-get", args...)) {
				if words := strings.Fields(line); len(words) > 2 && words[0] == "Inst" {
					installed = append(installed, words[1]+"="+strings.TrimPrefix(words[2], "("))
				}
			}
			extra := slices.DeleteFunc(slices.Clone(installed), func(p string) bool { return slices.Contains(locked, p) })
			if len(extra) > 0 || len(installed) != len(locked) {
				t.Errorf("apt installs %d packages for the %d locked, among them %v", len(installed), len(locked), extra)
			}
			t.Logf("%d packages", len(locked))
		})
	}
}

func TestSystemDpkgInstallsADeb(t *testing.T) {
	for _, compression := range []string{"gzip", "zstd", "xz", "none"} {
		long := strings.Repeat("long-name/", 30) + "é"
		w := newWorkspace(t, map[string]string{"root/var/lib/dpkg/status": "", "files/opt/" + long: "z", "BUILD.star": strings.Replace(
			fmt.Sprintf(helloDeb, fmt.Sprintf(`description = "greets\n\nmore", arch = "all", compression = %q`, compression)), `":conf", `, `":conf", "files", `, 1)})
		w.build(":hello")
		dpkg := func(args ...string) string {
			return toolOutput(t, w.root, "dpkg", append([]string{"--root=" + w.path("root"), "--log=/dev/null", "--force-not-root", "--force-bad-path"}, args...)...)
		}
		dpkg("--install", "forge-out/hello/hello_2.0-1_all.deb")
		if report := dpkg("--verify") + dpkg("--audit"); report != "" || w.read("root/opt/"+long) != "z" {
			t.Errorf("%s: %s", compression, report)
		}
		check(t, os.WriteFile(w.path("root/etc/hello.conf"), []byte("edited"), 0o644))
		if report := dpkg("--verify"); !strings.Contains(report, "c /etc/hello.conf") {
			t.Errorf("%s: an edited conffile shows as %q", compression, report)
		}
	}
}
