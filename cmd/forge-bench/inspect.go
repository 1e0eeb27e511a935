package main

import "fmt"

// inspectLibrary times reading what a library is, beside merely reading all of it.
func inspectLibrary(l *lab) {
	const sha256 = "901a75b77d3d002e1f93d2f13d31be615b4872903122443af075069f04fab084"
	name := l.Input("libnccl.so.2.22.3", `dpkg-deb -x "$INPUTS/$1" x; mv x/usr/lib/*/libnccl.so.2.22.3 out`, l.libnccl2())
	file := l.inputs + "/" + name
	env := []string{"FILE=" + file}
	l.Compare("inspect the 241 MB libnccl", 15,
		contender{name: "forge", env: env, argv: []string{l.forge, "inspect", file},
			outcome: `"$FORGE" inspect --gpus sm_90 "$FILE" | grep -c 'NCCL 2.22.3+cuda12.1'`},
		contender{name: "sha256sum", env: env, argv: []string{"sha256sum", file}, outcome: `sha256sum "$FILE" | grep -c ` + sha256})
}

// inspectRoot times checking the root file system of examples/livecd. ldd gets the list of its ELF files ready made,
// and every core. It looks libraries up in this machine's root, since it cannot do otherwise.
func inspectRoot(l *lab) {
	root := l.inputs + "/" + l.Input("livecd-root", `cp -r "$1/examples" "$1/forge.lock" .
		echo 'workspace(name = "input", package_paths = ["examples"])' >BUILD.star
		"$FORGE" build //livecd:rootfs; mv forge-out/livecd/rootfs out`, l.repository())
	count := l.Sh("", `find "$1" -type f \( -perm -100 -o -name '*.so' -o -name '*.so.*' \) -exec sh -c '
		for f; do if [ "$(head -c 4 "$f" | tr -d "\0")" = "$(printf "\177ELF")" ]; then echo "$f"; fi; done' sh {} + >files
		sed "s|^$1|--consumer=|" files >consumers; wc -l <files`, root)
	env := []string{"ROOT=" + root}

	// Some plugins find their libraries only inside their programs, so both tools may exit with 1 on single files.
	const ldd = `xargs -d '\n' -n 50 -P "$(nproc)" ldd %s <files 2>&1 || true`
	const sawNCCL = ` | grep -m 1 -o 'libnccl.so.2.22.3'`
	peer := func(name, flag string) contender {
		script := fmt.Sprintf(ldd, flag)
		return contender{name: name, needs: []string{"ldd"}, argv: shell(script), outcome: "(" + script + ")" + sawNCCL}
	}
	l.Compare(fmt.Sprintf("check a root file system with %s ELF files", count), 5,
		contender{name: "forge", env: env, argv: []string{l.forge, "inspect", root}, outcome: `"$FORGE" inspect "$ROOT"` + sawNCCL},
		peer("ldd", ""))
	const every = `xargs -d '\n' -s 1000000 "$FORGE" inspect "$ROOT" <consumers || true`
	l.Compare("the same, resolving every file whether or not it uses NCCL", 5,
		contender{name: "forge", env: env, argv: shell(every), outcome: "(" + every + ")" + sawNCCL},
		peer("ldd", ""), peer("ldd -r", "-r"))
}
