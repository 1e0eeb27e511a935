// Package sysroot reads a tree or a folder as if it were the root file system:
// links, absolute ones included, are followed inside it and never lead out.
package sysroot

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"syscall"
)

// An FS is the storage behind a Root. The paths that it is given are clean, begin
// with "/", and pass through no link.
type FS interface {
	Lstat(path string) (Entry, error)
	// ReadDir returns the entries sorted by name.
	ReadDir(path string) ([]Entry, error)
	// Open is called for regular files only.
	Open(path string) (File, error)
}

// An Entry describes a file without following a link.
type Entry struct {
	Name   string
	Mode   fs.FileMode
	Size   int64
	Target string
}

// IsLink reports whether e is a symbolic link.
func (e Entry) IsLink() bool { return e.Mode&fs.ModeSymlink != 0 }

// A File is an open regular file.
type File interface {
	io.ReaderAt
	io.Closer
}

// A Root resolves paths in an FS. It remembers what it has looked up, and is not
// safe for concurrent use.
type Root struct {
	FS
	seen map[string]lookup
	// deadEnds are the names that lead nowhere. The loader tries the same ones for every program.
	deadEnds map[string]deadEnd
}

type lookup struct {
	entry Entry
	err   error
}

type deadEnd struct {
	at  string
	err error
}

// New returns the root whose files are those of fsys.
func New(fsys FS) *Root {
	return &Root{FS: fsys, seen: map[string]lookup{}, deadEnds: map[string]deadEnd{}}
}

// lstat is Lstat, remembered.
func (r *Root) lstat(path string) lookup {
	found, ok := r.seen[path]
	if !ok {
		found.entry, found.err = r.Lstat(path)
		r.seen[path] = found
	}
	return found
}

// maxLinks is Linux's limit for one path.
const maxLinks = 40

// Resolve follows every link in name as the kernel would, and returns the path
// and entry that it arrives at. A relative name starts at the root. On failure the
// path is the one that is missing. Unlike tree.Follow, it cannot pass through a
// folder that does not exist, and search paths are full of those.
func (r *Root) Resolve(name string) (string, Entry, error) {
	if end, ok := r.deadEnds[name]; ok {
		return end.at, Entry{}, end.err
	}
	at, entry, err := r.follow(name)
	if err != nil {
		r.deadEnds[name] = deadEnd{at, err}
	}
	return at, entry, err
}

func (r *Root) follow(name string) (string, Entry, error) {
	at, entry := "/", Entry{Mode: fs.ModeDir}
	for links := 0; name != ""; {
		var part string
		part, name, _ = strings.Cut(name, "/")
		if !entry.Mode.IsDir() {
			return at, Entry{}, syscall.ENOTDIR
		}
		if part == "" || part == "." {
			continue
		}
		next := path.Join(at, part)
		switch found := r.lstat(next); {
		case found.err != nil:
			return path.Join(next, name), Entry{}, found.err
		case !found.entry.IsLink():
			at, entry = next, found.entry
		case links == maxLinks:
			return next, Entry{}, syscall.ELOOP
		default:
			links++
			name = found.entry.Target + "/" + name
			if path.IsAbs(found.entry.Target) {
				at = "/"
			}
		}
	}
	return at, entry, nil
}

// Exists reports whether name leads to something.
func (r *Root) Exists(name string) bool {
	_, _, err := r.Resolve(name)
	return err == nil
}

// IsLink reports whether the last part of name is a link, even a dangling one.
func (r *Root) IsLink(name string) bool {
	dir, base := path.Split(name)
	dir, _, err := r.Resolve(dir)
	if err != nil {
		return false
	}
	found := r.lstat(path.Join(dir, base))
	return found.err == nil && found.entry.IsLink()
}

// List returns the entries of the folder that name leads to, or none.
func (r *Root) List(name string) []Entry {
	dir, entry, err := r.Resolve(name)
	if err != nil || !entry.Mode.IsDir() {
		return nil
	}
	entries, _ := r.ReadDir(dir)
	return entries
}

// ErrNotRegular is the error for reading a folder, device or pipe.
var ErrNotRegular = errors.New("not a regular file")

// Read calls read with the regular file that name leads to.
func (r *Root) Read(name string, read func(f io.ReaderAt, size int64) error) error {
	name, entry, err := r.Resolve(name)
	if err != nil {
		return err
	}
	if !entry.Mode.IsRegular() {
		return ErrNotRegular
	}
	f, err := r.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	return read(f, entry.Size)
}

// ReadFile returns the contents of a file of at most limit bytes.
func (r *Root) ReadFile(name string, limit int64) (data []byte, err error) {
	// Files under /proc claim to be empty, so the size is of no use.
	err = r.Read(name, func(f io.ReaderAt, _ int64) error {
		data, err = io.ReadAll(io.NewSectionReader(f, 0, limit+1))
		if int64(len(data)) > limit {
			return fmt.Errorf("larger than %d bytes", limit)
		}
		return err
	})
	return data, err
}
