package dpkg

import (
	"context"
	"fmt"
	"slices"

	"forge/engine/step"
	"forge/engine/tree"
	"forge/rules/format/deb822"
)

// Choose returns the packages to install on a base. It leaves out each that would replace a newer or a held version,
// and fails if what the base has does not serve in its place.
type Choose struct {
	Base     *step.Step
	Debs     []*step.Step
	Unlocked []*step.Step // those of Debs that no lock chose
	Requests []string     // what the locks were asked for, each as a dependency
	Arch     string       // of the locks
	Replace  []string     // packages to install whatever the base has
}

// A keptBack is a package of the base that an offered one may not replace.
type keptBack struct{ kept, offered *pkg }

func (s keptBack) String() string {
	reason := "which is newer than"
	if s.kept.Held() {
		reason = "on hold, in place of"
	}
	return fmt.Sprintf("the base has %s %s, %s %s", s.kept.Name, s.kept.Version, reason, s.offered.Version)
}

func (s keptBack) refuse(reason string) error {
	return fmt.Errorf("%s, but %s; ask for packages that fit the base, or allow the change with replace = [%q]", s, reason, s.kept.Name)
}

// Run implements step.Action.
func (a Choose) Run(ctx context.Context, x *step.Exec) (*tree.Tree, error) {
	offered, err := readPackages(ctx, x, a.Debs)
	if err != nil {
		return nil, err
	}
	installed, err := installedIn(ctx, x, x.Tree(a.Base), nil)
	if err != nil {
		return nil, err
	}
	for _, name := range a.Replace {
		if named(offered, name) == nil {
			return nil, fmt.Errorf("replace: %s is not among the packages to install", name)
		}
	}
	var kept []keptBack
	var debs []tree.Entry
	after := slices.Clone(installed)
	for _, p := range offered {
		i := slices.IndexFunc(installed, p.isVersionOf)
		switch {
		case i < 0:
			after = append(after, p)
		case slices.Contains(a.Replace, p.Name) || !installed[i].Held() && deb822.CompareVersions(installed[i].Version, p.Version) <= 0:
			after[i] = p
		default:
			kept = append(kept, keptBack{installed[i], p})
			continue
		}
		debs = append(debs, tree.NewFile(p.fileName(), p.deb.Content, false))
	}
	for _, s := range kept {
		if err := a.judge(x, s, offered, after); err != nil {
			return nil, err
		}
		if s.kept.Version != s.offered.Version {
			fmt.Fprintf(x.Log, "%s; it stays\n", s)
		}
	}
	return tree.Of(debs...)
}

// judge reports whether the package that stays does all that the offered one was for, among the packages after.
func (a Choose) judge(x *step.Exec, s keptBack, offered, after []*pkg) error {
	lost := func(c deb822.Clause) bool { return s.offered.meets(c) && !met(c, after) }
	for _, request := range a.Requests {
		c, err := deb822.ParseRequest(request, a.Arch)
		if err != nil {
			return err
		}
		if lost(c) {
			return s.refuse("packages asks for " + request)
		}
	}
	for _, p := range after {
		if i := slices.IndexFunc(p.needs(), lost); i >= 0 {
			return s.refuse(fmt.Sprintf("%s %s needs %s", p.Name, p.Version, p.needs()[i]))
		}
	}
	// dpkg would not notice that another package's new version leaves this one broken.
	for _, c := range s.kept.needs() {
		for _, term := range c {
			if p := named(offered, term.Name); p != nil && !met(c, after) {
				return s.refuse(fmt.Sprintf("it needs %s, and packages brings %s %s", c, p.Name, p.Version))
			}
		}
	}
	// A file that nothing else needs was given for its own sake.
	isUnlocked := slices.ContainsFunc(a.Unlocked, func(debs *step.Step) bool {
		return slices.Contains(x.Tree(debs).Contents(), s.offered.deb.Content)
	})
	isNeeded := slices.ContainsFunc(offered, func(p *pkg) bool { return slices.ContainsFunc(p.needs(), s.offered.meets) })
	if isUnlocked && !isNeeded {
		return s.refuse("packages names " + s.offered.deb.Path)
	}
	return nil
}

// isVersionOf reports whether installing p would replace other.
func (p *pkg) isVersionOf(other *pkg) bool {
	return p.Name == other.Name && (p.Arch == other.Arch || p.Arch == "all" || other.Arch == "all")
}
