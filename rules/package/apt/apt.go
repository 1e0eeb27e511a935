// Package apt has the rules that take packages from apt repositories. forge lock
// reads the signed indexes and resolves a request; a build reads only the lock.
package apt

import (
	"path"

	"forge/engine/action/download"
	"forge/engine/action/edit"
	"forge/engine/digest"
	"forge/engine/fetch"
	"forge/engine/rule"
	"forge/engine/step"
	"forge/rules/package/apt/repo"
)

// Rules returns the apt rules.
func Rules() rule.Set {
	defaults := Request{Arch: "amd64", Essential: true}
	return rule.Set{Rules: []*rule.Rule{
		rule.Define("apt_repo", "Declares a signed apt repository. Only `forge lock` reads its index.",
			repoAttrs{CheckValidUntil: true}, aptRepo),
		rule.Define("debian_repos", "Declares a Debian release with its updates, its security updates and its keys, for `repos`.",
			debianDefaults(), debianRepos),
		rule.Define("ubuntu_repos", "Declares an Ubuntu release with its updates, its security updates and its keys, for `repos`.",
			ubuntuDefaults(), ubuntuRepos),
		rule.Define("apt_packages", "Downloads packages and all that they depend on, as `forge.lock` pins them. "+
			"The tree holds the `.deb` files under their names in the repository.",
			defaults, aptPackages),
		rule.Define("nvidia_driver", "Is `apt_packages` with NVIDIA's driver added, all of whose packages are locked at one version.",
			driverAttrs{Request: defaults, KernelModules: "open"}, nvidiaDriver),
	}, Providers: []rule.Provider{Packages{}}, Actions: []step.Action{readStatus{}, checkLock{}}}
}

// Request asks for a set of packages.
type Request struct {
	Repos      []*rule.Target `attr:"repos,required" doc:"The apt_repo, debian_repos and ubuntu_repos targets to choose from. The highest version wins; of equal ones, the first repository's."`
	Packages   []string       `attr:"packages" doc:"What to install: name, name=version, name/suite, or a dependency such as name (>= version) or a | b. A name or version may have the wildcards * and ?."`
	Debs       []*rule.Target `attr:"debs" doc:"Your own .deb files, or trees of them, to install too. What they depend on is locked."`
	Base       *rule.Target   `attr:"base" doc:"The rootfs or image that the packages will be installed on. Only what it lacks is locked."`
	Replace    []string       `attr:"replace" doc:"Packages of the base that may change although they are on hold, or go to an older version."`
	Arch       string         `attr:"arch" doc:"Debian's name for the processor."`
	Essential  bool           `attr:"essential" doc:"Whether to add the essential packages, which every Debian system needs. A base that has packages gets none."`
	Recommends bool           `attr:"recommends" doc:"Whether to add the packages that the chosen ones recommend, where they can be installed."`
	Provided   []string       `attr:"provided" doc:"Packages that another target supplies, as name or name=version. They meet dependencies and are not downloaded."`
	Exclude    []string       `attr:"exclude" doc:"Packages that must not be chosen, as names or patterns. A dependency that only they can meet is an error."`
}

// Packages is the provider of a locked set of packages.
type Packages struct {
	Arch string
	// List is sorted by name.
	List []Package
	// Provided are the provided names that a package of List depends on.
	Provided []Provided
	// Requests are what was asked for, each as a dependency is written in a control file.
	Requests []string
	// Replace names the packages that take the place of a held or a newer version in the base, as was asked.
	Replace []string
	// check is nil unless the set was locked for a base or for local packages.
	check *checkLock
}

// ProviderName implements rule.Provider.
func (Packages) ProviderName() string { return "AptPackagesInfo" }

// Package is one locked package.
type Package struct {
	Name, Version, Arch   string
	Source, SourceVersion string
	// Repo is the label of its apt_repo. Distro and Release name the repository
	// as package URLs do, such as "debian" and "debian-13"; either may be empty.
	Repo, Distro, Release string
	// URL is its address, without credentials.
	URL string
	// File is its name in the tree of Download, which holds nothing else.
	File     string
	SHA256   digest.Digest
	Size     int64
	Download *step.Step

	Essential bool
	// Bootstrap is set on essential packages and on all that they depend on.
	Bootstrap bool
}

// Provided is a package that another target supplies, with a version that meets
// every dependency on it.
type Provided struct{ Name, Version string }

func aptPackages(c *rule.Context, req Request) (rule.Result, error) {
	p, err := newPin(c, c.Label.String(), req)
	if err != nil {
		return rule.Result{}, err
	}
	set, err := p.declare(c)
	return set.result(c), err
}

// result returns a target with the set's files.
func (set Packages) result(c *rule.Context) rule.Result {
	result := rule.Result{Providers: []rule.Provider{set}}
	var parts []edit.Part
	for _, p := range set.List {
		parts = append(parts, edit.Part{Name: p.Name, Tree: p.Download})
		result.Outs = append(result.Outs, p.File)
	}
	if set.check != nil {
		parts = append(parts, edit.Part{Name: "debs", Tree: c.Step("check lock", *set.check)})
		result.Outs = nil
	}
	result.Tree = c.Step("collect", edit.Merge{Srcs: parts})
	return result
}

// DeclarePart is for a target that locks several sets, which part tells apart. The caller must return its error.
func DeclarePart(c *rule.Context, part string, req Request) (Packages, error) {
	p, err := newPin(c, c.Label.String()+"#"+part, req)
	if err != nil {
		return Packages{}, err
	}
	p.Part = part
	return p.declare(c)
}

// declare returns the packages that forge.lock holds for p, with a download step for each.
func (p pin) declare(c *rule.Context) (Packages, error) {
	entry, err := c.Pin(p)
	if err != nil {
		return Packages{}, err
	}
	locked, err := p.decode(entry)
	if err != nil {
		return Packages{}, err
	}
	set := Packages{Arch: p.Arch, Replace: locked.replaces, check: p.checkOf(entry)}
	for _, clause := range p.clauses(locked.matched) {
		set.Requests = append(set.Requests, clause.String())
	}
	for _, t := range locked.Provided {
		set.Provided = append(set.Provided, Provided{t.Name, t.Version})
	}
	for _, choice := range locked.Choices {
		blob, err := fileOf(choice.Package)
		if err != nil {
			return Packages{}, err
		}
		address := repo.FileURL(p.repo(choice.Origin.Name).URL, choice.Filename)
		pkg := Package{
			Name: choice.Name, Version: choice.Version, Arch: choice.Arch,
			Repo: choice.Origin.Name, Distro: choice.Origin.Distro, Release: choice.Origin.Release,
			URL: fetch.Redact(address), File: path.Base(choice.Filename), SHA256: blob.Digest, Size: blob.Size,
			Essential: choice.Essential, Bootstrap: choice.Bootstrap,
		}
		pkg.Source, pkg.SourceVersion = choice.SourcePackage()
		pkg.Download = c.Step("download "+pkg.Name,
			download.New(pkg.File, address, pkg.SHA256, choice.Origin.Snapshot))
		set.List = append(set.List, pkg)
	}
	return set, nil
}
