package sandbox

import (
	"errors"
	"io/fs"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// A fileWriter makes files below a descriptor and remembers them, so that
// dating and deleting them needs no walk.
type fileWriter struct {
	at   int
	made []File // parents first
	dirs map[string]bool
}

// writeFiles makes files under the folder prefix.
func writeFiles(prefix string, files []File) error {
	w := fileWriter{at: unix.AT_FDCWD}
	for _, f := range files {
		f.Path = prefix + f.Path
		if err := w.write(f); err != nil {
			return err
		}
	}
	return w.setTimes(0)
}

// write makes f and its missing parents. A folder may exist already.
func (w *fileWriter) write(f File) error {
	if f.Mode.IsDir() && w.dirs[f.Path] {
		return nil
	}
	err := w.create(f)
	if parent := path.Dir(f.Path); errors.Is(err, unix.ENOENT) && parent != f.Path {
		if err := w.write(File{Path: parent, Mode: fs.ModeDir | 0o755}); err != nil {
			return err
		}
		err = w.create(f)
	}
	switch {
	case err == nil:
		w.made = append(w.made, f)
	case !errors.Is(err, unix.EEXIST) || !f.Mode.IsDir():
		return pathError("create", f.Path, err)
	}
	if f.Mode.IsDir() {
		if w.dirs == nil {
			w.dirs = map[string]bool{}
		}
		w.dirs[f.Path] = true
	}
	return nil
}

func (w *fileWriter) create(f File) error {
	switch f.Mode.Type() {
	case fs.ModeDir:
		return unix.Mkdirat(w.at, f.Path, uint32(f.Mode.Perm()))
	case fs.ModeSymlink:
		return unix.Symlinkat(f.Data, w.at, f.Path)
	}
	fd, err := unix.Openat(w.at, f.Path, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, uint32(f.Mode.Perm()))
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	for data := []byte(f.Data); len(data) > 0; {
		n, err := unix.Write(fd, data)
		if err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}

func (w *fileWriter) setTimes(seconds int64) error {
	t := unix.NsecToTimespec(seconds * 1e9)
	for _, f := range w.made {
		if err := unix.UtimesNanoAt(w.at, f.Path, []unix.Timespec{t, t}, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return pathError("set time of", f.Path, err)
		}
	}
	return nil
}

// undo deletes what was made.
func (w *fileWriter) undo() error {
	for _, f := range slices.Backward(w.made) {
		flags := 0
		if f.Mode.IsDir() {
			flags = unix.AT_REMOVEDIR
		}
		if err := unix.Unlinkat(w.at, f.Path, flags); err != nil {
			return pathError("remove", f.Path, err)
		}
	}
	w.made = w.made[:0]
	clear(w.dirs)
	return nil
}
