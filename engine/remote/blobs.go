package remote

import (
	"context"
	"errors"
	"io"

	"forge/engine/digest"
	"forge/engine/remote/reapi"
	"forge/engine/store"
)

// source offers the store's blobs for uploading.
type source struct{ store *store.Store }

func (s source) Prepare(ctx context.Context, blobs []digest.Blob) error {
	return s.store.Require(ctx, blobs)
}

func (s source) Open(b digest.Blob) (io.ReadCloser, error) {
	// Prepare has left the blob on this machine, so there is nothing to wait for.
	return s.store.Open(context.Background(), b)
}

// sink keeps downloaded blobs in the store.
func sink(s *store.Store) reapi.Sink {
	return func(b digest.Blob, r io.Reader) error {
		err := s.Receive(b, r)
		if errors.Is(err, store.ErrMismatch) {
			return reapi.ErrDamaged
		}
		return err
	}
}
