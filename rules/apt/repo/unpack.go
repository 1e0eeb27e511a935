package repo

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"

	"forge/rules/archive"
)

// unpack decompresses a verified index. size is what the Release says that it
// unpacks to, or 0.
func (r Reader) unpack(ctx context.Context, name string, data []byte, size int64) (string, error) {
	stream, err := archive.Decompress(ctx, archive.File{Name: name, Data: bytes.NewReader(data), Size: int64(len(data))}, r.Jobs)
	if err != nil {
		return "", err
	}
	defer stream.Close()
	var text strings.Builder
	text.Grow(int(min(size, r.Limits.IndexBytes, 16*int64(len(data)))))
	if n, err := io.Copy(&text, io.LimitReader(stream, r.Limits.IndexBytes+1)); err != nil {
		return "", err
	} else if n > r.Limits.IndexBytes {
		return "", r.tooLarge()
	}
	return text.String(), nil
}

func (r Reader) tooLarge() error {
	return fmt.Errorf("the index has more than %d bytes; raise --max-index-size to read it", r.Limits.IndexBytes)
}
