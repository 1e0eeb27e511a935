// Package digest names content by its SHA-256.
package digest

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"strings"
	"sync"
)

// Digest is the SHA-256 of some content.
type Digest [sha256.Size]byte

// Parse reads a checksum as people write it: in either case, with or without "sha256:".
func Parse(text string) (Digest, error) {
	digits := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "sha256:")
	raw, err := hex.DecodeString(digits)
	if err != nil || len(raw) != sha256.Size {
		return Digest{}, fmt.Errorf("%q is not a SHA-256 checksum, which has 64 hexadecimal digits", text)
	}
	return Digest(raw), nil
}

// Hex returns the 64 digits alone.
func (d Digest) Hex() string { return hex.EncodeToString(d[:]) }

// Short returns enough digits to tell digests apart in a message.
func (d Digest) Short() string { return hex.EncodeToString(d[:6]) }

func (d Digest) String() string { return "sha256:" + d.Hex() }

// IsZero reports whether d was never set.
func (d Digest) IsZero() bool { return d == Digest{} }

// MarshalText implements encoding.TextMarshaler.
func (d Digest) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Digest) UnmarshalText(text []byte) (err error) {
	*d, err = Parse(string(text))
	return err
}

// Blob identifies a run of bytes.
type Blob struct {
	Digest Digest
	Size   int64
}

// Of returns the Blob for data.
func Of(data []byte) Blob { return Blob{sha256.Sum256(data), int64(len(data))} }

var buffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

// Read returns the Blob for all that r yields.
func Read(r io.Reader) (Blob, error) {
	buf := buffers.Get().(*[128 << 10]byte)
	defer buffers.Put(buf)
	h := sha256.New()
	// Hiding WriteTo keeps io.CopyBuffer on this buffer.
	n, err := io.CopyBuffer(h, struct{ io.Reader }{r}, buf[:])
	return Blob{Digest(h.Sum(nil)), n}, err
}
