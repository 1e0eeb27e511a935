package fetch

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"net/url"
	"os"
	"sync"
)

// A piece is small enough to stay in the processor's cache between being read,
// written and hashed. Several are in flight, so that hashing has a core of its
// own: on a fast link it costs as much as all the rest.
const (
	pieceSize = 256 << 10
	pieces    = 8
)

type piece = [pieceSize]byte

var piecePool = sync.Pool{New: func() any { return new(piece) }}

// A partial is a file being downloaded, with the hash of what it holds so far.
type partial struct {
	req     Request
	limit   int64 // Options.MaxSize
	path    string
	file    *os.File
	hash    hash.Hash
	size    int64
	total   int64 // the announced length, or 0
	resumed bool  // some of the bytes are older than the current attempt
}

func openPartial(path string, req Request, limit int64) (*partial, error) {
	p := &partial{req: req, limit: limit, path: path, hash: sha256.New()}
	return p, p.load()
}

// load opens the file and hashes what is already in it.
func (p *partial) load() error {
	f, err := os.OpenFile(p.path, os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return &writeError{err}
	}
	p.hash.Reset()
	if p.size, err = io.Copy(p.hash, f); err != nil {
		f.Close()
		return &writeError{err}
	}
	p.file = f
	return nil
}

// replace makes the file at path, which is on the same disk, the download.
func (p *partial) replace(path string) error {
	if err := errors.Join(p.file.Close(), os.Rename(path, p.path)); err != nil {
		return &writeError{err}
	}
	p.resumed, p.total = false, 0
	if err := p.load(); err != nil {
		return err
	}
	return p.checkSize(p.size)
}

func (p *partial) reset() error {
	// ext4 flushes a truncated file when it is closed, so spare the usual case.
	if p.size > 0 {
		if err := p.file.Truncate(0); err != nil {
			return &writeError{err}
		}
	}
	p.hash.Reset()
	p.size, p.total, p.resumed = 0, 0, false
	return nil
}

var errTooLong = errors.New("the file is longer")

// checkSize refuses a file that has, or is announced to have, too many bytes.
func (p *partial) checkSize(size int64) error {
	switch size = max(size, p.total); {
	case p.req.MaxSize > 0 && size > p.req.MaxSize:
		return fmt.Errorf("%w than %d bytes", errTooLong, p.req.MaxSize)
	case p.limit > 0 && size > p.limit:
		return fmt.Errorf("%w than %d bytes; --max-unpacked-size raises the limit", errTooLong, p.limit)
	}
	return nil
}

func (p *partial) report(done int64) {
	if p.req.Progress != nil {
		p.req.Progress(done, p.total)
	}
}

// fill appends r to the file, calling alive each time that bytes arrive.
func (p *partial) fill(ctx context.Context, r io.Reader, alive func()) error {
	written := make(chan []byte, pieces)
	var hashing sync.WaitGroup
	hashing.Go(func() {
		for data := range written {
			p.hash.Write(data)
			piecePool.Put((*piece)(data[:pieceSize]))
		}
	})
	defer hashing.Wait()
	defer close(written)
	for ctx.Err() == nil {
		buf := piecePool.Get().(*piece)
		n, readErr := r.Read(buf[:])
		if err := p.checkSize(p.size + int64(n)); err != nil {
			return err
		}
		if _, err := p.file.WriteAt(buf[:n], p.size); err != nil {
			return &writeError{err}
		}
		written <- buf[:n]
		p.size += int64(n)
		p.report(p.size)
		alive()
		if readErr == io.EOF {
			return nil
		} else if readErr != nil {
			return readErr
		}
	}
	return ctx.Err()
}

func (p *partial) result() Result {
	r := Result{Size: p.size}
	p.hash.Sum(r.SHA256[:0])
	return r
}

func (p *partial) finish() (Result, error) {
	err := p.file.Close()
	p.file = nil
	return p.result(), err
}

// close ends a download that did not finish.
func (p *partial) close() {
	if p.file == nil {
		return
	}
	p.file.Close()
	if p.size == 0 || p.req.SHA256 == "" {
		os.Remove(p.path)
	}
}

// copyFile fills out from a file:// address.
func copyFile(ctx context.Context, address string, out *partial) error {
	u, err := url.Parse(address)
	if err != nil {
		return &finalError{err}
	}
	// Checked before opening, since opening a named pipe would block.
	info, err := os.Stat(u.Path)
	if pathErr := new(fs.PathError); errors.As(err, &pathErr) {
		return &finalError{pathErr.Err}
	} else if !info.Mode().IsRegular() {
		return &finalError{errors.New("not a regular file")}
	}
	f, err := os.Open(u.Path)
	if err != nil {
		return &finalError{err}
	}
	defer f.Close()
	if err := out.reset(); err != nil {
		return err
	}
	out.total = info.Size()
	return out.fill(ctx, f, func() {})
}
