package tree

import (
	"fmt"
	"slices"
	"strings"
)

// Change is one path at which two trees differ.
type Change struct {
	Path     string
	Old, New *Entry // nil where the path is absent
}

// Diff returns the differences between two trees, sorted by path.
func Diff(before, after *Tree) []Change {
	var changes []Change
	a, b := before.entries, after.entries
	for len(a) > 0 || len(b) > 0 {
		switch {
		case len(b) == 0 || len(a) > 0 && a[0].Path < b[0].Path:
			changes, a = append(changes, Change{a[0].Path, &a[0], nil}), a[1:]
		case len(a) == 0 || b[0].Path < a[0].Path:
			changes, b = append(changes, Change{b[0].Path, nil, &b[0]}), b[1:]
		default:
			if !a[0].Same(b[0]) || a[0].LinkGroup != b[0].LinkGroup {
				changes = append(changes, Change{a[0].Path, &a[0], &b[0]})
			}
			a, b = a[1:], b[1:]
		}
	}
	return changes
}

func (c Change) String() string { return c.Path + ": " + c.Detail() }

// ContentDiffers reports whether both sides are files, with different bytes.
func (c Change) ContentDiffers() bool {
	return c.Old != nil && c.New != nil && c.Old.Kind == c.New.Kind && c.Old.Content != c.New.Content
}

// Detail says what differs, with the old and new values.
func (c Change) Detail() string {
	a, b := c.Old, c.New
	switch {
	case a == nil:
		return b.Kind.String() + " added"
	case b == nil:
		return a.Kind.String() + " removed"
	case a.Kind != b.Kind:
		return fmt.Sprintf("%s -> %s", a.Kind, b.Kind)
	}
	var parts []string
	if a.Content != b.Content {
		parts = append(parts, fmt.Sprintf("content %s (%d bytes) -> %s (%d bytes)",
			a.Content.Digest.Short(), a.Content.Size, b.Content.Digest.Short(), b.Content.Size))
	}
	if a.Target != b.Target {
		parts = append(parts, fmt.Sprintf("link target %q -> %q", a.Target, b.Target))
	}
	if a.Mode != b.Mode {
		parts = append(parts, fmt.Sprintf("mode %04o -> %04o", a.Mode, b.Mode))
	}
	if a.UID != b.UID || a.GID != b.GID {
		parts = append(parts, fmt.Sprintf("owner %d:%d -> %d:%d", a.UID, a.GID, b.UID, b.GID))
	}
	if a.Major != b.Major || a.Minor != b.Minor {
		parts = append(parts, fmt.Sprintf("device %d,%d -> %d,%d", a.Major, a.Minor, b.Major, b.Minor))
	}
	if !slices.Equal(a.Xattrs, b.Xattrs) {
		parts = append(parts, fmt.Sprintf("xattrs %q -> %q", a.Xattrs, b.Xattrs))
	}
	if len(parts) == 0 {
		return fmt.Sprintf("hard link to %q -> %q", a.LinkGroup, b.LinkGroup)
	}
	return strings.Join(parts, ", ")
}
