// Package deb822 reads apt's Packages files and answers which packages meet a
// dependency. Only names are interpreted up front; versions and relations are
// parsed for the few packages that a request reaches.
package deb822

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"pault.ag/go/debian/version"
)

// Origin describes the repository that a package was listed in.
type Origin struct {
	// Name tells repositories apart; the caller chooses it.
	Name string
	// Distro and Release are what package URLs call the namespace and the
	// distribution, such as "debian" and "debian-13".
	Distro, Release string
	// Snapshot is a time at which an archive of the repository holds its files.
	Snapshot string
	// NotAutomatic marks a suite such as backports, whose versions are taken
	// only when no other will do.
	NotAutomatic bool
}

// Package is one stanza of a Packages file, with its fields as written.
type Package struct {
	Name, Version, Arch string
	// Source is "name" or "name (version)", or empty if both are the package's own.
	Source    string
	Priority  string
	Essential bool
	// Status is set in dpkg's database, as in "install ok installed".
	Status string

	PreDepends, Depends, Recommends, Conflicts, Breaks, Replaces, Provides string

	Filename, Size, SHA256, SHA512 string
	Origin                         *Origin
}

func (p *Package) String() string { return p.Name + " " + p.Version }

// SourcePackage returns the name and version of the source that p was built from.
func (p *Package) SourcePackage() (name, version string) {
	name, version, _ = strings.Cut(p.Source, "(")
	return cmp.Or(strings.TrimSpace(name), p.Name), cmp.Or(strings.Trim(version, " )"), p.Version)
}

// Installed reports whether dpkg's database lists p as unpacked and configured.
func (p *Package) Installed() bool { return strings.HasSuffix(p.Status, " installed") }

// Held reports whether dpkg's database lists p as on hold.
func (p *Package) Held() bool { return strings.HasPrefix(p.Status, "hold ") }

// Parse returns the packages of a Packages file, or of dpkg's database, that can be installed on arch.
// For an empty arch it returns them all.
func Parse(text, arch string, origin *Origin) ([]*Package, error) {
	var all []*Package
	var p *Package
	s := NewScanner(text)
	for s.Scan() {
		if s.First {
			p = &Package{Origin: origin}
			all = append(all, p)
		}
		p.set(s.Field)
	}
	if err := s.Err(); err != nil {
		return nil, err
	}
	for i, p := range all {
		if p.Name == "" {
			return nil, fmt.Errorf("stanza %d has no Package field", i+1)
		}
	}
	return slices.DeleteFunc(all, func(p *Package) bool { return arch != "" && p.Arch != arch && p.Arch != "all" }), nil
}

// Package returns the package that a control file describes, which is in no repository.
func (f Fields) Package() *Package {
	p := &Package{Origin: &Origin{}}
	for name, value := range f {
		p.set(Field{name, value})
	}
	return p
}

// set takes a field, if it is one that a Package keeps.
func (p *Package) set(f Field) {
	switch {
	case f.Is("Package"):
		p.Name = f.Value
	case f.Is("Version"):
		p.Version = f.Value
	case f.Is("Architecture"):
		p.Arch = f.Value
	case f.Is("Source"):
		p.Source = f.Value
	case f.Is("Priority"):
		p.Priority = f.Value
	case f.Is("Essential"):
		p.Essential = strings.EqualFold(f.Value, "yes")
	case f.Is("Pre-Depends"):
		p.PreDepends = f.Value
	case f.Is("Depends"):
		p.Depends = f.Value
	case f.Is("Recommends"):
		p.Recommends = f.Value
	case f.Is("Status"):
		p.Status = f.Value
	case f.Is("Conflicts"):
		p.Conflicts = f.Value
	case f.Is("Breaks"):
		p.Breaks = f.Value
	case f.Is("Replaces"):
		p.Replaces = f.Value
	case f.Is("Provides"):
		p.Provides = f.Value
	case f.Is("Filename"):
		p.Filename = f.Value
	case f.Is("Size"):
		p.Size = f.Value
	case f.Is("SHA256"):
		p.SHA256 = f.Value
	case f.Is("SHA512"):
		p.SHA512 = f.Value
	}
}

// Index is the set of packages on offer for one architecture.
type Index struct {
	Arch      string
	named     map[string][]*Package
	providers map[string][]*Package
}

// New indexes lists of packages. Among equal versions, the earlier list wins.
func New(arch string, lists ...[]*Package) *Index {
	total := 0
	for _, list := range lists {
		total += len(list)
	}
	x := &Index{Arch: arch, named: make(map[string][]*Package, total), providers: map[string][]*Package{}}
	for _, list := range lists {
		x.Add(list)
	}
	return x
}

// Add indexes further packages.
func (x *Index) Add(list []*Package) {
	for _, p := range list {
		x.named[p.Name] = append(x.named[p.Name], p)
		for item := range strings.SplitSeq(p.Provides, ",") {
			name := strings.TrimSpace(item)
			if end := strings.IndexAny(name, " \t\r\n(:"); end >= 0 {
				name = name[:end]
			}
			if name != "" {
				x.providers[name] = append(x.providers[name], p)
			}
		}
	}
}

// Names yields the name of every real package, in no order.
func (x *Index) Names() iter.Seq[string] { return maps.Keys(x.named) }

// Versions returns the real packages of that name, best first.
func (x *Index) Versions(name string) []*Package {
	list := x.named[name]
	if len(list) > 1 {
		list = slices.Clone(list)
		slices.SortStableFunc(list, byPreference)
	}
	return list
}

// Providers returns the packages whose Provides field lists name, best first.
// As in apt, the archive's priority decides, which makes mawk the default awk.
func (x *Index) Providers(name string) []*Package {
	list := slices.Clone(x.providers[name])
	slices.SortStableFunc(list, func(a, b *Package) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), strings.Compare(a.Name, b.Name), byPreference(a, b))
	})
	return list
}

// Essential returns the sorted names of the packages marked essential.
func (x *Index) Essential() []string {
	var names []string
	for name, list := range x.named {
		if slices.ContainsFunc(list, func(p *Package) bool { return p.Essential }) && x.Versions(name)[0].Essential {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (p *Package) rank() int {
	ranks := []string{"required", "important", "standard"}
	if i := slices.Index(ranks, p.Priority); i >= 0 {
		return i
	}
	return len(ranks)
}

func byPreference(a, b *Package) int {
	if a.Origin.NotAutomatic != b.Origin.NotAutomatic {
		if a.Origin.NotAutomatic {
			return 1
		}
		return -1
	}
	return CompareVersions(b.Version, a.Version)
}

// CompareVersions orders two Debian versions as dpkg does. Text that is not a
// version sorts below every version.
func CompareVersions(a, b string) int {
	va, errA := version.Parse(a)
	vb, errB := version.Parse(b)
	switch {
	case errA != nil && errB != nil:
		return strings.Compare(a, b)
	case errA != nil:
		return -1
	case errB != nil:
		return 1
	}
	return cmp.Compare(version.Compare(va, vb), 0)
}

// All yields every package, in no order.
func (x *Index) All() iter.Seq[*Package] {
	return func(yield func(*Package) bool) {
		for _, list := range x.named {
			for _, p := range list {
				if !yield(p) {
					return
				}
			}
		}
	}
}
