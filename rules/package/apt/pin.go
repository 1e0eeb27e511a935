package apt

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"forge/engine/build/report"
	"forge/engine/lock"
	"forge/engine/step"
	"forge/rules/format/deb822"
	"forge/rules/package/apt/resolve"
)

// pin is a request for packages, as a lock.Pin.
type pin struct {
	Label, Arch           string
	Repos                 []Repo
	Packages              []want
	Essential, Recommends bool
	Provided              []deb822.Term
	Exclude, Replace      []string
	// Driver is the branch or version of NVIDIA's driver to keep to, if any.
	Driver string
	// Part names the set, if its target locks several.
	Part string

	// Base is the label of the base, if there is one, and Status yields its package database.
	Base   string
	Status *step.Step
	Debs   []localDebs
}

func (p pin) Key() lock.Key { return lock.Key{Kind: "apt", Name: p.Label} }

func (p pin) repo(label string) *Repo {
	if i := slices.IndexFunc(p.Repos, func(r Repo) bool { return r.Label == label }); i >= 0 {
		return &p.Repos[i]
	}
	return nil
}

func (p pin) Fits(entry lock.Entry) bool {
	if !slices.EqualFunc(slices.DeleteFunc(slices.Clone(entry), isAnswer), p.request(), slices.Equal) {
		return false
	}
	if p.isDependent() { // Check tells the rest
		_, err := p.decode(entry)
		return err == nil
	}
	return p.verify(context.Background(), entry, system{}) == nil
}

// verify fails unless the locked packages, on sys, are a consistent answer to the request.
func (p pin) verify(ctx context.Context, entry lock.Entry, sys system) error {
	locked, err := p.decode(entry)
	if err != nil {
		return err
	}
	var packages []*deb822.Package
	for _, c := range locked.Choices {
		packages = append(packages, c.Package)
	}
	index := sys.index(p.Arch, packages)
	req := p.problem(index, sys, locked.matched)
	req.Recommends = false
	for _, name := range slices.Concat(entry.All(baseField)...) {
		req.Packages = append(req.Packages, deb822.Clause{{Name: name}})
	}
	// Every locked package is demanded, so that this also finds two that conflict.
	for _, pkg := range packages {
		if have := sys.installed[pkg.Name]; have != nil && have.Version == pkg.Version {
			return fmt.Errorf("the base now has %s", pkg)
		}
		req.Packages = append(req.Packages, deb822.Clause{{Name: pkg.Name, Op: "=", Version: pkg.Version}})
	}
	sol, err := resolve.Solve(ctx, index, req)
	if err != nil {
		return err
	}
	isSame := slices.Equal(sys.replacedBy(sol), locked.replaces) && slices.Equal(sol.Provided, locked.Provided)
	if p.isDependent() && !isSame {
		return errors.New("other packages are now replaced or provided")
	}
	return nil
}

func (p pin) Holds(entry lock.Entry, name string) bool {
	return slices.ContainsFunc(entry.All(packageField), func(words []string) bool { return len(words) > 0 && lock.Matches(name, words[0]) })
}

func (p pin) Resolve(ctx context.Context, x *step.Exec, old lock.Entry, update []string) (lock.Entry, error) {
	sys, err := p.readSystem(ctx, x)
	if err != nil {
		return nil, err
	}
	if p.isDependent() && len(update) == 0 && p.Fits(old) && p.verify(ctx, old, sys) == nil {
		return old, nil
	}
	packages, err := p.readRepos(ctx, x)
	if err != nil {
		return nil, err
	}
	offered, before := sys.index(p.Arch, packages...), p.lockedIn(old)
	var kept []*deb822.Package
	var updated []string
	for _, name := range slices.Sorted(maps.Keys(before)) {
		updates := slices.ContainsFunc(update, func(pattern string) bool { return lock.Matches(pattern, name) })
		if updates {
			updated = append(updated, name)
		}
		if pkg := keep(offered, before[name], updates, p.stillUses(old, before[name].Origin.Name)); pkg != nil {
			kept = append(kept, pkg)
		}
	}
	matched, err := p.expand(offered)
	if err != nil {
		return nil, err
	}
	req := p.problem(offered, sys, matched)
	req.Keep, req.Update = kept, updated
	sol, err := solveWithOneDriver(ctx, x, offered, req, p.Driver)
	if err != nil {
		return nil, err
	}
	replaces := sys.replacedBy(sol)
	sol.Choices = slices.DeleteFunc(sol.Choices, func(c resolve.Choice) bool { return sys.local[c.Name] != nil })
	for i := range sol.Choices {
		c := &sol.Choices[i]
		was := before[c.Name]
		if was != nil && (!p.stillUses(old, was.Origin.Name) || c.SHA256 == "" && slices.Contains(updated, c.Name)) {
			was = nil
		}
		if c.Package, err = p.finish(ctx, x, *c.Package, was); err != nil {
			return nil, err
		}
	}
	heading := "locked " + report.Count(len(sol.Choices), "package")
	if p.Part != "" {
		heading += " for its " + p.Part
	}
	lines := slices.Concat([]string{heading}, moves(before, sol.Choices), sys.moves(sol.Choices), heldBack(offered, sol.Choices, updated))
	fmt.Fprintln(x.Log, strings.Join(lines, "\n  "))
	return p.encode(&answer{*sol, matched, replaces}), nil
}

func (p pin) readRepos(ctx context.Context, x *step.Exec) ([][]*deb822.Package, error) {
	lists := make([][]*deb822.Package, len(p.Repos))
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
	return lists, group.Wait()
}
