package archive

import (
	"io"
	"sync"

	"golang.org/x/sync/errgroup"

	"forge/engine/digest"
)

const (
	// smallFile is the size up to which creating a file costs more than filling it.
	smallFile = 128 << 10
	// A batch is about a millisecond of work.
	batchBytes = 512 << 10
	batchFiles = 64
)

var batchBuffers = sync.Pool{New: func() any { return new([batchBytes]byte) }}

// A batcher stores small files in groups, on other cores when some are free.
type batcher struct {
	blobs   Blobs
	slots   Slots
	helpers errgroup.Group
	open    batch
}

type batch struct {
	buf   *[batchBytes]byte
	used  int
	files []batchedFile
}

type batchedFile struct {
	data []byte
	blob *digest.Blob
}

func newBatcher(blobs Blobs, slots Slots) *batcher { return &batcher{blobs: blobs, slots: slots} }

// add reads a file of the given size. *blob is set by the time finish returns.
func (b *batcher) add(blob *digest.Blob, content io.Reader, size int) error {
	if b.open.used+size > batchBytes || len(b.open.files) == batchFiles {
		if err := b.flush(); err != nil {
			return err
		}
	}
	if b.open.buf == nil {
		b.open.buf = batchBuffers.Get().(*[batchBytes]byte)
	}
	data := b.open.buf[b.open.used:][:size]
	if _, err := io.ReadFull(content, data); err != nil {
		return err
	}
	b.open.used += size
	b.open.files = append(b.open.files, batchedFile{data, blob})
	return nil
}

func (b *batcher) flush() error {
	full := b.open
	b.open = batch{}
	if b.slots == nil || !b.slots.TryAcquire() {
		return full.store(b.blobs)
	}
	b.helpers.Go(func() error {
		defer b.slots.Release()
		return full.store(b.blobs)
	})
	return nil
}

func (b *batcher) finish() error {
	err := b.open.store(b.blobs)
	if earlier := b.helpers.Wait(); earlier != nil {
		return earlier
	}
	return err
}

func (b batch) store(blobs Blobs) (err error) {
	if b.buf != nil {
		defer batchBuffers.Put(b.buf)
	}
	for _, f := range b.files {
		if *f.blob, err = blobs.PutBytes(f.data); err != nil {
			return err
		}
	}
	return nil
}
