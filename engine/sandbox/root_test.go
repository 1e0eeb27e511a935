package sandbox

import (
	"io/fs"
	"os"
	"os/user"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// borrowedRoot returns a folder that is a working root once usr is mounted in it.
func borrowedRoot(t *testing.T) (dir string, usr []Mount) {
	dir = t.TempDir()
	files := []File{{"/etc/release", 0o644, "own\n"}, {"/etc/old", 0o644, ""}}
	for _, path := range systemFolders {
		if link, err := os.Readlink(path); err == nil {
			files = append(files, File{path, fs.ModeSymlink, link})
		} else if _, err := os.Stat(path); err == nil {
			files = append(files, File{Path: path, Mode: fs.ModeDir | 0o755})
			usr = append(usr, Mount{Source: path, Target: path})
		}
	}
	must(t, writeFiles(dir, files))
	return dir, usr
}

func TestReadOnlyRoot(t *testing.T) {
	dir, usr := borrowedRoot(t)
	c := Command{Root: Root{Layers: []string{dir}}, Mounts: usr}
	p := newPool(t, Options{})
	for range 2 {
		expect(t, p, c, `test ! -w /; test ! -w /etc/release; touch /tmp/x x; echo $(ls /etc; cat /etc/release)`, "old release own")
	}
	_, err := try(t.Context(), newPool(t, Options{Unconfined: true}), c, "true")
	if !strings.Contains(errorText(err), "--no-sandbox cannot run") {
		t.Errorf("unconfined: got %v", err)
	}
}

func TestWritableRootKeepsOwners(t *testing.T) {
	if _, err := Reclaim(t.Context(), t.TempDir()); strings.Contains(errorText(err), "map subordinate ids") {
		t.Skip(err)
	}
	for _, overlay := range []bool{false, true} {
		dir, usr := borrowedRoot(t)
		must(t, Assign(t.Context(), dir, []Inode{{Path: "etc/release", Mode: unix.S_IFREG | 0o640, GID: 42}}))
		c := Command{Root: Root{Writable: dir, Superuser: true}, Mounts: usr, Files: []File{{WorkDir + "/in", 0o644, ""}}}
		if overlay {
			c.Root.Layers, c.Root.Writable = []string{dir}, t.TempDir()
		}
		expect(t, newPool(t, Options{}), c, `
			(mount -o remount,bind,rw in || umount in || echo x >in) 2>/dev/null && echo changed
			mkdir -m 700 /private; touch /private/a; ln /private/a /private/b; chown -R 7:65534 /private; chmod 4755 /private/a
			rm /etc/old
			echo $(id -u; stat -c %g /etc/release)`, "0 42")
		inodes, err := Reclaim(t.Context(), c.Root.Writable)
		must(t, err)
		got := map[string]Inode{}
		for _, inode := range inodes {
			got[inode.Path] = inode
		}
		if b := got["private/b"]; b.Mode != unix.S_IFREG|0o4755 || b.UID != 7 || b.GID != 65534 || b.Number != got["private/a"].Number {
			t.Errorf("overlay %v: private/b is %+v", overlay, b)
		}
		if whiteout := got["etc/old"].Mode&unix.S_IFMT == unix.S_IFCHR; whiteout != overlay {
			t.Errorf("overlay %v: etc/old is %+v", overlay, got["etc/old"])
		}
		if _, ok := got["forge"]; ok {
			t.Errorf("overlay %v: a mount point was left", overlay)
		}
		must(t, Assign(t.Context(), c.Root.Writable, []Inode{got["private"]}))
		must(t, RemoveAll(c.Root.Writable+"/private"))
	}
}

func TestSubordinateRange(t *testing.T) {
	const table = "# comment\nother:100000:65536\nme:200000:10\n1234:300000:65536\r\n"
	if first, ok := subordinateRange(table, &user.User{Username: "me", Uid: "1234"}); !ok || first != 300000 {
		t.Errorf("got %d, %v", first, ok)
	}
	if _, ok := subordinateRange(table, &user.User{Username: "me", Uid: "1"}); ok {
		t.Error("a short range was accepted")
	}
}
