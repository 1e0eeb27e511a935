package reapi

import (
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
)

// maxWindow is the most memory that a server's compressed data may demand. It
// is what the zstd tool accepts by default.
const maxWindow = 128 << 20

// deliverZstd is deliver for compressed data.
func deliverZstd(sink Sink, b Blob, r io.Reader) ([]Blob, error) {
	// Even incompressible data grows by far less; more is an endless answer.
	r = io.LimitReader(r, b.Size+b.Size/8+1024)
	decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	return deliver(sink, b, zstdReader{decoder})
}

// A zstdReader tells damaged data from a connection that broke.
type zstdReader struct{ decoder *zstd.Decoder }

func (z zstdReader) Read(p []byte) (int, error) {
	n, err := z.decoder.Read(p)
	if _, broke := errors.AsType[*Error](err); err != nil && !errors.Is(err, io.EOF) && !broke {
		err = fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return n, err
}

// compress copies r to w at the fastest level, which keeps up with a gigabit link.
func compress(w io.Writer, r io.Reader) error {
	encoder, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	if _, err := encoder.ReadFrom(r); err != nil {
		return err
	}
	return encoder.Close()
}
