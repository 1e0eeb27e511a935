package main

import "fmt"

// lockDebian resolves the LiveCD's packages against a loopback copy of Debian 13's index. Both
// sides start with nothing, and verify the signature and the index.
func lockDebian(l *lab) {
	const packages = "apt libstdc++6 linux-image-amd64 live-boot pciutils systemd-sysv"
	keyring := l.DebianFile("pool/main/d/debian-archive-keyring/debian-archive-keyring_2025.1_all.deb",
		"9ea7778e443144ca490668737a8ab22dd3e748bb99e805e22ec055abeb3c7fac")
	keys := l.Input("debian-archive-keyring.gpg", `dpkg-deb -x "$INPUTS/$1" x; mv x/usr/share/keyrings/debian-archive-keyring.pgp out`, keyring)
	mirror := l.Input("trixie-index", `printf '%s\n' "$1" >BUILD.star; "$FORGE" lock; "$FORGE" build //:index; mv forge-out/index out
		cd out/dists/trixie/main/binary-amd64; install -D -m644 Packages.xz by-hash/SHA256/$(sha256sum <Packages.xz | cut -c-64)`, `
workspace(name = "input")
FILES = {"release": "dists/trixie/InRelease", "packages": "dists/trixie/main/binary-amd64/Packages.xz"}
[http_file(name = name, out = path, urls = ["mirror://debian/" + path]) for name, path in FILES.items()]
merge(name = "index", srcs = [":release", ":packages"])`)
	url := l.server.URL + "/" + mirror

	l.Write("forge/BUILD.star", fmt.Sprintf(`workspace(name = "bench")
apt_repo(name = "debian", url = %q, suite = "trixie", keyring = "keys.gpg", check_valid_until = False)
apt_packages(name = "packages", repos = [":debian"], packages = %q.split(), essential = False)`, url, packages))
	l.Write("apt/sources.list", fmt.Sprintf("deb [arch=amd64 check-valid-until=no signed-by=%s/apt/keys.gpg] %s trixie main\n", l.dir, url))
	// This replaces the machine's configuration. apt fetches nothing that forge does not.
	l.Write("apt/apt.conf", fmt.Sprintf(`Dir "%s/apt"; Dir::Etc "."; Dir::State "state"; Dir::State::status "status"; Dir::Cache "state";
Acquire::Languages "none"; APT { Architecture "amd64"; Install-Recommends "false"; Sandbox::User "root"; };`, l.dir))
	l.Sh("", `cp "$INPUTS/$1" forge/keys.gpg; cp "$INPUTS/$1" apt/keys.gpg`, keys)

	l.Compare("lock against Debian 13 main", 5,
		contender{
			name: "forge", dir: "forge", before: "rm -rf .cache forge.lock", argv: []string{l.forge, "lock"},
			outcome: `awk '$1 == "package" { print $2, $3 }' forge.lock | sort`,
		},
		contender{
			name: "apt-get", needs: []string{"apt-get"}, dir: "apt", env: []string{"APT_CONFIG=apt.conf"},
			before:  "rm -rf state; mkdir -p state/lists/partial state/archives/partial; touch state/status",
			argv:    shell("apt-get update --error-on=any; apt-get --simulate install " + packages + " >plan"),
			outcome: `awk '$1 == "Inst" { print $2, substr($3, 2) }' plan | sort`,
		})
}
