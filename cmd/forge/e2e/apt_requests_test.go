package e2e

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"forge/rules/package/apt/apttest"
)

func TestAptRecommends(t *testing.T) {
	w := newAptWorkspace(t, apttest.Repo{Packages: apttest.Packages(`
		app 1; Recommends: extra, absent, broken | spare, rival, unwanted
		extra 1; Recommends: more
		more 1
		broken 1; Depends: absent
		spare 1
		rival 1; Conflicts: app
		unwanted 1`)}, "")
	w.locks(wants(`["app"]`), "app_1_amd64")
	w.locks(wants(`["app"], recommends = True, exclude = ["unwanted"]`), "app_1_amd64 extra_1_amd64 more_1_amd64 spare_1_amd64")
}

func TestAptPatterns(t *testing.T) {
	w := newAptWorkspace(t, apttest.Repo{Packages: apttest.Packages("fw-a 1\nfw-a 2.1\nfw-a 3\nfw-b 1\nfw-b-installer 1\nother 1; Provides: fw-c")}, "")
	w.locks(wants(`["fw-a=2.*"]`), "fw-a_2.1_amd64")
	w.locks(wants(`["fw-?=1"]`), "fw-a_1_amd64 fw-b_1_amd64")
	w.locks(wants(`["fw-*"], exclude = ["*-installer"]`), "fw-a_3_amd64 fw-b_1_amd64")
	whole := w.read("forge.lock")
	w.write("forge.lock", whole[:strings.Index(whole, "  package fw-b")])
	w.fails(1, []string{"not pinned"}, "lock", "--check")
	w.declare(wants(`["firmware-*"]`))
	w.fails(1, []string{"no package for amd64 matches firmware-*"}, "lock")
}

func TestDebianAndUbuntuRepos(t *testing.T) {
	w := newAptWorkspace(t, apttest.Repo{}, "")
	suites := func(packages map[string]string) map[string][]byte {
		files := map[string][]byte{}
		for suite, lines := range packages {
			repo := apttest.Repo{Key: w.repo.Key, Suite: suite, Packages: apttest.Packages(lines)}
			if strings.HasSuffix(suite, "-backports") {
				repo.Fields = []string{"NotAutomatic: yes"}
			}
			maps.Copy(files, repo.Files())
		}
		return files
	}
	w.server.Set(suites(map[string]string{
		"rel": "kernel 1\nssl 1\ntz 1\nimage 1", "rel-updates": "tz 2", "rel-backports": "kernel 3; Depends: image (>= 3), tz\nimage 3\ntz 3",
	}))
	security := apttest.Serve(t, suites(map[string]string{"rel-security": "ssl 2"}))
	ports := apttest.Serve(t, suites(map[string]string{"rel": "ssl 1 arm64", "rel-updates": "tz 1", "rel-security": "ssl 2 arm64"}))
	w.env = append(w.env, "FORGE_MIRROR_DEBIAN="+w.server.URL, "FORGE_MIRROR_DEBIAN_SECURITY="+security.URL,
		"FORGE_MIRROR_UBUNTU="+w.server.URL, "FORGE_MIRROR_UBUNTU_PORTS="+ports.URL)
	set := func(rule, repoAttrs, attrs string) string {
		return fmt.Sprintf("%s(name = 'rel', suite = 'rel', components = ['main'], %s)\napt_packages(name = 'set', repos = [':rel'], %s)", rule, repoAttrs, attrs)
	}
	const debian = "keyring = 'key.asc', backports = True"
	w.locks(set("debian_repos", debian, "packages = ['kernel', 'ssl', 'tz']"), "kernel_1_amd64 ssl_2_amd64 tz_2_amd64")
	w.locks(set("debian_repos", debian, "packages = ['kernel/rel-backports', 'ssl/rel']"), "image_3_amd64 kernel_3_amd64 ssl_1_amd64 tz_2_amd64")
	w.locks(set("ubuntu_repos", "keyring = 'key.asc'", "packages = ['ssl'], arch = 'arm64'"), "ssl_2_arm64")
	w.declare(set("debian_repos", debian, "packages = ['ssl/rel-backports']"))
	w.fails(1, []string{"ssl 2 is not ssl/rel-backports"}, "lock")
	w.declare(set("debian_repos", "", "packages = ['ssl']"))
	w.fails(1, []string{w.repo.Key.Fingerprint(), "not in the keyring"}, "lock")
}

// nvidiaIndex has every release of the driver, with lower limits only, as NVIDIA's repository does.
func nvidiaIndex(versions ...string) (lines string) {
	for _, v := range versions {
		lines += strings.ReplaceAll(`nvidia-open V-1; Depends: nvidia-driver-cuda (>= V), nvidia-kernel-open-dkms (>= V)
			nvidia-driver-cuda V-1; Depends: libcuda1 (>= V), nvidia-modprobe
			libcuda1 V-1
			nvidia-modprobe V-1
			nvidia-fabricmanager V-1
			cuda-compat V-1
			nvidia-kernel-open-dkms V-1
			`, "V", v)
	}
	return lines + "nvidia-driver-pinning-590 590-1"
}

func TestNVIDIADriverIsLockedAtOneVersion(t *testing.T) {
	// The newest release of the branch lacks its kernel module.
	index := nvidiaIndex("590.44.01", "590.48.01", "620.10") + "\nlibcuda1 590.50-1\nnvidia-driver-cuda 590.50-1"
	w := newAptWorkspace(t, apttest.Repo{Packages: apttest.Packages(index)}, "")
	at := func(version, names string) string {
		return strings.Join(strings.Fields(names), "_"+version+"-1_amd64 ") + "_" + version + "-1_amd64"
	}
	driver := func(attrs string) string { return `nvidia_driver(name = "set", repos = [":repo"], ` + attrs + ")" }
	const compute = "libcuda1 nvidia-driver-cuda nvidia-kernel-open-dkms nvidia-modprobe"
	w.locks(wants(`["nvidia-open=590.44.01-1"]`), at("590.44.01", compute+" nvidia-open"))
	w.locks(wants(`["nvidia-open=590*"]`), at("590.48.01", compute+" nvidia-open"))
	w.locks(wants(`["nvidia-open", "nvidia-driver-pinning-590"]`), at("590.48.01", "libcuda1 nvidia-driver-cuda")+
		" nvidia-driver-pinning-590_590-1_amd64 "+at("590.48.01", "nvidia-kernel-open-dkms nvidia-modprobe nvidia-open"))
	w.locks(driver(`version = "590.44.01", packages = ["cuda-compat"]`), at("620.10", "cuda-compat")+" "+at("590.44.01", compute))
	w.locks(driver(`branch = "590"`), at("590.48.01", compute))

	w.publish(index + "\n" + nvidiaIndex("590.60"))
	w.declare(driver(`branch = "590", packages = ["nvidia-fabricmanager"]`))
	w.ok("lock")
	const more = "libcuda1 nvidia-driver-cuda nvidia-fabricmanager nvidia-kernel-open-dkms nvidia-modprobe"
	w.holds("set", at("590.48.01", more))
	w.ok("lock", "--update", "libcuda1")
	w.holds("set", at("590.60", more))

	w.declare(driver(`branch = "595"`))
	w.fails(1, []string{"no repository has NVIDIA's driver 595", "620.10, 590.60"}, "lock")
	w.declare(driver(`version = "590.50"`))
	w.fails(1, []string{"nvidia-kernel-open-dkms 620.10-1 belongs to another version"}, "lock")
	w.declare(wants(`["libcuda1=620.10-1", "nvidia-fabricmanager=590.60-1"]`))
	w.fails(0, []string{"warning", "620.10 and 590.60"}, "lock")
}

// imageToolsIndex has the packages that image_tools asks for.
const imageToolsIndex = "busybox 1\ndash 1\ngrub-common 1\ngrub-efi-amd64-signed 1\ngrub-pc-bin 1\nmtools 1\nshim-signed 1\n" +
	"e2fsprogs 1\nipxe 1\novmf 1\nqemu-system-x86 1\n"

func TestLockTellsTheSetsOfOneTargetApart(t *testing.T) {
	w := newAptWorkspace(t, apttest.Repo{Packages: apttest.Packages(imageToolsIndex)}, `image_tools(name = "tools", repos = [":repo"])`)
	w.fails(0, []string{"//:tools: locked 7 packages for its makers\n", "//:tools: locked 5 packages for its emulator\n"}, "lock")
}
