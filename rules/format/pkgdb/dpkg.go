package pkgdb

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"forge/rules/format/deb822"
	"forge/rules/format/elf/sysroot"
)

const md5sumsSuffix = ".md5sums"

// A dpkgStanza reads a package of dpkg's status file, or of the status.d that images without dpkg have.
type dpkgStanza struct {
	depends   string
	conffiles string
	multiArch bool // whether the package's files under info are named with its architecture
	// diversions is shared by the packages of one status file.
	diversions *diversions
}

// readStatus returns the packages that have files on disk, whether or not dpkg has finished with them.
func readStatus(root *sysroot.Root, record string) ([]*Package, error) {
	text, err := readText(root, record)
	if err != nil {
		return nil, err
	}
	prefix := cmp.Or(record[:strings.LastIndex(record, StatusFile)], "/")
	stanzas, err := deb822.Stanzas(text)
	if err != nil {
		return nil, err
	}
	var packages []*Package
	diverted := &diversions{}
	for i, fields := range stanzas {
		deb := fields.Package()
		if strings.HasSuffix(deb.Status, "not-installed") || strings.HasSuffix(deb.Status, "config-files") {
			continue
		}
		p := &Package{Kind: Deb, Name: deb.Name, Version: deb.Version, Arch: deb.Arch, Prefix: prefix}
		if p.Name == "" {
			return nil, fmt.Errorf("stanza %d has no Package field", i+1)
		}
		p.Source, p.SourceVersion = deb.SourcePackage()
		p.reader = dpkgStanza{
			depends: deb.PreDepends + "," + deb.Depends, conffiles: fields["conffiles"],
			multiArch: fields["multi-arch"] == "same", diversions: diverted,
		}
		packages = append(packages, p)
	}
	return packages, nil
}

func isDistroless(p *Package) bool { return strings.HasSuffix(path.Dir(p.Record), StatusFile+".d") }

// stem returns the path of the package's lists, less their suffixes.
func (d dpkgStanza) stem(p *Package) string {
	if isDistroless(p) {
		return p.Record
	}
	plain := path.Join(path.Dir(p.Record), "info", p.Name)
	if d.multiArch && !p.root.Exists(plain+".list") {
		return plain + ":" + p.Arch
	}
	return plain
}

func (d dpkgStanza) fileList(p *Package) string {
	if isDistroless(p) {
		return d.stem(p) + md5sumsSuffix
	}
	return d.stem(p) + ".list"
}

func (d dpkgStanza) files(p *Package) ([]File, error) {
	sums, err := readOptional(p.root, d.stem(p)+md5sumsSuffix)
	if err != nil {
		return nil, err
	}
	names, hashes := parseMD5Sums(sums)
	for _, line := range lines(d.conffiles) {
		line = strings.TrimSuffix(strings.TrimSuffix(strings.TrimSpace(line), " remove-on-upgrade"), " obsolete")
		if i := strings.LastIndexByte(line, ' '); i > 0 && line[i+1:] != "newconffile" {
			hashes[line[:i]] = Hash{"md5", line[i+1:]}
		}
	}
	if !isDistroless(p) {
		list, err := readOptional(p.root, d.fileList(p))
		if err != nil {
			return nil, err
		}
		names = lines(list)
	}
	if err := d.diversions.read(p); err != nil {
		return nil, err
	}
	files := make([]File, 0, len(names))
	for _, name := range names {
		if name != "/." {
			files = append(files, File{Path: d.locate(p, name), Hash: hashes[name], Size: UnknownSize})
		}
	}
	return files, nil
}

func parseMD5Sums(text string) (names []string, hashes map[string]Hash) {
	hashes = map[string]Hash{}
	for _, line := range lines(text) {
		if sum, name, ok := strings.Cut(line, "  "); ok {
			name = path.Join("/", name)
			names, hashes[name] = append(names, name), Hash{"md5", sum}
		}
	}
	return names, hashes
}

func (d dpkgStanza) requires(*Package, string) ([]string, error) {
	clauses := strings.Split(d.depends, ",")
	for i := range clauses {
		clauses[i] = strings.TrimSpace(clauses[i])
	}
	return distinct(clauses), nil
}

func (dpkgStanza) details(p *Package) (Details, error) {
	copyright, err := readOptional(p.root, path.Join(p.Prefix, "usr/share/doc", p.Name, "copyright"))
	return Details{Licenses: CopyrightLicenses(copyright)}, err
}

// diversions are the paths at which dpkg puts every package's file elsewhere, but for one package's.
type diversions struct{ byPath map[string]diversion }

type diversion struct{ to, owner string }

func (d *diversions) read(p *Package) error {
	if d.byPath != nil {
		return nil
	}
	text, err := readOptional(p.root, path.Join(p.Prefix, path.Dir(StatusFile), "diversions"))
	if err != nil {
		return err
	}
	d.byPath = map[string]diversion{}
	for rest := lines(text); len(rest) >= 3; rest = rest[3:] {
		d.byPath[rest[0]] = diversion{to: rest[1], owner: rest[2]}
	}
	return nil
}

// locate returns where a file that p lists lies. The diversions must have been read.
func (d dpkgStanza) locate(p *Package, name string) string {
	if diverted, ok := d.diversions.byPath[name]; ok && diverted.owner != p.Name {
		name = diverted.to
	}
	return path.Join(p.Prefix, name)
}
