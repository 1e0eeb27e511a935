package wheel

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"forge/rules/format/pkgdb"
)

// A Lock is a pylock.toml, as PEP 751 defines it.
type Lock struct {
	Version        string    `toml:"lock-version"`
	RequiresPython string    `toml:"requires-python"`
	Environments   []string  `toml:"environments"`
	DefaultGroups  []string  `toml:"default-groups"`
	Packages       []Package `toml:"packages"`
}

// A Package is one version of a project. A Lock may have several, of which their markers leave one.
type Package struct {
	Name           string `toml:"name"` // normalized
	Version        string `toml:"version"`
	Marker         string `toml:"marker"`
	RequiresPython string `toml:"requires-python"`
	Wheels         []File `toml:"wheels"`
	// Archive is a file that was asked for by its address. ParseLock moves a wheel from here to Wheels.
	Archive File `toml:"archive"`
}

// A File is at URL, or else at Path from the lock's folder.
type File struct {
	Name   string `toml:"name"`
	URL    string `toml:"url" key:"-"`
	Path   string `toml:"path"`
	Hashes struct {
		SHA256 string `toml:"sha256"`
	} `toml:"hashes"`
}

// ParseLock reads the text of the pylock.toml called name.
func ParseLock(name, text string) (*Lock, error) {
	document := []byte(text)
	if err := checkKeys(name, document); err != nil {
		return nil, err
	}
	var l Lock
	if err := toml.Unmarshal(document, &l); err != nil {
		if located, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := located.Position()
			return nil, fmt.Errorf("%s:%d: %w", name, line, err)
		}
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	switch major, _, _ := strings.Cut(l.Version, "."); major {
	case "1":
	case "":
		return nil, fmt.Errorf("%s has no lock-version, so it is no pylock.toml; write one with `uv export --format pylock.toml` or `pip lock`", name)
	default:
		return nil, fmt.Errorf("%s has lock-version %s, and forge reads version 1", name, l.Version)
	}
	for i := range l.Packages {
		p := &l.Packages[i]
		p.Name = pkgdb.NormalizeName(p.Name)
		if !IsProjectName(p.Name) {
			return nil, fmt.Errorf("%s: package %d is called %.80q, which is not a name of ASCII letters, digits and dashes", name, i+1, p.Name)
		}
		if strings.HasSuffix(p.Archive.fileName(), ".whl") {
			p.Wheels = append(p.Wheels, p.Archive)
		}
		p.Archive = File{}
		for j := range p.Wheels {
			p.Wheels[j].Name = p.Wheels[j].fileName()
			if _, err := ParseName(p.Wheels[j].Name); err != nil || strings.Contains(p.Wheels[j].Name, "/") {
				return nil, fmt.Errorf("%s: %s: %w", name, p.Name, cmp.Or(err, errors.New("the name of a wheel has a slash")))
			}
		}
	}
	return &l, nil
}

func (f File) fileName() string {
	address := f.URL[:strings.IndexAny(f.URL+"?", "?#")]
	name, _ := url.PathUnescape(address[strings.LastIndexByte(address, '/')+1:])
	return cmp.Or(f.Name, name, path.Base(f.Path))
}

// Check reports a lock that is not meant for t.
func (l *Lock) Check(t Target) error {
	met, err := pkgdb.Satisfies(t.Version(), l.RequiresPython)
	if err != nil || !met {
		return cmp.Or(err, fmt.Errorf("it is for Python %s, and the root has %s", l.RequiresPython, t.Version()))
	}
	for _, marker := range l.Environments {
		if met, err := t.Meets(marker, nil); met || err != nil {
			return err
		}
	}
	if len(l.Environments) > 0 {
		return fmt.Errorf("it is for %s, and the root has %s", strings.Join(l.Environments, " or "), t)
	}
	return nil
}

// ErrNoWheel is wrapped by the error for a package that comes only as source.
var ErrNoWheel = errors.New("forge installs only wheels")

// Choose returns the wheel that t takes of a project's packages, or nil if their markers leave the project out.
func (t Target) Choose(packages []Package, groups []string) (*File, error) {
	var wanted []Package
	for _, p := range packages {
		met, err := t.Meets(p.Marker, groups)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", p.Name, err)
		}
		if met {
			wanted = append(wanted, p)
		}
	}
	if len(wanted) == 0 {
		return nil, nil
	}
	p := wanted[0]
	subject := strings.TrimSpace(p.Name + " " + p.Version)
	var names []string
	for _, f := range p.Wheels {
		names = append(names, f.Name)
	}
	best := t.Best(names...)
	switch met, err := pkgdb.Satisfies(t.Version(), p.RequiresPython); {
	case len(wanted) > 1:
		return nil, fmt.Errorf("%s is there more than once for %s", p.Name, t)
	case err != nil || !met:
		return nil, cmp.Or(err, fmt.Errorf("%s is for Python %s, and the root has %s", subject, p.RequiresPython, t.Version()))
	case len(names) == 0:
		return nil, fmt.Errorf("%s comes only as a source distribution, and %w", subject, ErrNoWheel)
	case best < 0:
		const shown = 3
		return nil, fmt.Errorf("%s has no wheel for the root's %s, only ones such as %s", subject, t, strings.Join(slices.Clip(names[:min(len(names), shown)]), ", "))
	}
	return &p.Wheels[best], nil
}
