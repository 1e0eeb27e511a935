package remote

import (
	"slices"
	"strings"
	"testing"

	pb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/protobuf/proto"

	"forge/engine/digest"
	"forge/engine/remote/reapi"
	"forge/engine/tree"
)

// asOutput decodes folders as a worker's output "out", the first being its top.
func asOutput(maxEntries int, folders ...*pb.Directory) (*tree.Tree, error) {
	ms := reapi.Messages{}
	listing, _ := ms.Add(&pb.Tree{Root: folders[0], Children: folders[1:]})
	result := &pb.ActionResult{OutputDirectories: []*pb.OutputDirectory{{Path: "out", TreeDigest: reapi.Proto(listing)}}}
	return decodeOutputs(result, maxEntries, func(b digest.Blob) ([]byte, error) { return ms[b], nil })
}

func TestFoldersAreCanonicalAndComeBack(t *testing.T) {
	x := digest.Of([]byte("x"))
	// "a.txt" and "a-b" sort between "a" and "a/z".
	want, _ := tree.Of(tree.NewFile("a/z", x, true), tree.NewFile("a/B", x, false), tree.NewFile("a.txt", x, false),
		tree.NewFile("a-b/é", x, false), tree.NewDir("empty"), tree.NewSymlink("a/link", "../a.txt"))
	ms := reapi.Messages{}
	root, err := encodeFolder(want, ms)
	if err != nil {
		t.Fatal(err)
	}
	var folders []*pb.Directory
	for _, b := range append([]digest.Blob{root}, ms.Blobs()...) {
		d := new(pb.Directory)
		if err := proto.Unmarshal(ms[b], d); err != nil {
			t.Fatal(err)
		}
		if !slices.IsSortedFunc(d.Files, func(a, b *pb.FileNode) int { return strings.Compare(a.Name, b.Name) }) ||
			!slices.IsSortedFunc(d.Directories, func(a, b *pb.DirectoryNode) int { return strings.Compare(a.Name, b.Name) }) {
			t.Errorf("not sorted: %v", d)
		}
		folders = append(folders, d)
	}
	if got, err := asOutput(100, folders...); err != nil || got.Sub("out").Blob() != want.Blob() {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestBadListingsAreRefused(t *testing.T) {
	doubling := []*pb.Directory{{}}
	for range 40 {
		b, _ := reapi.Messages{}.Add(doubling[0])
		doubling = slices.Insert(doubling, 0, &pb.Directory{Directories: []*pb.DirectoryNode{{Name: "a", Digest: reapi.Proto(b)}, {Name: "b", Digest: reapi.Proto(b)}}})
	}
	for want, folders := range map[string][]*pb.Directory{
		"--max-entries":        doubling,
		"has no listing":       doubling[:1],
		"would leave the tree": {{Files: []*pb.FileNode{{Name: "../../x", Digest: reapi.Proto(digest.Of(nil))}}}},
		"malformed digest":     {{Files: []*pb.FileNode{{Name: "x"}}}},
	} {
		if _, err := asOutput(100, folders...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error %v, want %q", err, want)
		}
	}
}
