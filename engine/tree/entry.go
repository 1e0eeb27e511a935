package tree

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"forge/engine/digest"
)

// Kind is the type of an entry.
type Kind uint8

// The kinds of entry. Their numbers are part of the manifest format.
const (
	File Kind = iota
	Dir
	Symlink
	CharDevice
	BlockDevice
	FIFO
)

func (k Kind) String() string {
	return [...]string{"file", "folder", "link", "character device", "block device", "fifo"}[k]
}

// Mode holds Unix permission bits, with setuid (04000), setgid and sticky. It is not an fs.FileMode.
type Mode uint32

// Xattr is an extended attribute. Its value may hold any bytes.
type Xattr struct{ Name, Value string }

// Entry is one path of a tree.
type Entry struct {
	Path     string // relative and clean
	Kind     Kind
	Mode     Mode
	UID, GID uint32
	Content  digest.Blob // of a File
	Target   string      // of a Symlink
	// LinkGroup is shared by files that are hard links to each other. A Builder takes any name; in a Tree it is the
	// path of the group's first member, and empty for a file that stands alone.
	LinkGroup    string
	Xattrs       []Xattr
	Major, Minor uint32 // of a device
}

// NewFile returns a file of root's with mode 0644, or 0755 if it is executable.
func NewFile(name string, content digest.Blob, executable bool) Entry {
	e := Entry{Path: name, Kind: File, Mode: 0o644, Content: content}
	if executable {
		e.Mode = 0o755
	}
	return e
}

// NewDir returns a folder of root's with mode 0755.
func NewDir(name string) Entry { return Entry{Path: name, Kind: Dir, Mode: 0o755} }

// NewSymlink returns a symbolic link of root's.
func NewSymlink(name, target string) Entry {
	return Entry{Path: name, Kind: Symlink, Mode: 0o777, Target: target}
}

// Same reports whether two entries are alike but for their paths and hard links.
func (e Entry) Same(o Entry) bool {
	return e.Kind == o.Kind && e.Mode == o.Mode && e.UID == o.UID && e.GID == o.GID && e.Content == o.Content &&
		e.Target == o.Target && e.Major == o.Major && e.Minor == o.Minor && slices.Equal(e.Xattrs, o.Xattrs)
}

// Clean returns the path that name has inside a tree: "./a/" and "/a" are both "a", and the root is ".".
// A name with a ".." part is an error.
func Clean(name string) (string, error) {
	if strings.Contains(name, "..") && slices.Contains(strings.Split(name, "/"), "..") {
		return "", fmt.Errorf("path %q would leave the tree", name)
	}
	if strings.IndexByte(name, 0) >= 0 {
		return "", fmt.Errorf("path %q holds a NUL byte", name)
	}
	return path.Clean(strings.TrimLeft(name, "/")), nil
}

// isName reports whether p is a clean path of one part.
func isName(p string) bool {
	return p != "" && p != "." && p != ".." && len(p) < maxPath && !strings.ContainsAny(p, "/\x00")
}

// split returns the folder and the base name of a clean path.
func split(p string) (dir, base string) {
	if i := strings.LastIndexByte(p, '/'); i >= 0 {
		return p[:i], p[i+1:]
	}
	return ".", p
}

// join is path.Join for a clean folder and a clean relative path.
func join(dir, name string) string {
	if dir == "." {
		return name
	}
	return dir + "/" + name
}
