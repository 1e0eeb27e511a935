//go:build system

package e2e

import (
	"strings"
	"testing"

	"forge/rules/format/archive/archivetest"
)

// borrowPrograms makes the folder root a small system out of the machine's own programs.
const borrowPrograms = `mkdir -p root/bin root/etc
cp /bin/busybox $(which setfacl getfacl setfattr getfattr mv) root/bin
for tool in $(busybox --list); do [ -e root/bin/$tool ] || ln -s busybox root/bin/$tool; done
rm root/bin/sh; cp /bin/dash root/bin/sh
ldd root/bin/sh root/bin/mv root/bin/?etf* | grep -o '[[:space:]]/[^ ]*' | sort -u | xargs cp -L --parents -t root`

// scriptCases runs each test in a package of its own, on a root that needs no download, as an ordinary user.
func scriptCases(t *testing.T, tests map[string]func(rootfsCase)) {
	a := newAccount(t, 0)
	a.write("examples/base/defs.star", rootfsMacros)
	a.write("examples/base/BUILD.star", `rootfs(name = "base", base = "root")`)
	toolOutput(t, a.path("examples/base"), "sh", "-ec", borrowPrograms)
	for name, test := range tests {
		t.Run(name, func(t *testing.T) { test(rootfsCase{a, t, name}) })
	}
}

func TestSystemImageScripts(t *testing.T) {
	scriptCases(t, map[string]func(rootfsCase){
		"xattrs": testScriptXattrs, "tmp": testScriptSeesTmp, "keys": testGivenKeys, "limits": testScriptLimits,
		"srcs": testScriptSrcs, "forms": testCommandsInEveryFormOfRoot, "identity": testDroppedIdentityIsAnnounced,
	})
}

func testScriptXattrs(c rootfsCase) {
	given := archivetest.File("given", "x")
	given.PAXRecords = map[string]string{"SCHILY.xattr.user.a": "1", "SCHILY.xattr.user.b": "2", "SCHILY.xattr.trusted.c": "3"}
	c.write("examples/xattrs/in.tar", string(archivetest.Tar(given)))
	c.declare(`
unpack(name = "in", src = "in.tar")
root("set", overlays = {":in": "/"}, cmd = """
    test $(getfattr --only-values -n user.a /given) = 1; setfattr -x user.b /given
    echo x >/private; chmod 600 /private; setfacl -m u:1234:rw /private; setfattr -n user.note -v hi /private
    mkdir /shared; echo x >/shared/before; setfacl -d -m g:77:r /shared""")
root(base = ":set", cmd = "echo x >/shared/after; mv /private /moved; getfacl -n /moved /shared/* >/acls; getfattr -d /moved >>/acls")`)
	files := c.files("root")
	c.holds(files, "acls", "user::rw-\nuser:1234:rw-\ngroup::---\nmask::rw-")
	c.holds(files, "acls", `user.note="hi"`)
	if n := strings.Count(string(files["acls"].Data), "group:77:r--"); n != 1 {
		c.Errorf("%d files have the folder's default ACL:\n%s", n, files["acls"].Data)
	}
	if got := files["given"].PAXRecords; got["SCHILY.xattr.user.a"] != "1" || got["SCHILY.xattr.user.b"] != "" || got["SCHILY.xattr.trusted.c"] != "3" {
		c.Errorf("the given file has %v", got)
	}
}

func testScriptSeesTmp(c rootfsCase) {
	c.write("examples/tmp/in/kept", "kept")
	c.write("examples/tmp/in/used", "used")
	c.declare(`
root(overlays = {"in": "/tmp/x"}, cmd = "cat /tmp/x/* >/seen; stat -c %a /tmp >>/seen; rm /tmp/x/used; mkdir /tmp/new; echo >/tmp/x/new")
root("bare", cmd = "echo >/tmp/new")
root("hidden", overlays = {"in": "/forge"}, cmd = "true")`)
	files := c.files("root")
	c.holds(files, "seen", "keptused1777")
	c.holds(files, "tmp/x/kept", "kept")
	for _, name := range []string{"tmp/x/used", "tmp/new", "tmp/x/new"} {
		if _, ok := files[name]; ok {
			c.Errorf("%s is in the root", name)
		}
	}
	if _, ok := c.files("bare")["tmp"]; ok {
		c.Error("a root without /tmp has gained one")
	}
	c.refused("hidden", "scripts cannot see /forge/kept")
}

func testGivenKeys(c rootfsCase) {
	const key = "-----BEGIN PRIVATE KEY-----\nMADEUP\n-----END PRIVATE KEY-----\n"
	wheel := archivetest.Zip(archivetest.File("test/test.key", key+strings.Repeat("\n", 1000)))
	c.write("examples/keys/wheels/all.tar", string(archivetest.Tar(archivetest.File("a.whl", wheel))))
	c.write("examples/keys/heredoc.sh", "cat >/etc/own.key <<END\n"+key+"END\n")
	c.declare(`
INSTALL = "cd /opt; tar xf all.tar; unzip -q a.whl; rm all.tar a.whl; (echo certificate; cat test/test.key) >bundle.pem"
MAKE = "(head -c 300000 /dev/zero; echo; echo '-----BEGIN PRIVATE KEY-----'; date +%s) >/etc/made.pem; echo new >/etc/plain"
root(overlays = {"wheels": "/opt"}, cmd = INSTALL)
root("scripted", scripts = ["heredoc.sh"])
root("generated", overlays = {"wheels": "/opt"}, cmd = INSTALL + ";" + MAKE)
root("advised", cmd = MAKE, remove = ["etc/made.pem"])`)
	files := c.files("root")
	c.holds(files, "opt/test/test.key", key)
	c.holds(files, "opt/bundle.pem", key)
	c.holds(c.files("scripted"), "etc/own.key", key)
	c.refused("generated", "/etc/made.pem is a private key that was generated", `remove = ["etc/made.pem"]`)
	files = c.files("advised")
	c.holds(files, "etc/plain", "new")
	if _, ok := files["etc/made.pem"]; ok {
		c.Error("the key is in the root")
	}
}

func testScriptLimits(c rootfsCase) {
	c.declare(`
root("loud", cmd = "yes")
root("large", cmd = "yes >/tmp/a")
root("sparse", cmd = "truncate -s 6M /a /b")
root("many", cmd = "mkdir /d; cd /d; touch $(seq 1000)")
root("endless", cmd = "echo started; sleep 1000", timeout = 1)`)
	for name, flag := range map[string]string{"loud": "--max-log-size", "large": "--max-unpacked-size", "sparse": "--max-unpacked-size", "many": "--max-entries"} {
		c.forge(c.T, 1, []string{flag}, "build", "--max-log-size=1MB", "--max-unpacked-size=10MB", "--max-entries=900", "//limits:"+name)
	}
	c.refused("endless", "timed out after 1s", "started", "timeout")
}

func testScriptSrcs(c rootfsCase) {
	const key = "-----BEGIN PRIVATE KEY-----\nMADEUP\n-----END PRIVATE KEY-----\n"
	for name, text := range map[string]string{"sub/a b.txt": "1", "folder/b": "2", "folder/test.key": key, "big/installer": "INSTALLER", "use.sh": "cat $SRCDIR/folder/b >/by-script"} {
		c.write("examples/srcs/"+name, text)
	}
	c.declare(`
write_file(name = "made", out = "c", content = "3")
oci_image(name = "base_image", root = "//base", env = {"FROM_BASE": "4", "PATH": "/bin"})
root(base = ":base_image", srcs = ["sub/a b.txt", "folder", ":made"], scripts = ["use.sh"], overlays = {"big": "/opt"}, env = {"PATH": "/x:$PATH"},
     cmd = 'cd $SRCDIR; cat "sub/a b.txt" folder/b made/c >/seen; echo $FROM_BASE $PATH >>/seen; cp folder/test.key /; cat /opt/installer; rm /opt/installer')
oci_image(name = "image", root = ":root", compression = "none")`)
	files := c.files("root")
	c.holds(files, "seen", "1234 /x:/bin")
	c.holds(files, "by-script", "2")
	if _, ok := files["forge"]; ok {
		c.Error("srcs are in the root")
	}
	c.make(c.T, "//srcs:image")
	if strings.Contains(c.read("forge-out/srcs/image/image.tar"), "INSTALLER") {
		c.Error("the image has a file that a script deleted")
	}
}

func testCommandsInEveryFormOfRoot(c rootfsCase) {
	c.declare(`
root(cmd = "echo inside >/mark")
oci_image(name = "image", root = ":root")
relocate(name = "saved", src = ":image", include = ["image.tar"])
[genrule(name = "in_" + form, root = ":" + form, outs = ["o"], cmd = "cat /mark >$@") for form in ["root_tar", "image", "saved"]]`)
	for _, form := range []string{"root_tar", "image", "saved"} {
		if c.make(c.T, "//forms:in_"+form); c.read("forge-out/forms/in_"+form+"/o") != "inside\n" {
			c.Errorf("the command did not run in the root of %s", form)
		}
	}
}

func testDroppedIdentityIsAnnounced(c rootfsCase) {
	c.declare(`
MAKE = "mkdir /etc/ssh; date +%s >/etc/ssh/ssh_host_ed25519_key; echo pub >/etc/ssh/ssh_host_ed25519_key.pub"
root(cmd = MAKE)
root("advised", cmd = MAKE, remove = ["etc/ssh/ssh_host_*_key", "etc/ssh/ssh_host_*_key.pub"])`)
	c.forge(c.T, 0, []string{"warning: /etc/ssh/ssh_host_ed25519_key was left out", "ssh-keygen -A"}, "build", "//identity:root")
	if o := c.forge(c.T, 0, nil, "build", "//identity:advised"); strings.Contains(o.stderr, "warning") {
		c.Error(o.stderr)
	}
}
