package e2e

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"forge/rules/format/elf/elftest"
)

func (w *workspace) stat(name string) fs.FileInfo {
	w.t.Helper()
	info, err := os.Stat(w.path(name))
	check(w.t, err)
	return info
}

func (w *workspace) exists(name string) bool {
	_, err := os.Lstat(w.path(name))
	return err == nil
}

// hasFiles checks the text of files below a folder of the workspace.
func (w *workspace) hasFiles(dir string, want map[string]string) {
	w.t.Helper()
	for name, content := range want {
		if got := w.read(dir + "/" + name); got != content {
			w.t.Errorf("%s is %q, want %q", name, got, content)
		}
	}
}

// describeFolder says what each path below dir is.
func describeFolder(t testing.TB, dir string) map[string]string {
	t.Helper()
	found := map[string]string{}
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		target, _ := os.Readlink(filepath.Join(dir, name))
		content, _ := os.ReadFile(filepath.Join(dir, name))
		found[name] = map[fs.FileMode]string{fs.ModeDir: "folder", fs.ModeSymlink: "link to " + target, 0: "file of " + string(content)}[d.Type()]
		return nil
	}))
	return found
}

// regularFiles lists the files below dir, if it exists. It leaves out links, since those of a root lead out of it.
func regularFiles(dir string) (paths []string) {
	_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.Type().IsRegular() {
			paths = append(paths, path)
		}
		return nil // files come and go
	})
	return paths
}

// filesHolding lists the files below dir that have exactly that content.
func filesHolding(dir, content string) []string {
	return slices.DeleteFunc(regularFiles(dir), func(path string) bool {
		data, _ := os.ReadFile(path)
		return string(data) != content
	})
}

// hasFileLike reports whether any file below dir starts as content does.
func hasFileLike(dir string, content []byte) bool {
	return slices.ContainsFunc(regularFiles(dir), func(path string) bool {
		data, _ := os.ReadFile(path)
		return bytes.HasPrefix(data, content[:64])
	})
}

// machinesPrograms returns programs of this machine, with the libraries that their loader lists.
func machinesPrograms(t *testing.T, programs ...string) elftest.Root {
	files := elftest.Root{}
	for _, name := range programs {
		traced := exec.Command(name)
		traced.Env = []string{"LD_TRACE_LOADED_OBJECTS=1"}
		libraries := regexp.MustCompile(`/\S+`).FindAllString(finish(t, traced).stdout, -1)
		for _, file := range append(libraries, name) {
			data, err := os.ReadFile(file)
			check(t, err)
			files[file] = string(data)
		}
	}
	return files
}
