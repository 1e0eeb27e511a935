package dpkg

import (
	"context"
	"fmt"
	"strings"
	"time"

	"forge/engine/action/edit"
	"forge/engine/step"
	"forge/engine/tree"
	"forge/rules/format/archive"
	"forge/rules/image/guest"
	"forge/rules/package/unpack"
)

// Contents holds the files of each package, in a folder of the package's name.
type Contents struct{ Debs []*step.Step }

// Traits implements the optional part of step.Action.
func (Contents) Traits() step.Traits { return step.Traits{Cost: time.Second} }

// Run implements step.Action.
func (a Contents) Run(ctx context.Context, x *step.Exec) (*tree.Tree, error) {
	pkgs, err := readPackages(ctx, x, a.Debs)
	if err != nil {
		return nil, err
	}
	packages, err := filesOf(ctx, x, pkgs, nil)
	b := tree.NewBuilder()
	for i := 0; i < len(pkgs) && err == nil; i++ {
		err = b.Graft(pkgs[i].Name, packages[i])
	}
	return b.Tree(), err
}

// filesOf stores and returns what each package ships, less what matches skip.
func filesOf(ctx context.Context, x *step.Exec, pkgs []*pkg, skip []string) ([]*tree.Tree, error) {
	debs, packages := make([]tree.Entry, len(pkgs)), make([]*tree.Tree, len(pkgs))
	for i, p := range pkgs {
		debs[i] = p.deb
	}
	skipped := edit.NewPatterns(skip)
	return packages, unpack.Each(ctx, x, debs, func(ctx context.Context, i int, f archive.File) error {
		files, err := archive.Select(ctx, x.Store, f, unpack.OptionsOf(x), func(_ int, name string) bool { return !skipped.Covers(name) })
		if err != nil {
			return err
		}
		packages[i] = files.Select(func(e tree.Entry) bool {
			_, notStored := archive.Skipped(e)
			return !notStored && !skipped.Covers(e.Path)
		})
		return nil
	})
}

// Shipped is a root with the files of packages laid over it, and no script run. It is nearly all of what Install makes,
// and known long before, so it is a layer of its own that can be compressed while dpkg works.
type Shipped struct {
	Base     *step.Step
	Contents *step.Step
	Remove   []string
}

// Run implements step.Action.
func (a Shipped) Run(_ context.Context, x *step.Exec) (*tree.Tree, error) {
	contents := x.Tree(a.Contents)
	var packages []*tree.Tree
	for _, folder := range contents.Children(".") {
		packages = append(packages, contents.Sub(folder.Path))
	}
	root, err := spread(x.Tree(a.Base), packages)
	if err != nil {
		return nil, err
	}
	return guest.Without(root, a.Remove), nil
}

// manuals are of no use to a program that forge runs.
var manuals = []string{"usr/share/doc", "usr/share/info", "usr/share/locale", "usr/share/man"}

// Extract makes a root in which the programs of packages can run, without installing them.
type Extract struct{ Debs []*step.Step }

// Traits implements the optional part of step.Action.
func (Extract) Traits() step.Traits { return step.Traits{Cost: time.Second} }

// Run implements step.Action.
func (a Extract) Run(ctx context.Context, x *step.Exec) (*tree.Tree, error) {
	pkgs, err := readPackages(ctx, x, a.Debs)
	if err != nil {
		return nil, err
	}
	return extract(ctx, x, tree.Empty(), pkgs)
}

func extract(ctx context.Context, x *step.Exec, base *tree.Tree, pkgs []*pkg) (*tree.Tree, error) {
	packages, err := filesOf(ctx, x, pkgs, manuals)
	if err != nil {
		return nil, err
	}
	return spread(base, packages)
}

// spread lays packages over base much as dpkg does: a folder, or a link to one, stays what it is, and the later of two
// files wins. What does not fit is left for dpkg to judge.
func spread(base *tree.Tree, packages []*tree.Tree) (*tree.Tree, error) {
	b := base.Edit()
	if b.Len() == 0 {
		if err := mergeUsr(b, packages); err != nil {
			return nil, err
		}
	}
	for i, files := range packages {
		for _, e := range files.Entries() {
			place, err := b.Place(e)
			if old, taken := b.Lookup(place); err != nil || taken && (old.Kind == tree.Dir || e.Kind == tree.Dir) {
				continue
			}
			e.Xattrs = nil
			if e.LinkGroup != "" {
				e.LinkGroup = fmt.Sprint("/", i, "/", e.LinkGroup)
			}
			_ = b.Put(e) // fails only below a file
		}
	}
	return b.Tree(), nil
}

// mergeUsr starts a root with the links from /bin, /lib and their like into /usr. Debian 12 and later need them before
// the first package, whichever side each package puts its files on.
func mergeUsr(b *tree.Builder, packages []*tree.Tree) error {
	names := map[string]bool{"bin": true, "sbin": true, "lib": true}
	for _, files := range packages {
		for _, p := range []string{"lib32", "lib64", "libx32", "usr/lib32", "usr/lib64", "usr/libx32"} {
			if _, ok := files.Lookup(p); ok {
				names[strings.TrimPrefix(p, "usr/")] = true
			}
		}
	}
	for name := range names {
		for _, e := range []tree.Entry{tree.NewDir("usr/" + name), tree.NewSymlink(name, "usr/"+name)} {
			if err := b.Put(e); err != nil {
				return err
			}
		}
	}
	return nil
}
