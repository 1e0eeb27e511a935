// Package reapi is a client for the two protocols that shared build caches
// speak: Bazel's HTTP cache protocol and the Remote Execution API v2. It deals
// in blobs and protocol messages, and knows nothing of steps or trees.
package reapi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	pb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/protobuf/proto"

	"forge/engine/digest"
)

// Blob is the protocol's Digest: a SHA-256 and a size.
type Blob = digest.Blob

// ParseBlob reads a digest that a server sent.
func ParseBlob(d *pb.Digest) (Blob, error) {
	sum, err := digest.Parse(d.GetHash())
	if err != nil || d.GetSizeBytes() < 0 {
		return Blob{}, fmt.Errorf("%w: malformed digest %.80q", ErrDamaged, d.GetHash())
	}
	return Blob{Digest: sum, Size: d.GetSizeBytes()}, nil
}

// Proto returns a blob's name as the protocol writes it.
func Proto(b Blob) *pb.Digest {
	return &pb.Digest{Hash: b.Digest.Hex(), SizeBytes: b.Size}
}

// ErrDamaged marks data from a server that is not what its name says.
var ErrDamaged = errors.New("damaged data")

// A Source supplies the blobs that a server turns out to lack.
type Source interface {
	// Prepare makes the blobs quick to open. It may itself download them, which
	// Open must not: Open is called with a request slot held.
	Prepare(context.Context, []Blob) error
	Open(Blob) (io.ReadCloser, error)
}

// A Sink keeps a downloaded blob. It hashes what it reads, so that large blobs
// are hashed only once, and returns ErrDamaged if that is not the blob named.
type Sink func(Blob, io.Reader) error

// Messages holds encoded protocol messages until they are uploaded.
type Messages map[Blob][]byte

// Add encodes m in the canonical form that the protocol requires of anything
// named by a digest. The only error is a string that is not UTF-8.
func (ms Messages) Add(m proto.Message) (Blob, error) {
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if err != nil {
		return Blob{}, err
	}
	return ms.AddBytes(data), nil
}

// AddBytes holds data as it is.
func (ms Messages) AddBytes(data []byte) Blob {
	b := digest.Of(data)
	ms[b] = data
	return b
}

// Blobs lists what ms holds.
func (ms Messages) Blobs() []Blob { return slices.Collect(maps.Keys(ms)) }

// Before returns a Source that looks in ms first and then asks rest.
func (ms Messages) Before(rest Source) Source { return layered{ms, rest} }

type layered struct {
	first Messages
	rest  Source
}

func (l layered) Prepare(ctx context.Context, blobs []Blob) error {
	return l.rest.Prepare(ctx, slices.DeleteFunc(slices.Clone(blobs), func(b Blob) bool { return l.first[b] != nil }))
}

func (l layered) Open(b Blob) (io.ReadCloser, error) {
	if data, ok := l.first[b]; ok {
		return io.NopCloser(bytes.NewReader(data)), nil
	}
	return l.rest.Open(b)
}

// distinct drops repeats, and the empty blob, which every server must have.
func distinct(blobs []Blob) []Blob {
	seen := make(map[Blob]bool, len(blobs))
	var out []Blob
	for _, b := range blobs {
		if b.Size > 0 && !seen[b] {
			seen[b] = true
			out = append(out, b)
		}
	}
	return out
}

func protos(blobs []Blob) []*pb.Digest {
	out := make([]*pb.Digest, len(blobs))
	for i, b := range blobs {
		out[i] = Proto(b)
	}
	return out
}
