package dpkg

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"forge/engine/action/edit"
	"forge/engine/step"
	"forge/engine/tree"
	"forge/rules/image/guest"
)

// Settle returns an installed root, if no two packages have different files at one path with nothing to decide between
// them: Replaces, a diversion, or Override.
type Settle struct {
	Base, Root *step.Step
	Debs       []*step.Step
	Contents   *step.Step
	Override   map[string]string // from a path to the package whose file it keeps
	Remove     []string
}

// A claim is a package's file at some path.
type claim struct {
	owner *pkg
	file  tree.Entry
}

// Run implements step.Action.
func (a Settle) Run(ctx context.Context, x *step.Exec) (*tree.Tree, error) {
	// Install leaves a whiteout for each path that it was told to remove.
	root := x.Tree(a.Root).Select(func(e tree.Entry) bool { return !e.IsWhiteout() }).Edit()
	claims, err := a.claims(ctx, x, root)
	if err != nil {
		return nil, err
	}
	diversions, err := ReadText(ctx, x.Store, x.Tree(a.Root), "var/lib/dpkg/diversions")
	if err != nil {
		return nil, err
	}
	for i, line := range strings.Split(diversions, "\n") {
		if i%3 == 0 { // the path, where it goes, and for whom it stays
			delete(claims, place(root, line))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(a.Override)) {
		p, winner := place(root, name), a.Override[name]
		i := slices.IndexFunc(claims[p], func(c claim) bool { return c.owner.Name == winner })
		if i < 0 {
			return nil, fmt.Errorf("override: package %s has no file %s, or it is diverted", winner, name)
		}
		file := claims[p][i].file
		file.LinkGroup = ""
		if err := root.Put(file); err != nil {
			return nil, err
		}
		delete(claims, p)
	}
	removed := edit.NewPatterns(guest.ThroughLinks(a.Remove, root.Lookup))
	for _, p := range slices.Sorted(maps.Keys(claims)) {
		if err := agree(p, claims[p]); err != nil && !removed.Covers(p) {
			return nil, err
		}
	}
	return root.Tree(), nil
}

func agree(p string, claims []claim) error {
	for i, a := range claims {
		for _, b := range claims[i+1:] {
			if a.owner == b.owner || !isNew(a) && !isNew(b) || a.file.Same(b.file) || a.owner.takesOver(b.owner) || b.owner.takesOver(a.owner) {
				continue
			}
			return fmt.Errorf("packages %s and %s differ at /%s: %s; neither replaces the other, so choose with override = {%q: %q}",
				a.owner.Name, b.owner.Name, p, tree.Change{Old: &a.file, New: &b.file}.Detail(), p, b.owner.Name)
		}
	}
	return nil
}

func isNew(c claim) bool { return c.owner.deb.Path != "" }

// claims lists all but folders, by the path that they have in root.
func (a Settle) claims(ctx context.Context, x *step.Exec, root *tree.Builder) (map[string][]claim, error) {
	coming, err := readPackages(ctx, x, a.Debs)
	if err != nil {
		return nil, err
	}
	base := x.Tree(a.Base)
	installed, err := installedIn(ctx, x, base, coming)
	if err != nil {
		return nil, err
	}
	claims := map[string][]claim{}
	for _, p := range installed {
		for _, stem := range []string{p.Name, p.Name + ":" + p.Arch} {
			list, err := ReadText(ctx, x.Store, base, "var/lib/dpkg/info/"+stem+".list")
			if err != nil {
				return nil, err
			}
			for line := range strings.Lines(list) {
				if e, ok := base.Lookup(place(root, strings.TrimSuffix(line, "\n"))); ok && e.Kind != tree.Dir {
					claims[e.Path] = append(claims[e.Path], claim{p, e})
				}
			}
		}
	}
	for _, p := range coming {
		for _, e := range x.Tree(a.Contents).Sub(p.Name).Entries() {
			if e.Kind != tree.Dir {
				at := place(root, e.Path)
				claims[at] = append(claims[at], claim{p, e})
			}
		}
	}
	return claims, nil
}

// place returns where a file of the given name lies in root, or "" for a name that no file can have.
func place(root *tree.Builder, name string) string {
	p, _ := root.Place(tree.Entry{Path: name})
	return p
}
