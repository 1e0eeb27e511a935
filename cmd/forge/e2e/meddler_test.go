package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// meddler is a user who changes files in forge-out and in an --out-dir, and kills builds while they place files.
//
// It keeps each of its own files open. That tells it from an equal file of forge's, and shows where forge has moved it.
type meddler struct {
	*workspace
	rand   *rand.Rand
	outDir string
	own    []*ownFile
	// folders are those in which the user has had a file. forge gives up such a folder rather than delete it.
	folders map[string]bool
	stderr  strings.Builder // of every build
	changes int
	kills   int
}

type ownFile struct {
	*os.File
	path, content string // as the user left them
}

// distTarget is the target that goes to the --out-dir.
const distTarget = "//dist:dist"

func newMeddler(w *workspace, seed uint64) *meddler {
	u := &meddler{workspace: w, folders: map[string]bool{}, rand: rand.New(rand.NewPCG(seed, 1)), outDir: filepath.Join(filepath.Dir(w.root), "out")}
	w.write("dist/BUILD.star", `relocate(name = "dist", src = "files", to = "opt")`)
	u.release()
	w.t.Cleanup(func() {
		for _, f := range u.own {
			f.Close()
		}
	})
	return u
}

// release gives distTarget new contents. From one to the next, each name may become any kind of file, or go.
func (u *meddler) release() {
	check(u.t, os.RemoveAll(u.path("dist/files")))
	for i := range 12 {
		u.write(fmt.Sprint("dist/files/always/", i), fmt.Sprint("v", u.rand.IntN(2)))
		switch name := fmt.Sprint("dist/files/", i); u.rand.IntN(5) {
		case 0:
			u.write(name, fmt.Sprint("v", u.rand.IntN(2)))
		case 1:
			u.write(fmt.Sprint(name, "/", u.rand.IntN(2)), "in a folder")
		case 2:
			check(u.t, os.Mkdir(u.path(name), 0o755))
		case 3:
			check(u.t, os.Symlink([]string{"always", "always/0"}[u.rand.IntN(2)], u.path(name)))
		}
	}
}

func (u *meddler) location(f *ownFile) string {
	path, err := os.Readlink(fmt.Sprint("/proc/self/fd/", f.Fd()))
	check(u.t, err)
	return path
}

// ownFiles returns the user's files by their present paths.
func (u *meddler) ownFiles() map[string]*ownFile {
	byPath := map[string]*ownFile{}
	for _, f := range u.own {
		byPath[u.location(f)] = f
	}
	return byPath
}

// disown forgets the file at path, which the user is about to change.
func (u *meddler) disown(path string) {
	if f := u.ownFiles()[path]; f != nil {
		u.own = slices.DeleteFunc(u.own, func(other *ownFile) bool { return other == f })
		f.Close()
	}
}

func (u *meddler) claim(path string) {
	f, err := os.Open(path)
	check(u.t, err)
	content, err := io.ReadAll(f)
	check(u.t, err)
	u.own = append(u.own, &ownFile{f, path, string(content)})
	for dir := filepath.Dir(path); !u.folders[dir]; dir = filepath.Dir(dir) {
		u.folders[dir] = true
	}
}

// meddle makes a few random changes.
func (u *meddler) meddle() {
	for range u.rand.IntN(4) {
		dir := []string{u.path("forge-out"), u.path("forge-out/dist"), u.outDir, u.outDir}[u.rand.IntN(4)]
		paths := slices.DeleteFunc(regularFiles(dir), func(path string) bool { return strings.Contains(path[len(dir):], "/.") })
		if len(paths) > 0 {
			u.change(paths[u.rand.IntN(len(paths))])
		}
	}
}

func (u *meddler) change(path string) {
	u.changes++
	info, err := os.Stat(path)
	check(u.t, err)
	content, err := os.ReadFile(path)
	check(u.t, err)
	fresh := filepath.Join(filepath.Dir(path), fmt.Sprint("mine", u.changes))
	write := func(path string, content []byte) error {
		return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, info.Mode()))
	}
	changes := []string{"append", "same size and time", "save as editors do", "equal file", "cp -a", "rename", "add", "add a folder", "chmod", "delete"}
	what := changes[u.rand.IntN(len(changes))]
	u.t.Log(what, path)
	switch what {
	case "append":
		u.disown(path)
		err = write(path, append(content, " edited"...))
	case "same size and time":
		settle()
		u.disown(path)
		err = errors.Join(write(path, bytes.Repeat([]byte("#"), len(content))), os.Chtimes(path, info.ModTime(), info.ModTime()))
	case "save as editors do":
		u.disown(path)
		err = errors.Join(write(fresh, []byte("saved")), os.Rename(fresh, path))
	case "equal file":
		u.disown(path)
		err = errors.Join(os.Remove(path), write(path, content))
	case "cp -a":
		path, err = fresh, errors.Join(write(fresh, content), os.Chtimes(fresh, info.ModTime(), info.ModTime()))
	case "rename":
		u.disown(path)
		path, err = fresh, os.Rename(path, fresh)
	case "add":
		path, err = fresh, write(fresh, []byte("added"))
	case "add a folder":
		path, err = fresh+"/notes", write(fresh+"/notes", []byte("added"))
	case "chmod":
		check(u.t, os.Chmod(path, info.Mode()^0o004))
		return
	case "delete":
		u.disown(path)
		check(u.t, os.Remove(path))
		return
	}
	check(u.t, err)
	u.claim(path)
}

// loseRecords deletes or damages one of the two copies of forge's records, or runs forge clean.
func (u *meddler) loseRecords() {
	inOut, _ := filepath.Glob(u.path("forge-out/.forge/placed-*"))
	inOut = append(inOut, u.path("forge-out/.forge/ledger"))
	switch u.rand.IntN(3) {
	case 0:
		for _, name := range inOut {
			check(u.t, os.RemoveAll(name))
		}
	case 1:
		for _, name := range inOut {
			check(u.t, os.WriteFile(name, []byte("damaged"), 0o644))
		}
	case 2:
		u.stderr.WriteString(u.ok("clean").stderr)
	}
}

// killWhilePlacing starts builds of new releases until it has killed one just after it began some stage of placing.
func (u *meddler) killWhilePlacing() {
	stages := []string{u.path("forge-out/.forge/tmp"), u.path("forge-out/.forge/journal"), u.path("forge-out/.forge/old-*"), u.outDir + "/.forge-tmp-*", u.outDir + "/.forge-tmp-*/opt/always/9"}
	for range 20 {
		u.release()
		stage, delay := stages[u.rand.IntN(len(stages))], time.Duration(u.rand.IntN(1500))*time.Microsecond
		cmd := u.command("build", distTarget, "--out-dir", u.outDir)
		cmd.Stderr = &u.stderr
		check(u.t, cmd.Start())
		ended := make(chan error, 1)
		go func() { ended <- cmd.Wait() }()
		for len(ended) == 0 {
			if begun, _ := filepath.Glob(stage); len(begun) > 0 {
				time.Sleep(delay)
				_ = cmd.Process.Kill()
				break
			}
			time.Sleep(50 * time.Microsecond)
		}
		<-ended
		// A build that has closed forge-out leaves no scratch folder.
		if _, err := os.Stat(stages[0]); err == nil && !cmd.ProcessState.Exited() {
			u.t.Log("killed after", stage)
			u.kills++
			return
		}
	}
}

// place builds distTarget into the --out-dir. Only a file or folder of the user's may be in the way, and the user moves it.
func (u *meddler) place() {
	inTheWay := regexp.MustCompile(`--out-dir: (.*) is in the way`)
	for {
		o := u.run("build", distTarget, "--out-dir", u.outDir)
		u.stderr.WriteString(o.stderr)
		if o.code == 0 {
			return
		}
		match := inTheWay.FindStringSubmatch(o.stderr)
		if match == nil {
			u.t.Fatalf("exit code %d\n%s", o.code, o.stderr)
		}
		own, attic := u.ownFiles(), u.t.TempDir()+"/moved"
		blocking := regularFiles(match[1])
		isForges := func(path string) bool { return own[path] == nil }
		info, err := os.Lstat(match[1])
		check(u.t, err)
		isUsersFolder := info.IsDir() && u.folders[match[1]]
		if info.Mode().Type() == fs.ModeSymlink || !isUsersFolder && slices.ContainsFunc(blocking, isForges) {
			u.t.Fatalf("forge has disowned a file of its own:\n%s", o.stderr)
		}
		check(u.t, os.Rename(match[1], attic))
		for _, path := range slices.DeleteFunc(blocking, isForges) {
			own[path].path = u.location(own[path])
		}
	}
}

// buildAll builds every target.
func (u *meddler) buildAll() built {
	o := u.ok("build", "--json", "//...")
	u.stderr.WriteString(o.stderr)
	return decodeBuilt(u.t, o.stdout)
}

// checkNothingLost requires that each file of the user's is whole, and where it was left or where forge has said.
func (u *meddler) checkNothingLost() {
	u.t.Helper()
	keptFolder := regexp.MustCompile(`(\.forge/|\.forge-)kept-\d+`)
	for now, f := range u.ownFiles() {
		if content, err := os.ReadFile(now); err != nil || string(content) != f.content {
			u.t.Fatalf("%s held %q, and is now %s with %q\n%s", f.path, f.content, now, content, &u.stderr)
		}
		if kept := keptFolder.FindString(now); now != f.path && (kept == "" || !strings.Contains(u.stderr.String(), kept)) {
			u.t.Fatalf("%s was moved to %s without a word\n%s", f.path, now, &u.stderr)
		}
	}
}

// checkPlaced requires that the --out-dir holds all of distTarget, and that forge has left no other file anywhere.
func (u *meddler) checkPlaced() {
	u.t.Helper()
	own, want, got := u.ownFiles(), describeFolder(u.t, u.path("dist/files")), describeFolder(u.t, u.outDir+"/opt")
	maps.DeleteFunc(got, func(name, what string) bool {
		return want[name] == "" && (what == "folder" || own[u.outDir+"/opt/"+name] != nil)
	})
	if !maps.Equal(got, want) {
		u.t.Fatalf("--out-dir holds\n%v\nwant\n%v\n%s", got, want, &u.stderr)
	}
	leftovers, _ := filepath.Glob(u.outDir + "/.forge-*")
	inOut, _ := filepath.Glob(u.path("forge-out/.forge/[jkot]*"))
	for _, dir := range append(leftovers, inOut...) {
		for _, path := range regularFiles(dir) {
			if own[path] == nil {
				u.t.Fatalf("%s is not the user's, and was left behind\n%s", path, &u.stderr)
			}
		}
	}
}
