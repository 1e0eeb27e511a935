package sandbox

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &os.PathError{Op: op, Path: path, Err: err}
}

// mount makes a new file system of the given kind at dir.
func mount(kind, dir, options string) error {
	return pathError("mount "+kind+" on", dir, unix.Mount(kind, dir, kind, unix.MS_NOSUID, options))
}

func mountMemory(dir string, mode uint32) error {
	return mount("tmpfs", dir, fmt.Sprintf("mode=%o", mode))
}

// bind shows source, which is relative to the descriptor at, and all that is
// mounted below it at target.
func bind(at int, source, target string, writable bool) error {
	tree, err := unix.OpenTree(at, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH)
	if err != nil {
		return pathError("bind", target, err)
	}
	defer unix.Close(tree)
	if !writable {
		err = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	}
	if err == nil {
		err = unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
	}
	return pathError("bind", target, err)
}

// seal makes the mount at dir read-only, but not those below it.
func seal(dir string) error {
	return pathError("make read-only", dir, unix.MountSetattr(unix.AT_FDCWD, dir, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
}
