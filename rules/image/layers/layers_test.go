package layers

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"forge/engine/digest"
	"forge/engine/tree"
)

func randomTree(t *rapid.T, name string) *tree.Tree {
	b := tree.NewBuilder()
	for range rapid.IntRange(0, 12).Draw(t, name) {
		p := strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "a.b"}), 1, 3).Draw(t, "path"), "/")
		linked := tree.NewFile(p, digest.Of(nil), false)
		linked.LinkGroup = "group"
		_ = b.Put(rapid.SampledFrom([]tree.Entry{ // a path below a file is refused, which is fine here
			linked, tree.NewFile(p, digest.Of([]byte("x")), true), tree.NewSymlink(p, "/b"),
			tree.NewDir(p), {Path: p, Kind: tree.Dir, Mode: 0o700, UID: 5},
		}).Draw(t, "entry"))
	}
	return b.Tree()
}

func TestLayerTurnsOneTreeIntoAnother(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		below, above := randomTree(t, "below"), randomTree(t, "above")
		layer, err := Between(below, above)
		if err != nil {
			t.Fatal(err)
		}
		got, err := Apply(below, layer)
		if err != nil {
			t.Fatal(err)
		}
		if changes := tree.Diff(above, got); len(changes) > 0 {
			t.Fatal(changes)
		}
	})
}

func TestDeletedFolderIsOneWhiteout(t *testing.T) {
	private := tree.Entry{Path: "etc", Kind: tree.Dir, Mode: 0o750, GID: 4}
	kept := tree.NewFile("etc/kept", digest.Of(nil), false)
	below, _ := tree.Of(private, kept, tree.NewFile("etc/old/a", digest.Of(nil), false))
	above, _ := tree.Of(private, kept)
	layer, err := Between(below, above)
	if err != nil {
		t.Fatal(err)
	}
	want := []tree.Entry{private, {Path: "etc/old", Kind: tree.CharDevice}}
	if !slices.EqualFunc(layer.Entries(), want, func(a, b tree.Entry) bool { return a.Path == b.Path && a.Same(b) }) {
		t.Errorf("got %+v", layer.Entries())
	}
}
