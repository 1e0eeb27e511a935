package apt

import (
	"context"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"

	"golang.org/x/sync/errgroup"

	"forge/engine/lock"
	"forge/engine/step"
	"forge/rules/apt/index"
	"forge/rules/apt/repo"
	"forge/rules/apt/resolve"
)

// pin is a request for packages, as a lock.Pin.
type pin struct {
	Label, Arch string
	Repos       []Repo
	Packages    []index.Clause
	Essential   bool
	Provided    []index.Term
	Exclude     []string
}

func (p pin) Key() lock.Key { return lock.Key{Kind: "apt", Name: p.Label} }

func (p pin) repo(label string) *Repo {
	if i := slices.IndexFunc(p.Repos, func(r Repo) bool { return r.Label == label }); i >= 0 {
		return &p.Repos[i]
	}
	return nil
}

func (p pin) wanted() resolve.Request {
	return resolve.Request{Packages: p.Packages, Essential: p.Essential, Provided: p.Provided, Exclude: p.Exclude}
}

func (p pin) Fits(entry lock.Entry) bool {
	asked := slices.DeleteFunc(slices.Clone(entry), func(l lock.Line) bool { return l[0] == packageField || l[0] == usesField })
	locked, err := p.decode(entry)
	if err != nil || !slices.EqualFunc(asked, p.request(), slices.Equal) {
		return false
	}
	// Every locked package is demanded, so that this also finds two that conflict.
	req := p.wanted()
	req.Packages = slices.Clone(req.Packages)
	var packages []*index.Package
	for _, c := range locked.Choices {
		packages, req.Packages = append(packages, c.Package), append(req.Packages, index.Clause{{Name: c.Name}})
	}
	_, err = resolve.Solve(context.Background(), index.New(p.Arch, packages), req)
	return err == nil
}

func (p pin) Holds(entry lock.Entry, name string) bool {
	return slices.ContainsFunc(entry.All(packageField), func(words []string) bool { return len(words) > 0 && matches(name, words[0]) })
}

// matches reports whether an argument of --update, which may be a pattern, names a package.
func matches(pattern, name string) bool {
	ok, _ := path.Match(pattern, name)
	return ok
}

func (p pin) Resolve(ctx context.Context, x *step.Exec, old lock.Entry, update []string) (lock.Entry, error) {
	lists := make([][]*index.Package, len(p.Repos))
	// No shared context: a failure here must not become another target's remembered result.
	var group errgroup.Group
	for i, r := range p.Repos {
		group.Go(func() (err error) {
			if lists[i], err = r.read(ctx, x, p.Arch); err != nil {
				return fmt.Errorf("%s: %w", r.Label, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	req, offered := p.wanted(), index.New(p.Arch, lists...)
	before := map[string]*index.Package{}
	var dropped []*index.Package
	for _, words := range old.All(packageField) {
		c, err := decodePackage(words)
		if err != nil || c.Arch != p.Arch && c.Arch != "all" {
			continue // chosen afresh
		}
		before[c.Name] = c.Package
		versions := offered.Versions(c.Name)
		moves := slices.ContainsFunc(update, func(pattern string) bool { return matches(pattern, c.Name) })
		if moves {
			req.Update = append(req.Update, c.Name)
		}
		// An update also follows a file that was published again under the same version.
		if i := slices.IndexFunc(versions, func(v *index.Package) bool {
			return v.Version == c.Version && (moves || v.SHA256 == c.SHA256 || v.SHA256 == "")
		}); i >= 0 {
			req.Keep = append(req.Keep, versions[i])
		} else if p.stillUses(old, c.Origin.Name) && (!moves || len(versions) == 0) {
			req.Keep, dropped = append(req.Keep, c.Package), append(dropped, c.Package)
		} else if len(versions) > 0 {
			req.Keep = append(req.Keep, versions[0]) // still preferred to its alternatives
		}
	}
	offered.Add(dropped)
	sol, err := resolve.Solve(ctx, offered, req)
	if err != nil {
		return nil, err
	}
	for i := range sol.Choices {
		c := &sol.Choices[i]
		// A package that stays keeps its line, date and all, so that the lock's diff shows only what moved.
		if was := before[c.Name]; was != nil && was.Version == c.Version && p.stillUses(old, was.Origin.Name) &&
			(was.SHA256 == c.SHA256 || c.SHA256 == "" && !slices.Contains(req.Update, c.Name)) {
			c.Package = was
		} else if c.Package, err = (repo.Reader{Services: x.Services}).Pin(ctx, p.repo(c.Origin.Name).URL, c.Package); err != nil {
			return nil, err
		} else if _, err := fileOf(c.Package); err != nil {
			return nil, fmt.Errorf("read the index of %s: %w", c.Origin.Name, err)
		}
	}
	reportMoves(x.Log, before, sol.Choices)
	for _, c := range sol.Choices {
		if best := offered.Versions(c.Name)[0]; slices.Contains(req.Update, c.Name) && index.CompareVersions(best.Version, c.Version) > 0 {
			fmt.Fprintf(x.Log, "  %s is held back from %s; request %[3]s=%[2]s to see why\n", c.Package, best.Version, c.Name)
		}
	}
	return p.encode(sol), nil
}

// stillUses reports whether the repository with that label is what it was when old was written.
func (p pin) stillUses(old lock.Entry, label string) bool {
	r := p.repo(label)
	return r != nil && slices.ContainsFunc(old, func(l lock.Line) bool {
		// The address and suite are the same, and no component has gone.
		const fixed = 4
		return len(l) >= fixed && slices.Equal(l[:fixed], r.line()[:fixed]) &&
			!slices.ContainsFunc(l[fixed:], func(component string) bool { return !slices.Contains(r.Components, component) })
	})
}

func reportMoves(w io.Writer, before map[string]*index.Package, after []resolve.Choice) {
	if len(before) == 0 {
		fmt.Fprintf(w, "packages locked: %d\n", len(after))
		return
	}
	gone := maps.Clone(before)
	for _, c := range after {
		delete(gone, c.Name)
		switch was := before[c.Name]; {
		case was == nil:
			fmt.Fprintf(w, "+ %s\n", c.Package)
		case was.Version != c.Version:
			fmt.Fprintf(w, "  %s -> %s\n", was, c.Version)
		case was.SHA256 != c.SHA256:
			fmt.Fprintf(w, "  %s has other bytes now: sha256 %s -> %s\n", was, was.SHA256, c.SHA256)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(gone)) {
		fmt.Fprintf(w, "- %s\n", gone[name])
	}
}
