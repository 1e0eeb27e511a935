package dpkg

import (
	"slices"

	"forge/rules/format/deb822"
)

// A batch is the packages of one run of dpkg, which unpacks them all and then configures them in an order of its own.
type batch struct {
	pkgs []*pkg
	// circular says that some Pre-Depends cannot be configured first, as among the essential packages.
	circular bool
}

// order divides todo into few batches, so that what a package pre-depends on is in an earlier one or in done.
func order(done, todo []*pkg) []batch {
	var batches []batch
	for done = slices.Clone(done); len(todo) > 0; {
		next := batch{pkgs: todo}
		var awaited []deb822.Clause
		for _, p := range todo {
			awaited = append(awaited, unmet(p.preDepends, done)...)
		}
		// What nothing here meets is for dpkg to report.
		if wanted := closure(awaited, done, todo); len(wanted) > 0 {
			next.pkgs = installable(wanted, done)
			if len(next.pkgs) == 0 {
				present := slices.Concat(done, wanted)
				incomplete := slices.ContainsFunc(wanted, func(p *pkg) bool { return len(unmet(p.needs(), present)) > 0 })
				next = batch{wanted, !incomplete}
			}
		}
		batches, done, todo = append(batches, next), append(done, next.pkgs...), without(todo, next.pkgs)
	}
	return batches
}

// closure returns the packages of todo that it takes to meet the clauses, in todo's order.
func closure(clauses []deb822.Clause, done, todo []*pkg) []*pkg {
	var chosen []*pkg
	for queue := slices.Clone(clauses); len(queue) > 0; queue = queue[1:] {
		if met(queue[0], done) || met(queue[0], chosen) {
			continue
		}
		for _, term := range queue[0] {
			if i := slices.IndexFunc(todo, func(p *pkg) bool { return p.offers.Meets(term) }); i >= 0 {
				chosen, queue = append(chosen, todo[i]), append(queue, todo[i].needs()...)
				break
			}
		}
	}
	return without(todo, without(todo, chosen))
}

// installable returns the most of pkgs that dpkg can install at once on top of done.
func installable(pkgs, done []*pkg) []*pkg {
	for {
		present := slices.Concat(done, pkgs)
		fewer := slices.DeleteFunc(slices.Clone(pkgs), func(p *pkg) bool {
			return len(unmet(p.preDepends, done)) > 0 || len(unmet(p.depends, present)) > 0
		})
		if len(fewer) == len(pkgs) {
			return pkgs
		}
		pkgs = fewer
	}
}

// bootstrap returns the packages that dpkg and every maintainer script take for granted.
func bootstrap(all []*pkg) []*pkg {
	var clauses []deb822.Clause
	for _, p := range all {
		if p.Essential || p.Name == "dpkg" {
			clauses = append(clauses, deb822.Clause{{Name: p.Name}})
		}
	}
	pkgs := closure(clauses, nil, all)
	// The first makes the users that own files, and the second the folders, without others declaring so.
	for _, name := range []string{"base-files", "base-passwd"} {
		if p := named(pkgs, name); p != nil {
			pkgs = append([]*pkg{p}, without(pkgs, []*pkg{p})...)
		}
	}
	return pkgs
}

func met(c deb822.Clause, pkgs []*pkg) bool {
	return slices.ContainsFunc(pkgs, func(p *pkg) bool { return p.meets(c) })
}

func unmet(clauses []deb822.Clause, pkgs []*pkg) []deb822.Clause {
	return slices.DeleteFunc(slices.Clone(clauses), func(c deb822.Clause) bool { return met(c, pkgs) })
}

func without(pkgs, gone []*pkg) []*pkg {
	return slices.DeleteFunc(slices.Clone(pkgs), func(p *pkg) bool { return slices.Contains(gone, p) })
}
