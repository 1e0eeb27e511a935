package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"forge/engine/digest"
)

// LostError reports a blob that is missing or damaged. A step must pass it up wrapped with %w: the build then makes
// the blob again and retries.
type LostError struct {
	Blob  digest.Blob
	Cause error // from the Fallback, if there is one
}

func (e *LostError) Error() string {
	text := fmt.Sprintf("blob %s is missing from the cache or damaged", e.Blob.Digest)
	if e.Cause != nil {
		text += ": " + e.Cause.Error()
	}
	return text
}

func (s *Store) blobPath(d digest.Digest) string { return s.Dir.sharded(Blobs, d) }

func (d Dir) sharded(kind Kind, name digest.Digest) string {
	hex := name.Hex()
	return d.path(string(kind) + "/" + hex[:2] + "/" + hex)
}

func (s *Store) isSound(d digest.Digest) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	_, ok := s.sound[d]
	return ok
}

func (s *Store) setSound(d digest.Digest, sound bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sound {
		s.sound[d] = struct{}{}
	} else {
		delete(s.sound, d)
	}
}

// check reports whether the store holds b intact, hashing it at most once. It deletes a damaged copy.
func (s *Store) check(b digest.Blob) bool {
	if s.isSound(b.Digest) {
		return true
	}
	path := s.blobPath(b.Digest)
	_, err, _ := s.checking.Do(path, func() (any, error) {
		f, err := open(path, unix.O_RDONLY, 0)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		markUsed(path)
		if got, err := digest.Read(f); err != nil || got.Digest != b.Digest {
			return nil, errors.Join(fs.ErrInvalid, os.RemoveAll(path))
		}
		s.setSound(b.Digest, true)
		return nil, nil
	})
	return err == nil
}

// Has reports, without reading it, whether a blob of the right size is on this machine.
func (s *Store) Has(b digest.Blob) bool {
	if _, ok := s.inlined(b.Digest); ok {
		return true
	}
	if s.hasFile(b) {
		return true
	}
	p, _ := s.packs.locate(b)
	return p != nil
}

func (s *Store) hasFile(b digest.Blob) bool {
	var st unix.Stat_t
	return unix.Stat(s.blobPath(b.Digest), &st) == nil && st.Size == b.Size
}

// embedded returns b if it lies inside a record or a pack.
func (s *Store) embedded(b digest.Blob) ([]byte, bool) {
	if data, ok := s.inlined(b.Digest); ok {
		return data, true
	}
	return s.packs.read(b, s.packs.locate)
}

// Find returns the blob with the given digest if this machine holds it intact.
func (s *Store) Find(d digest.Digest) (digest.Blob, bool) {
	info, err := os.Stat(s.blobPath(d))
	if err != nil {
		return digest.Blob{}, false
	}
	b := digest.Blob{Digest: d, Size: info.Size()}
	return b, s.check(b)
}

// Path returns the read-only file that holds b, verified. It is the store's own copy, so nothing may write to it or
// hard-link it into a place that something could write to.
func (s *Store) Path(ctx context.Context, b digest.Blob) (string, error) {
	path := s.blobPath(b.Digest)
	if s.isSound(b.Digest) && !s.hasFile(b) {
		s.setSound(b.Digest, false)
	}
	if s.check(b) {
		return path, nil
	}
	if data, ok := s.embedded(b); ok {
		_, err := s.PutBytes(data)
		return path, err
	}
	cause := s.fallBack(ctx, []digest.Blob{b})
	if !s.check(b) {
		return "", lost(ctx, b, cause)
	}
	return path, nil
}

// Open opens a verified blob.
func (s *Store) Open(ctx context.Context, b digest.Blob) (*os.File, error) {
	path, err := s.Path(ctx, b)
	if err != nil {
		return nil, err
	}
	f, err := open(path, unix.O_RDONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, &LostError{Blob: b}
	}
	return f, err
}

// ReadAll returns a verified blob. The caller must not change the bytes.
func (s *Store) ReadAll(ctx context.Context, b digest.Blob) ([]byte, error) {
	if data, ok := s.inlined(b.Digest); ok {
		return data, nil
	}
	if data, err := readUsed(s.blobPath(b.Digest)); err == nil && digest.Of(data) == b {
		return data, nil
	}
	s.setSound(b.Digest, false)
	if data, ok := s.embedded(b); ok {
		return data, nil
	}
	path, err := s.Path(ctx, b)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}
