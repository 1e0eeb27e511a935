//go:build system

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"forge/engine/build/jobs"
	"forge/engine/store"
	"forge/engine/tree"
	"forge/rules/format/archive"
	"forge/rules/format/image"
	"forge/rules/format/iso9660"
	"forge/rules/format/squashfs"
	"forge/rules/format/squashfs/squashfstest"
)

// treeInFile returns what forge reads from an archive, a squashfs or an ISO.
func treeInFile(t *testing.T, name string) *tree.Tree {
	t.Helper()
	f, err := os.Open(name)
	check(t, err)
	defer f.Close()
	info, err := f.Stat()
	check(t, err)
	found, err := archive.ToTree(t.Context(), image.HashOnly{}, archive.File{Name: name, Data: f, Size: info.Size()}, archive.Options{Slots: jobs.New(2)})
	check(t, err)
	return found
}

// treeInFolder returns what GNU tar finds in a folder.
func treeInFolder(t *testing.T, dir string) *tree.Tree {
	t.Helper()
	packed := filepath.Join(t.TempDir(), "folder.tar")
	toolOutput(t, dir, "tar", "--xattrs", "--xattrs-include=*", "--numeric-owner", "--sparse", "-cf", packed, ".")
	defer os.Remove(packed)
	return treeInFile(t, packed)
}

// mounted returns the folder in which the kernel shows a squashfs. It skips the test if the kernel has no such file system.
func mounted(t *testing.T, image string) string {
	if known, _ := os.ReadFile("/proc/filesystems"); !bytes.Contains(known, []byte("squashfs")) {
		t.Skip("this kernel has no squashfs")
	}
	dir := t.TempDir()
	toolOutput(t, "/", "mount", "-t", "squashfs", "-o", "loop,ro", image, dir)
	t.Cleanup(func() { toolOutput(t, "/", "umount", dir) })
	return dir
}

func unsquashed(t *testing.T, image string) string {
	dir := filepath.Join(t.TempDir(), "root")
	toolOutput(t, "/", "unsquashfs", "-quiet", "-no-progress", "-strict-errors", "-d", dir, image)
	return dir
}

// checkReaders has unsquashfs, the kernel and forge read an image.
func checkReaders(t *testing.T, image string, want *tree.Tree) {
	t.Run("unsquashfs", func(t *testing.T) { squashfstest.Compare(t, want, treeInFolder(t, unsquashed(t, image))) })
	t.Run("kernel", func(t *testing.T) { squashfstest.Compare(t, want, treeInFolder(t, mounted(t, image))) })
	t.Run("forge", func(t *testing.T) { squashfstest.Compare(t, want, treeInFile(t, image)) })
}

func writeSquashfs(t *testing.T, s *store.Store, files *tree.Tree, format squashfs.Format) string {
	name := filepath.Join(t.TempDir(), "image")
	check(t, os.WriteFile(name, squashfstest.Image(t, s, files, format, jobs.New(2)), 0o644))
	return name
}

var defaultSquashfs = squashfs.Format{Compression: squashfs.Zstd, Level: 3, BlockSize: 1 << 20}

func TestSystemSquashfsOfRandomTrees(t *testing.T) {
	needRoot(t, "to make devices and give files away")
	for seed, format := range []squashfs.Format{
		defaultSquashfs,
		{Compression: squashfs.Zstd, Level: 19, BlockSize: 4 << 10},
		{Compression: squashfs.Gzip, Level: 9, BlockSize: 16 << 10},
		{Compression: squashfs.XZ, BlockSize: 4 << 10},
		{Compression: squashfs.LZ4, BlockSize: 1 << 20},
		{Compression: squashfs.None, BlockSize: 8 << 10},
	} {
		t.Run(fmt.Sprint(format), func(t *testing.T) {
			s := squashfstest.NewStore(t)
			files := squashfstest.RandomTree(t, s, uint64(seed), min(2000, 200<<20/format.BlockSize), format.BlockSize)
			checkReaders(t, writeSquashfs(t, s, files, format), files)
		})
	}
	t.Run("empty", func(t *testing.T) {
		checkReaders(t, writeSquashfs(t, squashfstest.NewStore(t), tree.Empty(), defaultSquashfs), tree.Empty())
	})
}

func TestSystemSquashfsOfALargeFolder(t *testing.T) {
	needRoot(t, "to make devices and give files away")
	s, b := squashfstest.NewStore(t), tree.NewBuilder()
	content, err := s.PutBytes([]byte("the same"))
	check(t, err)
	for i := range 100_000 {
		e := tree.NewFile(fmt.Sprint("wide/entry-", i), content, false)
		e.LinkGroup = fmt.Sprint(i % 60_000) // inodes that are far apart
		check(t, b.Put(e))
	}
	files := b.Tree()
	image := writeSquashfs(t, s, files, defaultSquashfs)
	if long() {
		checkReaders(t, image, files)
		return
	}
	squashfstest.Compare(t, files, treeInFile(t, image))
	dir := mounted(t, image)
	if listed, err := os.ReadDir(dir + "/wide"); len(listed) != 100_000 {
		t.Fatalf("the kernel lists %d entries: %v", len(listed), err)
	}
	for i := 0; i < 100_000; i += 97 { // a look-up goes through the folder's index
		if data, err := os.ReadFile(fmt.Sprint(dir, "/wide/entry-", i)); string(data) != "the same" {
			t.Fatalf("entry %d: %q, %v", i, data, err)
		}
	}
}

func TestSystemSquashfsOfASparseFileOver4GiB(t *testing.T) {
	needRoot(t, "to make devices and give files away")
	needLong(t)
	const size = 4<<30 + 12345
	s := squashfstest.NewStore(t)
	f, err := os.Create(s.TempPath())
	check(t, err)
	for _, offset := range []int64{0, 1<<31 - 2, 1<<32 - 2, size - 4} {
		_, err := f.WriteAt([]byte("data"), offset)
		check(t, err)
	}
	check(t, f.Close())
	content, err := s.Adopt(f.Name())
	check(t, err)
	files, err := tree.Of(tree.NewFile("sparse", content, false))
	check(t, err)
	image := writeSquashfs(t, s, files, defaultSquashfs)
	for name, open := range map[string]func(*testing.T, string) string{"unsquashfs": unsquashed, "kernel": mounted} {
		t.Run(name, func(t *testing.T) {
			file := open(t, image) + "/sparse"
			if got := digestOfFile(t, file); got != content {
				t.Errorf("got %v, want %v", got, content)
			}
			if used := toolOutput(t, "/", "find", file, "-size", "+4G", "-printf", "%k"); len(used) != len("2048") {
				t.Errorf("the file takes %q KiB", used)
			}
		})
	}
}

func TestSystemReadsWhatMksquashfsMakes(t *testing.T) {
	needRoot(t, "to make devices and give files away")
	s := squashfstest.NewStore(t)
	files := squashfstest.RandomTree(t, s, 7, 300, 32<<10)
	dir := unsquashed(t, writeSquashfs(t, s, files, defaultSquashfs))
	for _, options := range []string{
		"-comp gzip", "-comp gzip -Xcompression-level 2 -Xwindow-size 10", "-comp xz", "-comp xz -Xbcj x86 -b 1M -Xdict-size 50%",
		"-comp zstd -always-use-fragments -b 4K", "-comp lz4 -no-fragments", "-noI -noD -noF -noX -no-sparse -no-duplicates",
	} {
		t.Run(options, func(t *testing.T) {
			image := filepath.Join(t.TempDir(), "image")
			toolOutput(t, "/", "mksquashfs", append([]string{dir, image, "-quiet", "-no-progress"}, strings.Fields(options)...)...)
			squashfstest.Compare(t, files, treeInFile(t, image))
		})
	}
}

// asOnAMedium returns the files, folders and links of a tree as an ISO shows them.
func asOnAMedium(t *testing.T, files *tree.Tree) *tree.Tree {
	var entries []tree.Entry
	for _, e := range files.Entries() {
		plain := tree.Entry{Path: e.Path, Kind: e.Kind, Mode: 0o444, Content: e.Content, Target: e.Target}
		if e.Kind == tree.Dir || e.Mode&0o111 != 0 {
			plain.Mode = 0o555
		}
		if len(e.Path) < 900 && (e.Kind == tree.File || e.Kind == tree.Dir || e.Kind == tree.Symlink) { // xorriso stops at 1024
			entries = append(entries, plain)
		}
	}
	medium, err := tree.Of(entries...)
	check(t, err)
	return medium
}

func TestSystemISOBesideXorriso(t *testing.T) {
	needRoot(t, "to make devices and give files away")
	s, dir := squashfstest.NewStore(t), t.TempDir()
	b := squashfstest.RandomTree(t, s, 9, 500, 2048).Edit()
	check(t, b.Put(tree.NewDir("1/2/3/4/5/6/7/8/9/10")))
	files := asOnAMedium(t, b.Tree())
	var image bytes.Buffer
	volume := iso9660.Volume{ID: "TEST", Modified: time.Unix(1e9, 0), Files: files, Copy: func(to io.Writer, e tree.Entry) error {
		data, err := s.ReadAll(t.Context(), e.Content)
		_, _ = to.Write(data)
		return err
	}}
	check(t, volume.Write(&image))
	check(t, os.WriteFile(dir+"/own.iso", image.Bytes(), 0o644))
	toolOutput(t, dir, "sh", "-ec", `xorriso -charset UTF-8 -local_charset UTF-8 -osirrox on -indev own.iso -extract / xorriso
		mkdir bsdtar; LC_ALL=C.UTF-8 bsdtar -C bsdtar -xpf own.iso
		xorriso -as mkisofs -R -J -joliet-long -o plain.iso xorriso
		xorriso -as mkisofs -R -rr_reloc_dir moved -o deep.iso xorriso`)
	squashfstest.Compare(t, files, treeInFolder(t, dir+"/xorriso"))
	squashfstest.Compare(t, files, treeInFolder(t, dir+"/bsdtar"))
	squashfstest.Compare(t, files, treeInFile(t, dir+"/plain.iso"))
	squashfstest.Compare(t, files, treeInFile(t, dir+"/deep.iso").Select(func(e tree.Entry) bool { return e.Path != "moved" }))
}

// The ISOs are as live-build makes them, and as forge 0.1.0 did, with a squashfs for each layer.
func TestSystemOpensTheRootOfALiveISO(t *testing.T) {
	needRoot(t, "to make devices and give files away")
	w := newWorkspace(t, map[string]string{
		"root/etc/motd": "hello\n", "root/etc/old": "", "upper/etc/new": "new\n", "one/boot/grub/grub.cfg": "menu\n",
		"BUILD.star": `workspace(name = "w")
unpack(name = "medium", src = "one.iso")
rootfs(name = "more", base = "layers.iso", overlays = {"root": "/srv"})
squashfs(name = "again", src = "one.iso")`,
	})
	toolOutput(t, w.root, "sh", "-ec", `mkdir -p one/live layers/live; mknod upper/etc/old c 0 0
		mksquashfs root one/live/filesystem.squashfs -comp xz -quiet; cp one/live/filesystem.squashfs layers/live/000.squashfs
		mksquashfs upper layers/live/001.squashfs -comp zstd -quiet; cp -r one other; echo changed >other/boot/grub/grub.cfg
		for name in one other layers; do xorriso -as mkisofs -R -r -J -o $name.iso $name; done; head -c 66000 one.iso >cut.iso`)
	w.ok("build", "//:medium", "//:more", "//:again")
	w.ok("diff", "one.iso", "root")
	w.ok("diff", "//:again", "one/live/filesystem.squashfs")
	w.ok("diff", "--content", "//:medium", "one")
	w.ok("inspect", "one.iso")
	w.fails(1, []string{"cut.iso", "cut short"}, "diff", "cut.iso", "root")
	if got := w.fails(1, nil, "diff", "one.iso", "other.iso").stdout; !strings.HasPrefix(got, "(medium)/boot/grub/grub.cfg: ") {
		t.Errorf("the ISOs differ by:\n%s", got)
	}
	if w.exists("forge-out/more/etc/old") || w.read("forge-out/more/etc/new") != "new\n" {
		t.Error("the layers were not stacked")
	}
}
