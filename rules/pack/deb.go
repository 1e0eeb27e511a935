package pack

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/md5"
	"debug/elf"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"forge/engine/digest"
	"forge/engine/step"
	"forge/engine/tree"
)

type deb struct {
	Src         *step.Step
	Control     string
	Scripts     map[string]*step.Step
	Out         string
	Compression Compression
	Epoch       int64
}

func (a deb) Run(ctx context.Context, x *step.Exec) (*tree.Tree, error) {
	data := x.Tree(a.Src)
	if err := x.Store.Prefetch(ctx, data.Contents()); err != nil {
		return nil, err
	}
	control, err := a.controlTree(ctx, x, data)
	if err != nil {
		return nil, err
	}
	format, err := x.Store.PutBytes([]byte("2.0\n"))
	if err != nil {
		return nil, err
	}
	members := []tree.Entry{tree.NewFile("debian-binary", format, false)}
	for i, t := range []*tree.Tree{control, data} {
		blob, err := a.Compression.Store(x, func(w io.Writer) error { return a.writeTar(ctx, x, w, t) })
		if err != nil {
			return nil, err
		}
		members = append(members, tree.NewFile([]string{"control.tar", "data.tar"}[i]+a.Compression.suffix(), blob, false))
	}
	blob, err := None.Store(x, func(w io.Writer) error { return a.writeAr(ctx, x, w, members) })
	if err != nil {
		return nil, err
	}
	return tree.Of(tree.NewFile(a.Out, blob, false))
}

// ArMagic begins a Debian package.
const ArMagic = "!<arch>\n"

// ArHeader returns what stands before a member of a Debian package. Its length is always the same.
func ArHeader(name string, mtime, size int64) (string, error) {
	if size > 9_999_999_999 { // the field has ten digits
		return "", fmt.Errorf("%s has %d bytes, more than a Debian package can hold", name, size)
	}
	return fmt.Sprintf("%-16s%-12d0     0     100644  %-10d`\n", name, mtime, size), nil
}

func (a deb) writeAr(ctx context.Context, x *step.Exec, w io.Writer, members []tree.Entry) error {
	before := ArMagic
	for _, m := range members {
		header, err := ArHeader(m.Path, a.Epoch, m.Content.Size)
		if err == nil {
			_, err = io.WriteString(w, before+header)
		}
		if err != nil {
			return err
		}
		if err := copyContent(ctx, w, x.Store, m, make([]byte, copyBuffer)); err != nil {
			return err
		}
		before = strings.Repeat("\n", int(m.Content.Size%2))
	}
	_, err := io.WriteString(w, before)
	return err
}

// writeTar writes the dialect of dpkg-deb, since dpkg reads no PAX headers.
// Links come last, so that during an upgrade none leads to a missing file.
func (a deb) writeTar(ctx context.Context, x *step.Exec, w io.Writer, t *tree.Tree) error {
	entries := []tree.Entry{tree.NewDir(".")}
	var links []tree.Entry
	for _, e := range t.Entries() {
		if e.Kind == tree.Symlink {
			links = append(links, e)
		} else {
			entries = append(entries, e)
		}
	}
	return writeTar(ctx, w, x.Store, append(entries, links...), func(e tree.Entry) *tar.Header {
		h := header(e, time.Unix(a.Epoch, 0))
		h.Format = tar.FormatGNU
		if e.Path != "." {
			h.Name = "./" + h.Name
		}
		if h.Typeflag == tar.TypeLink {
			h.Linkname = "./" + h.Linkname
		}
		if e.UID == 0 {
			h.Uname = "root"
		}
		if e.GID == 0 {
			h.Gname = "root"
		}
		return h
	})
}

func (a deb) controlTree(ctx context.Context, x *step.Exec, data *tree.Tree) (*tree.Tree, error) {
	files, err := a.describe(ctx, x, data)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(a.Scripts)) {
		given := x.Tree(a.Scripts[name]).Files()
		if len(given) != 1 {
			return nil, fmt.Errorf("scripts[%q] must be one file, not %d", name, len(given))
		}
		text, err := x.Store.ReadAll(ctx, given[0].Content)
		if err != nil {
			return nil, err
		}
		files[name] = CleanScript(text)
	}
	var entries []tree.Entry
	for name, text := range files {
		blob, err := x.Store.PutBytes(text)
		if err != nil {
			return nil, err
		}
		entries = append(entries, tree.NewFile(name, blob, controlFiles()[name]))
	}
	return tree.Of(entries...)
}

// CleanScript undoes what Windows does to a script, whose interpreter would else be "/bin/sh\r". It is not text.Decode,
// because a script may be in any encoding, or carry an archive. A compiled program stays as it is.
func CleanScript(program []byte) []byte {
	program = bytes.TrimPrefix(program, []byte("\ufeff"))
	if first, _, _ := bytes.Cut(program, []byte("\n")); bytes.HasSuffix(first, []byte("\r")) && !bytes.HasPrefix(first, []byte(elf.ELFMAG)) {
		return bytes.ReplaceAll(program, []byte("\r\n"), []byte("\n"))
	}
	return program
}

// describe returns the control files that follow from the package's contents.
func (a deb) describe(ctx context.Context, x *step.Exec, data *tree.Tree) (map[string][]byte, error) {
	files := map[string][]byte{}
	sums := map[digest.Blob][]byte{}
	buf := make([]byte, copyBuffer)
	var kibibytes int64
	for _, e := range data.Entries() {
		switch {
		case len(e.Xattrs) > 0:
			return nil, fmt.Errorf("%s has the xattr %s, which a Debian package cannot carry; set it in postinst", e.Path, e.Xattrs[0].Name)
		case strings.Contains(e.Path, "\n"):
			return nil, fmt.Errorf("%q has a newline in its name, which dpkg refuses", e.Path)
		case e.Kind != tree.File:
			kibibytes++
			continue
		case e.LinkGroup == "" || e.LinkGroup == e.Path:
			kibibytes += (e.Content.Size + 1023) / 1024
		}
		if sums[e.Content] == nil {
			h := md5.New()
			if err := copyContent(ctx, h, x.Store, e, buf); err != nil {
				return nil, err
			}
			sums[e.Content] = h.Sum(nil)
		}
		files["md5sums"] = fmt.Appendf(files["md5sums"], "%x  %s\n", sums[e.Content], e.Path)
		if strings.HasPrefix(e.Path, "etc/") {
			files["conffiles"] = fmt.Appendf(files["conffiles"], "/%s\n", e.Path)
		}
		if shared, _ := path.Match("lib*.so*", path.Base(e.Path)); shared {
			files["triggers"] = []byte("activate-noawait ldconfig\n")
		}
	}
	files["control"] = fmt.Appendf(nil, "%sInstalled-Size: %d\n", a.Control, kibibytes)
	return files, nil
}
