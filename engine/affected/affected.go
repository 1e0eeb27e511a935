// Package affected finds the targets that the changes on a git branch can reach. It may name a target whose result
// turns out the same, which the cache then answers; it must not miss one.
package affected

import (
	"context"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"forge/engine/graph"
	"forge/engine/label"
	"forge/engine/load"
	"forge/engine/lock"
	"forge/engine/query"
	"forge/engine/session"
	"forge/engine/text"
	"forge/engine/workspace"
)

// Function returns the query function affected(REV, X).
func Function(ctx context.Context, s *session.Session) query.Function {
	return query.Function{
		Name: "affected", Params: "ws", Usage: "REV, X", Doc: "those that the changes since git's HEAD left REV can reach",
		Eval: func(a query.Args) (query.Set, error) { return among(ctx, s, a.Words[0], a.Sets[0]) },
	}
}

func among(ctx context.Context, s *session.Session, rev string, targets query.Set) (query.Set, error) {
	repo := repository{ctx, s.Root}
	base, changes, err := repo.changesSince(rev)
	if err != nil {
		return nil, err
	}
	d := newDiff(s.Workspace, changes)
	// These can move every label, or change any option.
	if d.touches(workspace.BuildFile) || d.touches(workspace.ConfigFile) {
		return targets, nil
	}
	all := query.Deps(targets, -1)
	var repinned map[label.Label]bool
	if d.touches(lock.FileName) {
		if repinned, err = withChangedPins(s, repo, base, all); err != nil {
			return nil, err
		}
	}
	direct := all.Where(func(n *graph.Node) bool {
		if n.IsSource() {
			return d.touches(n.Path())
		}
		return repinned[n.Label] || d.redeclares(n.Package)
	})
	return query.ReverseDeps(targets, direct, -1).Where(targets.Has), nil
}

type diff struct {
	workspace *workspace.Workspace
	changed   map[string]bool // absolute paths
	holding   map[string]bool // the folders above those
	listed    []string        // what came or went
	packages  map[*load.Package]bool
}

func newDiff(w *workspace.Workspace, changes []change) *diff {
	d := &diff{workspace: w, changed: map[string]bool{}, holding: map[string]bool{}, packages: map[*load.Package]bool{}}
	for _, c := range changes {
		if inside, ok := strings.CutPrefix(c.path, w.Root+"/"); ok && w.Hidden(strings.SplitN(inside, "/", 2)[0]) {
			continue
		}
		d.changed[c.path] = true
		for dir := path.Dir(c.path); !d.holding[dir]; dir = path.Dir(dir) {
			d.holding[dir] = true
		}
		// A folder is a submodule, in which anything may have come or gone.
		if info, err := os.Stat(c.path); c.listed || err == nil && info.IsDir() {
			d.listed = append(d.listed, c.path)
		}
	}
	return d
}

// touches reports whether a file or folder of the workspace changed, or what it links to.
func (d *diff) touches(name string) bool {
	abs := d.workspace.Abs(name)
	real, _ := filepath.EvalSymlinks(abs)
	for _, p := range []string{abs, real} {
		if d.holding[p] {
			return true
		}
		// The change to a submodule or to a link stands for all that is below it.
		for ; len(p) > 1; p = path.Dir(p) {
			if d.changed[p] {
				return true
			}
		}
	}
	return false
}

// redeclares reports whether the package's build file may now declare other targets than it did.
func (d *diff) redeclares(p *load.Package) bool {
	answer, known := d.packages[p]
	if !known {
		answer = slices.ContainsFunc(p.Files, d.touches) || slices.ContainsFunc(p.Globs, func(pattern string) bool {
			return d.movesGlob(d.workspace.Abs(p.Dir), pattern)
		})
		d.packages[p] = answer
	}
	return answer
}

func (d *diff) movesGlob(dir, pattern string) bool {
	// The pattern's fixed start may be a link to another folder.
	fixed, rest := doublestar.SplitPattern(pattern)
	start := path.Join(dir, fixed)
	real, _ := filepath.EvalSymlinks(start)
	return slices.ContainsFunc(d.listed, func(changed string) bool {
		// A build file hides the folder that it is in from the globs above it.
		info, err := os.Stat(changed)
		folder := err == nil && info.IsDir()
		if path.Base(changed) == workspace.BuildFile {
			changed, folder = path.Dir(changed), true
		}
		if changed == start || changed != dir && strings.HasPrefix(changed, dir+"/") && strings.HasPrefix(start, changed+"/") {
			return true
		}
		name, ok := strings.CutPrefix(changed, start+"/")
		if !ok && real != "" {
			name, ok = strings.CutPrefix(changed, real+"/")
		}
		if ok && folder && workspace.CanMatchBelow(rest, name) {
			return true
		}
		// A glob may list folders, which come and go with their files.
		for ; ok && name != "."; name = path.Dir(name) {
			if doublestar.MatchUnvalidated(rest, name) {
				return true
			}
		}
		return false
	})
}

// withChangedPins returns the targets whose entries in the lock file differ from those at base.
func withChangedPins(s *session.Session, repo repository, base string, nodes query.Set) (map[label.Label]bool, error) {
	var labels []string
	for _, n := range nodes.Sorted() {
		if !n.IsSource() {
			labels = append(labels, n.Label.String())
		}
	}
	g, err := s.Load(labels, graph.Options{})
	if err != nil {
		return nil, err
	}
	if err := g.Analyze(s.Settings, s.LockFile); err != nil {
		return nil, err
	}
	now, err := s.LockFile()
	if err != nil {
		return nil, err
	}
	// If the old file is absent or unreadable, every pin counts as changed.
	data, _ := repo.git("cat-file", "blob", base+":./"+lock.FileName)
	decoded, _ := text.Decode(lock.FileName, []byte(data))
	old, err := lock.Parse(decoded)
	if err != nil {
		old = &lock.File{}
	}
	changed := map[label.Label]bool{}
	for _, n := range g.Nodes {
		for _, pin := range n.Pins {
			changed[n.Label] = changed[n.Label] || !reflect.DeepEqual(old.Entries[pin.Key()], now.Entries[pin.Key()])
		}
	}
	return changed, nil
}
