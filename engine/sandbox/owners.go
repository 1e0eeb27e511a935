package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// An Inode describes a file as the superuser of a sandbox sees it.
type Inode struct {
	// Path is relative to the folder, which is "." itself.
	Path string
	// Mode is the kernel's: type, setuid, setgid, sticky and permission bits.
	Mode     uint32
	UID, GID uint32
	Xattrs   map[string]string
	Size     int64
	Link     string // a symbolic link's target
	Device   uint64 // a device's number
	// Number is shared by the hard links to one file.
	Number uint64
}

// A chore is work on files whose owners are subordinate ids, which only a
// process in a user namespace can do.
type chore struct {
	Dir     string
	Assign  []Inode
	Reclaim bool
}

// RemoveAll is os.RemoveAll for whatever a command may have left: folders that
// cannot be entered or written, and files of subordinate ids.
func RemoveAll(dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			_ = os.Chmod(path, 0o700) // the removal reports what this could not mend
		}
		return nil
	})
	err := os.RemoveAll(dir)
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	if reclaimErr := (&chore{Dir: dir, Reclaim: true}).delegate(); reclaimErr != nil {
		return errors.Join(err, reclaimErr)
	}
	return os.RemoveAll(dir)
}

// delegate has a worker of its own do the chore.
func (c *chore) delegate() error {
	s := &setup{Chore: c}
	w, err := spawn(s)
	if err != nil {
		return err
	}
	_, err = w.call(s)
	return errors.Join(err, w.stop())
}

func (c *chore) do() ([]Inode, error) {
	if c.Reclaim {
		return reclaim(c.Dir)
	}
	for _, inode := range c.Assign {
		if err := assign(filepath.Join(c.Dir, inode.Path), &inode); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

func assign(path string, inode *Inode) error {
	// A change of owner clears setuid bits and capabilities, so it comes first.
	if err := os.Lchown(path, int(inode.UID), int(inode.GID)); err != nil {
		return err
	}
	if inode.Mode&unix.S_IFMT != unix.S_IFLNK {
		if err := unix.Chmod(path, inode.Mode&^unix.S_IFMT); err != nil {
			return pathError("chmod", path, err)
		}
	}
	for name, value := range inode.Xattrs {
		if err := unix.Lsetxattr(path, name, []byte(value), 0); err != nil {
			return pathError("set "+name+" of", path, err)
		}
	}
	return nil
}

func reclaim(dir string) ([]Inode, error) {
	var inodes []Inode
	buf := make([]byte, 64<<10) // the kernel's limit for an attribute and for their names
	err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		inode, err := describe(path, buf)
		inode.Path, _ = filepath.Rel(dir, path)
		inodes = append(inodes, inode)
		return err
	})
	if err != nil {
		return nil, err
	}
	// Only now, or a second hard link would be listed with its new owner.
	for _, inode := range slices.Backward(inodes) {
		mode := inode.Mode&(unix.S_IFMT|0o755) | 0o600
		if mode&unix.S_IFMT == unix.S_IFDIR {
			mode |= 0o700
		}
		if inode.UID != 0 || inode.GID != 0 || mode != inode.Mode && inode.Link == "" {
			if err := assign(filepath.Join(dir, inode.Path), &Inode{Mode: mode}); err != nil {
				return nil, err
			}
		}
	}
	return inodes, nil
}

func describe(path string, buf []byte) (inode Inode, err error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return inode, pathError("stat", path, err)
	}
	inode = Inode{Mode: stat.Mode, UID: stat.Uid, GID: stat.Gid, Size: stat.Size, Device: stat.Rdev, Number: stat.Ino}
	if stat.Mode&unix.S_IFMT == unix.S_IFLNK {
		inode.Link, err = os.Readlink(path)
		return inode, err
	}
	n, err := unix.Llistxattr(path, buf)
	if errors.Is(err, unix.ENOTSUP) || err == nil && n == 0 {
		return inode, nil
	} else if err != nil {
		return inode, pathError("list attributes of", path, err)
	}
	inode.Xattrs = map[string]string{}
	for name := range strings.SplitSeq(string(buf[:n-1]), "\x00") {
		if n, err = unix.Lgetxattr(path, name, buf); err != nil {
			return inode, pathError("read "+name+" of", path, err)
		}
		inode.Xattrs[name] = string(buf[:n])
	}
	return inode, nil
}
