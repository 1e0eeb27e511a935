//go:build system

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// smallDisk mounts a file system of its own at dir, and returns a function that changes its flags and size.
func smallDisk(t *testing.T, dir string) (remount func(flags uintptr, kilobytes int)) {
	needRoot(t, "to mount a disk")
	check(t, os.MkdirAll(dir, 0o755))
	check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"))
	t.Cleanup(func() { check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return func(flags uintptr, kilobytes int) {
		check(t, unix.Mount("", dir, "", unix.MS_REMOUNT|flags, fmt.Sprintf("size=%dk", kilobytes)))
	}
}

const plenty = 1 << 20

// TestSystemFaultFullDisk also keeps the cache and forge-out on different file systems from the sources.
func TestSystemFaultFullDisk(t *testing.T) { inEachScenario(t, fillTheDisk) }

func fillTheDisk(t *testing.T, f *faulty) {
	disks := map[string]func(uintptr, int){f.cache(): smallDisk(t, f.cache()), f.path("forge-out"): smallDisk(t, f.path("forge-out"))}
	f.recovers("nothing")
	// The most room that each disk is left. It shrinks after a build that fits, so that most do not.
	room := map[string]int{f.cache(): 30_000, f.path("forge-out"): 12_000}
	for round, full := 0, 0; full < f.rounds(12, 200); round++ {
		dir := []string{f.cache(), f.path("forge-out")}[round%2]
		f.edit()
		f.ok("cache", "gc", "--max-size", "0")
		var disk unix.Statfs_t
		check(t, unix.Statfs(dir, &disk))
		disks[dir](0, int(disk.Blocks-disk.Bfree)*int(disk.Bsize>>10)+4+f.rand.IntN(room[dir]))
		if o := f.run("build", "//:result"); o.code == 0 {
			room[dir] -= room[dir] / 4
		} else if o.code == 1 && strings.Contains(strings.ToLower(o.stderr), "no space left") {
			room[dir] += room[dir] / 15
			full++
		} else {
			t.Fatalf("exit code %d\n%s", o.code, o.stderr)
		}
		if got := f.snapshot(); !slices.Contains(f.clean, got) {
			t.Fatalf("a full disk left a result that is neither the old nor the new:\n%s", got)
		}
		disks[dir](0, plenty)
		f.recovers("a full disk")
	}
	f.leavesNothing()
}

func TestSystemFaultReadOnlyCache(t *testing.T) { inEachScenario(t, makeTheCacheReadOnly) }

func makeTheCacheReadOnly(t *testing.T, f *faulty) {
	remount := smallDisk(t, f.cache())
	settle()
	f.recovers("nothing")
	remount(unix.MS_RDONLY, plenty)
	f.recovers("the cache became read-only, with nothing to do")
	f.setState(0)
	f.fails(1, []string{"read-only file system", "--cache-dir"}, "build", "//:result")
	remount(0, plenty)
	f.recovers("a read-only cache")
	f.leavesNothing()
}
