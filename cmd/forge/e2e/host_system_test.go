//go:build system

package e2e

import (
	"os/exec"
	"path/filepath"
	"testing"
)

// changeTheSystem edits private overlays of /usr and /etc. After each edit, a command must give the new result.
const changeTheSystem = `
for dir in usr etc; do
	mkdir -p $LAYERS/$dir $LAYERS/$dir.work
	mount -t overlay -o lowerdir=/$dir,upperdir=$LAYERS/$dir,workdir=$LAYERS/$dir.work overlay /$dir
done
gives() {
	for i in 1 2 3; do
		"$FORGE" build //:$1
		[ "$(cat forge-out/$1/o)" = "$2" ] || { echo "$1 gave $(cat forge-out/$1/o), not $2"; exit 1; }
		sleep 0.03
	done
}
names() { "$FORGE" explain //:$1 | grep -F "$2"; }

mkdir -p /usr/local/share /usr/local/bin /usr/local/include
echo 1 > /usr/local/share/v; gives undeclared hidden
printf '#!/bin/sh\ncat /usr/local/share/v\n' > /usr/local/bin/x; chmod +x /usr/local/bin/x; gives local 1
echo 2 > /usr/local/share/v; names local /usr/local/share/v; gives local 2

echo 1 > /etc/debian_version; gives etc 1
echo 2 > /etc/debian_version; names etc /etc/debian_version; gives etc 2
ln -s 1 /etc/alternatives/v; gives alternative 1
ln -sfn 2 /etc/alternatives/v; gives alternative 2

echo 1 > /usr/share/v; gives share 1
sed -i s/1/2/ /usr/share/v; names share /usr/share; gives share 2

echo 1 > /usr/include/linux/v.h; echo a > /usr/local/include/w.h; gives header "1 a"
echo 2 > /usr/include/linux/v.h; names header /usr/include/linux/v.h; gives header "2 a"
echo b > /usr/local/include/w.h; gives header "2 b"

echo 1 > /usr/lib/libv.so; gives library 1
echo 2 > /usr/lib/libv.so; names library /usr/lib/libv.so; gives library 2
`

func TestSystemFoldersAreInTheKeyOrHidden(t *testing.T) {
	needSandbox(t)
	needRoot(t, "for overlays in a mount namespace of its own")
	w := newWorkspace(t, map[string]string{"BUILD.star": `
def g(name, cmd, *tools):
    genrule(name = name, outs = ["o"], cmd = "(%s) > $@" % cmd, host_tools = list(tools))

g("undeclared", "cat /usr/local/share/v 2>/dev/null || echo hidden")
g("local", "x", "/usr/local/bin/x")
g("etc", "cat /etc/debian_version")
g("alternative", "readlink /etc/alternatives/v")
g("share", "cat /usr/share/v")
g("header", "echo $$(printf '#include <linux/v.h>\\n#include <w.h>\\n' | gcc -E -P -)", "gcc")
g("library", "cat /usr/lib/libv.so", "ldd")
`})
	forge, err := exec.LookPath("forge")
	check(t, err)
	cmd := exec.Command("unshare", "--mount", "--propagation", "private", "sh", "-ec", changeTheSystem)
	cmd.Dir = w.root
	cmd.Env = append(w.env, "PATH=/usr/bin:/bin", "FORGE="+forge, "LAYERS="+filepath.Dir(w.root))
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}
