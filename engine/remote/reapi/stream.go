package reapi

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"path"

	"google.golang.org/genproto/googleapis/bytestream"
	"google.golang.org/grpc/codes"
)

// resource names a blob for the ByteStream API, below the instance.
func resource(b Blob, compressed bool) string {
	kind := "blobs"
	if compressed {
		kind = "compressed-blobs/zstd"
	}
	return fmt.Sprintf("%s/%s/%d", kind, b.Digest.Hex(), b.Size)
}

func (t *grpcTransport) readStream(ctx context.Context, dog *watchdog, b Blob, sink Sink) ([]Blob, error) {
	compressed := t.zstdStream.Load()
	stream, err := bytestream.NewByteStreamClient(t.conn).Read(ctx,
		&bytestream.ReadRequest{ResourceName: path.Join(t.instance, resource(b, compressed))})
	if err != nil {
		return nil, t.failure(err)
	}
	hand := deliver
	if compressed {
		hand = deliverZstd
	}
	lost, err := hand(sink, b, watchedReader{&streamReader{transport: t, stream: stream}, dog})
	if isLost(err) {
		return []Blob{b}, nil
	}
	return lost, err
}

type streamReader struct {
	transport *grpcTransport
	stream    bytestream.ByteStream_ReadClient
	rest      []byte
}

func (r *streamReader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 {
		resp, err := r.stream.Recv()
		if errors.Is(err, io.EOF) {
			return 0, io.EOF
		}
		if err != nil {
			return 0, r.transport.failure(err)
		}
		r.rest = resp.GetData()
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

func (t *grpcTransport) writeStream(ctx context.Context, dog *watchdog, b Blob, source Source) error {
	r, err := source.Open(b)
	if err != nil {
		return err
	}
	defer r.Close()
	stream, err := bytestream.NewByteStreamClient(t.conn).Write(ctx)
	if err != nil {
		return t.failure(err)
	}
	compressed := t.zstdStream.Load()
	// A fresh name for each attempt: a server may hold part of an earlier one.
	w := &streamWriter{stream: stream, name: path.Join(t.instance, "uploads", newUUID(), resource(b, compressed))}
	// The server ends the stream early when it fails, or has the blob already.
	// Its answer says which.
	if err := w.send(watchedReader{r, dog}, compressed); err != nil && !errors.Is(err, errStreamEnded) {
		return err
	}
	// Servers hash and store the whole blob before they answer.
	dog.expect(b.Size / 1024)
	resp, err := stream.CloseAndRecv()
	if err != nil {
		return t.failure(err)
	}
	got := resp.GetCommittedSize()
	if got == b.Size || compressed && (got == -1 || got == w.offset) {
		return nil
	}
	return &Error{Code: codes.Aborted, text: fmt.Sprintf("the server kept %d bytes of blob %s", got, b.Digest)}
}

var errStreamEnded = errors.New("stream ended")

type streamWriter struct {
	stream bytestream.ByteStream_WriteClient
	name   string
	offset int64
}

func (w *streamWriter) send(r io.Reader, compressed bool) (err error) {
	chunks := bufio.NewWriterSize(w, stride)
	if compressed {
		err = compress(chunks, r)
	} else {
		_, err = chunks.ReadFrom(r)
	}
	if err == nil {
		err = chunks.Flush()
	}
	if err == nil {
		err = w.message(nil, true)
	}
	return err
}

func (w *streamWriter) Write(p []byte) (int, error) {
	return len(p), w.message(p, false)
}

func (w *streamWriter) message(data []byte, last bool) error {
	if w.stream.Send(&bytestream.WriteRequest{ResourceName: w.name, WriteOffset: w.offset, Data: data, FinishWrite: last}) != nil {
		return errStreamEnded
	}
	w.offset += int64(len(data))
	return nil
}
