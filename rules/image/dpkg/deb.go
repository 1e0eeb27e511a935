// Package dpkg has the steps that install Debian packages into a tree with the real dpkg.
package dpkg

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"forge/engine/digest"
	"forge/engine/step"
	"forge/engine/tree"
	"forge/rules/archive"
)

// Decompress rewrites the packages of a tree with their members uncompressed. dpkg would decompress one package at a
// time on each install; this is done once a package, side by side.
type Decompress struct{ Debs *step.Step }

// Traits implements the optional part of step.Action.
func (Decompress) Traits() step.Traits { return step.Traits{Cost: 100 * time.Millisecond} }

// Run implements step.Action.
func (a Decompress) Run(ctx context.Context, x *step.Exec) (*tree.Tree, error) {
	files := x.Tree(a.Debs).Files()
	if len(files) == 0 {
		return nil, fmt.Errorf("%s holds no package", a.Debs.Owner)
	}
	plain := slices.Clone(files)
	err := archive.Each(ctx, x, files, func(ctx context.Context, i int, f archive.File) (err error) {
		plain[i].Content, err = decompress(ctx, x, f)
		return err
	})
	if err != nil {
		return nil, err
	}
	return tree.Of(plain...)
}

func decompress(ctx context.Context, x *step.Exec, f archive.File) (digest.Blob, error) {
	deb, err := archive.OpenDeb(f)
	if err != nil {
		return digest.Blob{}, err
	}
	var members [2]io.Reader
	for i, member := range []archive.File{deb.Control, deb.Data} {
		r, err := archive.Decompress(ctx, member, x.Jobs)
		if err != nil {
			return digest.Blob{}, fmt.Errorf("read %s: %w", f.Name, err)
		}
		defer r.Close()
		members[i] = r
	}
	b, err := putDeb(x, members[0], members[1])
	if err != nil {
		return b, fmt.Errorf("read %s: %w", f.Name, err)
	}
	return b, nil
}

// putDeb stores the package made of two tar files.
func putDeb(x *step.Exec, control, data io.Reader) (digest.Blob, error) {
	f, err := os.Create(x.Store.TempPath())
	if err != nil {
		return digest.Blob{}, err
	}
	w := arWriter{file: f, limit: min(x.Limits.UnpackedBytes, maxMember)}
	_, w.err = f.WriteString("!<arch>\n")
	w.add("debian-binary", bytes.NewReader([]byte("2.0\n")))
	w.add("control.tar", control)
	w.add("data.tar", data)
	if err := errors.Join(w.err, f.Close()); err != nil {
		return digest.Blob{}, errors.Join(err, os.Remove(f.Name()))
	}
	return x.Store.Adopt(f.Name())
}

// maxMember is what the ten digits of an ar header can say.
const maxMember = 9_999_999_999

// arWriter writes members whose sizes are known only once they have been read.
type arWriter struct {
	file  *os.File
	limit int64
	err   error
}

func (w *arWriter) add(name string, r io.Reader) {
	const headerSize = 60
	var start, size int64
	if w.err == nil {
		start, w.err = w.file.Seek(headerSize, io.SeekEnd)
	}
	if w.err == nil {
		size, w.err = io.CopyBuffer(struct{ io.Writer }{w.file}, io.LimitReader(r, w.limit+1), make([]byte, 256<<10))
	}
	if w.err == nil && size > w.limit {
		w.err = fmt.Errorf("%s holds more than %d bytes, the limit of --max-unpacked-size or of the package format", name, w.limit)
	}
	if w.err == nil && size%2 == 1 {
		_, w.err = w.file.WriteString("\n")
	}
	if w.err == nil {
		_, w.err = w.file.WriteAt(fmt.Appendf(nil, "%-16s%-12d%-6d%-6d%-8o%-10d`\n", name, 0, 0, 0, 0o100644, size), start-headerSize)
	}
}

// StubPrefix begins the name of each package that Stub makes.
const StubPrefix = "forge-provided-"

// Stub makes an empty package that tells dpkg of one which another target supplies.
type Stub struct{ Name, Version string }

// Run implements step.Action.
func (a Stub) Run(_ context.Context, x *step.Exec) (*tree.Tree, error) {
	name, provides := StubPrefix+a.Name, a.Name
	if a.Version != "" {
		provides += " (= " + a.Version + ")"
	}
	text := fmt.Sprintf("Package: %s\nVersion: 1\nArchitecture: all\nMulti-Arch: foreign\nMaintainer: forge\nProvides: %s\n"+
		"Description: stands for %s, whose files were added without dpkg\n", name, provides, a.Name)
	var control bytes.Buffer
	w := tar.NewWriter(&control)
	err := w.WriteHeader(&tar.Header{Name: "./control", Mode: 0o644, Size: int64(len(text)), Format: tar.FormatGNU})
	if err == nil {
		_, err = io.WriteString(w, text)
	}
	if err = errors.Join(err, w.Close()); err != nil {
		return nil, err
	}
	const emptyTar = 1024
	content, err := putDeb(x, &control, bytes.NewReader(make([]byte, emptyTar)))
	if err != nil {
		return nil, err
	}
	return tree.Of(tree.NewFile(name+".deb", content, false))
}
