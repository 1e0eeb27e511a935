package apt

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"forge/engine/step"
	"forge/engine/tree"
	"forge/rules/format/archive"
	"forge/rules/format/deb822"
	"forge/rules/package/apt/resolve"
	"forge/rules/package/unpack"
)

const (
	statusFile = "var/lib/dpkg/status"
	// maxStatus is twenty times the database of a full desktop.
	maxStatus = 64 << 20
)

// localDebs is an item of debs.
type localDebs struct {
	Label string
	Tree  *step.Step
}

// A system is what a request starts from: the packages of its base and its own .deb files, each by name.
type system struct{ installed, local map[string]*deb822.Package }

func byName(packages map[string]*deb822.Package) []*deb822.Package {
	return slices.SortedFunc(maps.Values(packages), func(a, b *deb822.Package) int { return strings.Compare(a.Name, b.Name) })
}

// index returns the system's packages together with those on offer.
func (sys system) index(arch string, offered ...[]*deb822.Package) *deb822.Index {
	return deb822.New(arch, append([][]*deb822.Package{byName(sys.local), byName(sys.installed)}, offered...)...)
}

// replacedBy names the held or newer packages whose place a solution takes.
func (sys system) replacedBy(sol *resolve.Solution) (names []string) {
	for _, c := range sol.Choices {
		if have := sys.installed[c.Name]; have != nil && (have.Held() || deb822.CompareVersions(have.Version, c.Version) > 0) {
			names = append(names, c.Name)
		}
	}
	return names
}

// moves returns a line for each installed package that the choices change.
func (sys system) moves(choices []resolve.Choice) (lines []string) {
	for _, c := range choices {
		if have := sys.installed[c.Name]; have != nil {
			lines = append(lines, fmt.Sprintf("%s replaces the base's %s", c.Package, have.Version))
		}
	}
	return lines
}

func (p pin) readSystem(ctx context.Context, x *step.Exec) (sys system, err error) {
	if sys.installed, err = p.readInstalled(ctx, x); err != nil {
		return sys, fmt.Errorf("base: %w", err)
	}
	if sys.local, err = p.readLocal(ctx, x); err != nil {
		return sys, fmt.Errorf("debs: %w", err)
	}
	return sys, nil
}

func (p pin) readInstalled(ctx context.Context, x *step.Exec) (map[string]*deb822.Package, error) {
	file, ok := x.Tree(p.Status).Lookup(statusFile)
	if !ok {
		return nil, nil
	}
	text, err := x.Store.ReadAll(ctx, file.Content)
	if err != nil {
		return nil, err
	}
	all, err := deb822.Parse(string(text), "", &deb822.Origin{})
	if err != nil {
		return nil, fmt.Errorf("read /%s: %w", statusFile, err)
	}
	installed := map[string]*deb822.Package{}
	for _, pkg := range all {
		switch {
		case !pkg.Installed():
		case pkg.Arch == p.Arch || pkg.Arch == "all":
			installed[pkg.Name] = pkg
		case pkg.Name == "dpkg":
			return nil, fmt.Errorf("%s is for %s, and the packages for %s; set arch", p.Base, pkg.Arch, p.Arch)
		}
	}
	return installed, nil
}

func (p pin) readLocal(ctx context.Context, x *step.Exec) (map[string]*deb822.Package, error) {
	var files []tree.Entry
	for _, debs := range p.Debs {
		some := x.Tree(debs.Tree).Files()
		if len(some) == 0 {
			return nil, fmt.Errorf("%s holds no package", debs.Label)
		}
		files = append(files, some...)
	}
	list := make([]*deb822.Package, len(files))
	err := unpack.Each(ctx, x, files, func(ctx context.Context, i int, f archive.File) (err error) {
		list[i], err = readDeb(ctx, f)
		return err
	})
	if err != nil {
		return nil, err
	}
	local := map[string]*deb822.Package{}
	for _, pkg := range list {
		if pkg.Arch != p.Arch && pkg.Arch != "all" {
			return nil, fmt.Errorf("%s is for %s, and the packages for %s", pkg.Filename, pkg.Arch, p.Arch)
		}
		if other := local[pkg.Name]; other != nil {
			return nil, fmt.Errorf("package %s is given twice, as %s and as %s", pkg.Name, other.Filename, pkg.Filename)
		}
		local[pkg.Name] = pkg
	}
	return local, nil
}

func readDeb(ctx context.Context, f archive.File) (*deb822.Package, error) {
	fields, err := archive.ReadControl(ctx, f)
	pkg := fields.Package()
	pkg.Filename = f.Name
	return pkg, err
}

// readStatus keeps only dpkg's database of a root in any form.
type readStatus struct {
	Name string `key:"-"`
	Root *step.Step
	Arch string
}

func (a readStatus) Run(ctx context.Context, x *step.Exec) (*tree.Tree, error) {
	img, err := unpack.Image(ctx, x, a.Name, x.Tree(a.Root), a.Arch)
	if err != nil {
		return nil, err
	}
	file, err := img.Root.Resolve(statusFile)
	if err != nil || file.Kind != tree.File {
		return tree.Empty(), nil
	}
	if file.Content.Size > maxStatus {
		return nil, fmt.Errorf("read /%s of %s: it has more than %d bytes", statusFile, a.Name, maxStatus)
	}
	return tree.Of(tree.NewFile(statusFile, file.Content, false))
}
