package pack

import (
	"io"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"forge/engine/digest"
	"forge/engine/step"
)

// Compression is a way to compress, under the name that attributes give it.
type Compression string

// The kinds of Compression.
const (
	None Compression = "none"
	Gzip Compression = "gzip"
	Zstd Compression = "zstd"
	Xz   Compression = "xz"
)

func (c Compression) suffix() string {
	return map[Compression]string{Gzip: ".gz", Zstd: ".zst", Xz: ".xz"}[c]
}

// Store compresses what write writes into a blob, whose bytes do not depend on
// the number of jobs.
func (c Compression) Store(x *step.Exec, write func(io.Writer) error) (digest.Blob, error) {
	blob, err := x.Store.Create()
	if err != nil {
		return digest.Blob{}, err
	}
	defer blob.Discard()
	var encoder io.WriteCloser
	switch c {
	case Gzip:
		encoder = newGzipWriter(blob, x.Jobs)
	case Zstd:
		encoder, err = zstd.NewWriter(blob, zstd.WithEncoderConcurrency(1))
	case Xz:
		encoder, err = xz.NewWriter(blob)
	default:
		err = write(blob)
	}
	if err == nil && encoder != nil {
		// Closing also waits for the encoder's threads, so it follows a failure too.
		if err = write(encoder); err == nil {
			err = encoder.Close()
		} else {
			encoder.Close()
		}
	}
	if err != nil {
		return digest.Blob{}, err
	}
	return blob.Commit()
}
