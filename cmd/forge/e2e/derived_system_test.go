//go:build system

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// initramfsBuild has Debian's tools make the initramfs and the module index again in the finished root, and compares.
const initramfsBuild = `
debian_repos(name = "debian", suite = "trixie", check_valid_until = False)
apt_packages(name = "packages", repos = [":debian"], packages = ["linux-image-cloud-amd64", "live-boot", "systemd-sysv", "pciutils"] + %s)
rootfs(name = "base", packages = ":packages")
rootfs(name = "root", base = ":base", overlays = {"overlay": "/"})
rootfs(name = "judged", base = ":root", cmd = """
v=$(ls /lib/modules); cp /lib/modules/$v/modules.dep /tmp; depmod $v; cmp /lib/modules/$v/modules.dep /tmp/modules.dep
mkinitramfs -o /tmp/initrd $v; cmp /tmp/initrd /initrd.img
""")
`

func TestSystemInitramfsFollowsItsInputs(t *testing.T) {
	needLong(t)
	w := newWorkspace(t, map[string]string{"overlay/etc/modprobe.d/a.conf": "blacklist nouveau\n"})
	for _, c := range []struct {
		packages string
		remakes  bool
	}{{`[]`, true}, {`["jq"]`, false}, {`["jq", "rsync", "zstd", "eject", "xfsprogs", "mdadm"]`, true}} {
		w.write("BUILD.star", fmt.Sprintf(initramfsBuild, c.packages))
		w.ok("lock")
		log := w.ok("build", ":root").stderr
		if remade := strings.Contains(log, "//:base initramfs") || strings.Contains(log, "//:root initramfs"); remade != c.remakes {
			t.Errorf("with %s, the initramfs was made: %v\n%s", c.packages, remade, log)
		}
		w.build(":judged")
	}
}

// timesBuild has packages whose scripts record times, or make files that are valid only while another's time is unchanged.
const timesBuild = `
debian_repos(name = "debian", suite = "trixie", check_valid_until = False)
apt_packages(name = "packages", repos = [":debian"], packages = ["default-jre-headless", "fontconfig", "fonts-dejavu-core", "python3-yaml"])
rootfs(name = "base", packages = ":packages", overlays = {"old": "/srv"}, cmd = "cd /srv; python3 -E -c 'import app'")
genrule(name = "font", root = ":base", outs = ["added.ttf"], cmd = "cp /usr/share/fonts/truetype/dejavu/DejaVuSans.ttf $@")
rootfs(name = "root", base = ":base", overlays = {"new": "/srv", ":font": "/usr/share/fonts/truetype/dejavu"})
genrule(name = "judged", root = ":root", outs = ["done"], cmd = """
set -x
keytool -list -cacerts -storepass changeit >/tmp/certs; test $$(grep -c trustedCertEntry /tmp/certs) -gt 100
test $$(cd /srv; python3 -c 'import app; print(app.n)') = 2
python3 -v -c 'import json, yaml' 2>/tmp/imports; if grep 'stale\\|code object from /.*[.]py$$' /tmp/imports; then exit 1; fi
fc-list >/tmp/fonts; grep added.ttf /tmp/fonts
fc-cache -sv >/tmp/caches; grep 'dejavu: skipping, existing cache is valid' /tmp/caches
touch $@
""")
`

func TestSystemRootRecordsNoTimes(t *testing.T) {
	needLong(t)
	w := newWorkspace(t, map[string]string{"BUILD.star": timesBuild, "old/app.py": "n = 1\n", "new/app.py": "n = 2\n"})
	w.ok("lock")
	w.build(":judged")
	w.ok("verify", ":root")
}
