package dpkg

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"forge/engine/step"
	"forge/engine/tree"
	"forge/rules/format/archive"
	"forge/rules/format/deb822"
	"forge/rules/package/unpack"
)

// pkg is a package to install, or one that the base holds.
type pkg struct {
	*deb822.Package
	offers              deb822.Relations
	preDepends, depends []deb822.Clause
	replaces            []deb822.Clause
	deb                 tree.Entry // of a package to install
}

func parseRelations(described *deb822.Package) (*pkg, error) {
	p := &pkg{Package: described}
	if !deb822.ValidName(p.Name) {
		return nil, fmt.Errorf("%q is not the name of a package", p.Name)
	}
	var provides []deb822.Clause
	for _, field := range []struct {
		name, text string
		into       *[]deb822.Clause
	}{
		{"Pre-Depends", p.PreDepends, &p.preDepends}, {"Depends", p.Depends, &p.depends},
		{"Replaces", p.Replaces, &p.replaces}, {"Provides", p.Provides, &provides},
	} {
		clauses, err := deb822.ParseClauses(field.text, p.Arch)
		if err != nil {
			return nil, fmt.Errorf("%s of %s: %w", field.name, p.Name, err)
		}
		*field.into = clauses
	}
	p.offers.Provided = append(slices.Concat(provides...), deb822.Term{Name: p.Name, Op: "=", Version: p.Version})
	return p, nil
}

// fileName is the path of a package in a tree of several.
func (p *pkg) fileName() string { return p.Name + "/" + p.deb.Path }

func (p *pkg) meets(c deb822.Clause) bool { return slices.ContainsFunc(c, p.offers.Meets) }

func (p *pkg) needs() []deb822.Clause { return slices.Concat(p.preDepends, p.depends) }

// takesOver reports whether p declares that it replaces files of other.
func (p *pkg) takesOver(other *pkg) bool {
	return slices.ContainsFunc(slices.Concat(p.replaces...), func(t deb822.Term) bool {
		return t.Name == other.Name && t.Allows(other.Version)
	})
}

// readPackages describes the .deb files of the given trees, by name.
func readPackages(ctx context.Context, x *step.Exec, debs []*step.Step) ([]*pkg, error) {
	var files []tree.Entry
	for _, s := range debs {
		files = append(files, x.Tree(s).Files()...)
	}
	all := make([]*pkg, len(files))
	err := unpack.Each(ctx, x, files, func(ctx context.Context, i int, f archive.File) error {
		fields, err := archive.ReadControl(ctx, f)
		if err != nil {
			return err
		}
		if all[i], err = parseRelations(fields.Package()); err != nil {
			return fmt.Errorf("read %s: %w", f.Name, err)
		}
		all[i].deb = files[i]
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(all, func(a, b *pkg) int { return cmp.Compare(a.Name, b.Name) })
	all = slices.CompactFunc(all, func(a, b *pkg) bool { return a.deb.Content == b.deb.Content })
	for i := 1; i < len(all); i++ {
		if a, b := all[i-1], all[i]; a.Name == b.Name {
			return nil, fmt.Errorf("package %s is given twice, as %s and as %s", a.Name, a.deb.Path, b.deb.Path)
		}
	}
	return all, nil
}

// installedIn returns the packages that root's dpkg has configured, less those that coming will replace.
func installedIn(ctx context.Context, x *step.Exec, root *tree.Tree, coming []*pkg) ([]*pkg, error) {
	text, err := ReadText(ctx, x.Store, root, statusFile)
	if err != nil {
		return nil, fmt.Errorf("base: %w", err)
	}
	listed, err := deb822.Parse(text, "", nil)
	if err != nil {
		return nil, fmt.Errorf("base: read /%s: %w", statusFile, err)
	}
	var installed []*pkg
	for _, described := range listed {
		if !described.Installed() || named(coming, described.Name) != nil {
			continue
		}
		p, err := parseRelations(described)
		if err != nil {
			return nil, fmt.Errorf("base: read /%s: %w", statusFile, err)
		}
		installed = append(installed, p)
	}
	return installed, nil
}

func named(pkgs []*pkg, name string) *pkg {
	if i := slices.IndexFunc(pkgs, func(p *pkg) bool { return p.Name == name }); i >= 0 {
		return pkgs[i]
	}
	return nil
}
