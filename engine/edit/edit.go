// Package edit has the steps that change a tree's manifest and copy no file contents. Built-in and users' rules
// share them.
package edit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"forge/engine/step"
	"forge/engine/suggest"
	"forge/engine/tree"
)

// Write makes a tree of one file.
type Write struct {
	Out        string
	Content    string
	Executable bool
}

// Run implements step.Action.
func (a Write) Run(_ context.Context, x *step.Exec) (*tree.Tree, error) {
	content, err := x.Store.PutBytes([]byte(a.Content))
	if err != nil {
		return nil, err
	}
	return tree.Of(tree.NewFile(a.Out, content, a.Executable))
}

// Link makes a tree of symbolic links.
type Link struct {
	Links map[string]string // from path to target
}

// Run implements step.Action.
func (a Link) Run(context.Context, *step.Exec) (*tree.Tree, error) {
	var parts []tree.Part
	for _, name := range slices.Sorted(maps.Keys(a.Links)) {
		t, err := tree.Of(tree.NewSymlink(name, a.Links[name]))
		if err != nil {
			return nil, err
		}
		parts = append(parts, tree.Part{Name: fmt.Sprintf("link %q", name), Tree: t})
	}
	return tree.Merge(parts, nil)
}

// Part is one input of a Merge.
type Part struct {
	Name string `key:"-"` // for messages
	Tree *step.Step
	At   string // the folder that it goes into
}

// Merge lays trees over each other, as tree.Merge does.
type Merge struct {
	Srcs     []Part
	Override []string // patterns for the paths where a later tree wins
}

// Run implements step.Action.
func (a Merge) Run(_ context.Context, x *step.Exec) (*tree.Tree, error) {
	parts := make([]tree.Part, len(a.Srcs))
	for i, src := range a.Srcs {
		parts[i] = tree.Part{Name: src.Name, Tree: x.Tree(src.Tree), At: src.At}
	}
	t, err := tree.Merge(parts, func(p string) bool { return matchesAny(a.Override, p) })
	if conflict, ok := errors.AsType[*tree.ConflictError](err); ok {
		return nil, fmt.Errorf("%w; to keep the later one, use merge with override = [%q]", err, conflict.Path)
	}
	return t, err
}

// Move takes a part of a tree and puts it in a folder.
type Move struct {
	Src         *step.Step
	StripPrefix string   // the folder to take
	Include     []string // patterns below that folder; none means all
	Exclude     []string
	To          string
}

// Run implements step.Action.
func (a Move) Run(_ context.Context, x *step.Exec) (*tree.Tree, error) {
	src := x.Tree(a.Src)
	folder, err := src.Resolve(a.StripPrefix)
	if err != nil || folder.Kind != tree.Dir {
		return nil, fmt.Errorf("strip_prefix %q is not a folder of the tree%s", a.StripPrefix, nearestPath(src, a.StripPrefix))
	}
	src = src.Sub(folder.Path)
	for _, pattern := range a.Include {
		if !slices.ContainsFunc(src.Entries(), func(e tree.Entry) bool { return matches(pattern, e.Path) }) {
			return nil, fmt.Errorf("include: %q matches nothing%s", pattern, nearestPath(src, pattern))
		}
	}
	b := tree.NewBuilder()
	err = b.Graft(a.To, src.Select(func(e tree.Entry) bool {
		return (len(a.Include) == 0 || matchesAny(a.Include, e.Path)) && !matchesAny(a.Exclude, e.Path)
	}))
	return b.Tree(), err
}

// Owner is a numeric user and group.
type Owner struct{ UID, GID uint32 }

// Change sets the mode or the owner of the paths that match a pattern.
type Change struct {
	Pattern string
	Mode    *tree.Mode
	Owner   *Owner
}

// Restyle applies changes of mode and owner, in order.
type Restyle struct {
	Src     *step.Step
	Changes []Change
}

// Run implements step.Action.
func (a Restyle) Run(_ context.Context, x *step.Exec) (*tree.Tree, error) {
	src := x.Tree(a.Src)
	entries := slices.Clone(src.Entries())
	for _, change := range a.Changes {
		matched := false
		for i := range entries {
			e := &entries[i]
			if !matches(change.Pattern, e.Path) {
				continue
			}
			if matched = true; change.Mode != nil {
				e.Mode = *change.Mode
			}
			if change.Owner != nil {
				e.UID, e.GID = change.Owner.UID, change.Owner.GID
			}
		}
		if !matched {
			return nil, fmt.Errorf("%q matches no path of the tree%s", change.Pattern, nearestPath(src, change.Pattern))
		}
	}
	return tree.Of(entries...)
}

// matches takes the pattern as a plain path too, since file names may hold brackets and stars.
func matches(pattern, p string) bool {
	pattern = strings.Trim(strings.TrimPrefix(pattern, "./"), "/")
	ok, _ := doublestar.Match(pattern, p)
	return ok || pattern == p
}

// matchesAny reports whether a pattern matches p or a folder above it.
func matchesAny(patterns []string, p string) bool {
	for ; p != ""; p = p[:max(0, strings.LastIndexByte(p, '/'))] {
		if slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, p) }) {
			return true
		}
	}
	return false
}

func nearestPath(t *tree.Tree, p string) string {
	paths := make([]string, len(t.Entries()))
	for i, e := range t.Entries() {
		paths[i] = e.Path
	}
	return suggest.Hint(p, paths)
}
