//go:build system

package e2e

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"forge/engine/digest"
	"forge/engine/tree"
	"forge/rules/format/deb822"
)

// samplePackages returns n small packages, spread over all that apt knows,
// beginning with some that have setuid files, other owners and hard links.
func samplePackages(t *testing.T, n int) []string {
	names := []string{"base-files", "bzip2", "gzip", "login", "passwd", "perl-base", "tzdata"}
	small, name := map[string]bool{}, ""
	for fields := deb822.NewScanner(toolOutput(t, "", "apt-cache", "dumpavail")); fields.Scan(); {
		if fields.Is("Package") {
			name = fields.Value
		} else if size, _ := strconv.Atoi(fields.Value); fields.Is("Size") && size < 300_000 && !slices.Contains(names, name) {
			small[name] = true
		}
	}
	all := slices.Sorted(maps.Keys(small))
	for i := len(names); i < n; i++ {
		names = append(names, all[i*len(all)/n])
	}
	return names
}

// treeOnDisk reads a folder with its true modes, owners and hard links.
func treeOnDisk(t *testing.T, root string) *tree.Tree {
	b := tree.NewBuilder()
	check(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == root {
			return err
		}
		st := info.Sys().(*syscall.Stat_t)
		e := tree.Entry{Path: path[len(root):], Mode: tree.Mode(st.Mode), UID: st.Uid, GID: st.Gid, LinkGroup: fmt.Sprint(st.Ino)}
		switch info.Mode().Type() {
		case fs.ModeDir:
			e.Kind = tree.Dir
		case fs.ModeSymlink:
			e.Kind = tree.Symlink
			e.Target, err = os.Readlink(path)
		default:
			var data []byte
			data, err = os.ReadFile(path)
			e.Content = digest.Of(data)
		}
		check(t, err)
		return b.Put(e)
	}))
	return b.Tree()
}

func TestSystemRealPackagesUnpackAsByDpkg(t *testing.T) {
	needRoot(t, "for dpkg-deb to keep owners")
	const count = 200
	w := newWorkspace(t, map[string]string{"BUILD.star": `[unpack(name = "p" + f[:-4], src = f) for f in glob(["*.deb"])]`})
	downloads := t.TempDir()
	toolOutput(t, downloads, "apt-get", append([]string{"download", "-q"}, samplePackages(t, count)...)...)
	files, err := os.ReadDir(downloads)
	if err != nil || len(files) != count {
		t.Fatalf("apt gave %d packages: %v", len(files), err)
	}
	for i, file := range files {
		check(t, os.Rename(filepath.Join(downloads, file.Name()), w.path(fmt.Sprint(i, ".deb"))))
	}
	targets := w.build("//:all").Targets
	for i, file := range files {
		dir := filepath.Join(downloads, fmt.Sprint(i))
		toolOutput(t, w.root, "dpkg-deb", "-x", fmt.Sprint(i, ".deb"), dir)
		if got, want := targets[fmt.Sprint("//:p", i)].Digest, treeOnDisk(t, dir).Blob().Digest.String(); got != want {
			t.Errorf("%s unpacks to %s, but dpkg-deb gives %s", file.Name(), got, want)
		}
	}
}
