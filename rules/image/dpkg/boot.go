package dpkg

import (
	"context"
	"slices"
	"strings"

	"forge/engine/action/edit"
	"forge/engine/step"
	"forge/engine/tree"
	"forge/rules/format/deb822"
)

// BootPackages returns the packages that ship a file which the initramfs is made from, with the essential ones and all
// that they depend on. It returns none for a system without an initramfs.
type BootPackages struct {
	Debs              []*step.Step
	Contents, Shipped *step.Step
	// Reads holds the patterns of those files. See ReadPatterns.
	Reads *step.Step
	// Debconf says that there are answers to load before any package but the essential ones is installed.
	Debconf bool
}

// PatternsFile is the file, in a tree of its own, that holds patterns, one to a line.
const PatternsFile = "patterns"

// ReadPatterns returns the lines of PatternsFile.
func ReadPatterns(ctx context.Context, x *step.Exec, patterns *step.Step) ([]string, error) {
	text, err := ReadText(ctx, x.Store, x.Tree(patterns), PatternsFile)
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' }), err
}

// Run implements step.Action.
func (a BootPackages) Run(ctx context.Context, x *step.Exec) (*tree.Tree, error) {
	shipped := x.Tree(a.Shipped)
	if !MakesInitramfs(shipped) || len(Kernels(shipped)) == 0 {
		return tree.Empty(), nil
	}
	all, err := readPackages(ctx, x, a.Debs)
	if err != nil {
		return nil, err
	}
	patterns, err := ReadPatterns(ctx, x, a.Reads)
	if err != nil {
		return nil, err
	}
	root, reads := shipped.Edit(), edit.NewPatterns(append(patterns, "usr/src/*/dkms.conf"))
	isRead := func(e tree.Entry) bool { return e.Kind != tree.Dir && reads.Covers(place(root, e.Path)) }
	var clauses []deb822.Clause
	for _, p := range all {
		if p.Essential || p.Name == "dpkg" || p.Name == "debconf" && a.Debconf || slices.ContainsFunc(x.Tree(a.Contents).Sub(p.Name).Entries(), isRead) {
			clauses = append(clauses, deb822.Clause{{Name: p.Name, Op: "=", Version: p.Version}})
		}
	}
	var debs []tree.Entry
	for _, p := range closure(clauses, nil, all) {
		debs = append(debs, tree.NewFile(p.fileName(), p.deb.Content, false))
	}
	return tree.Of(debs...)
}
