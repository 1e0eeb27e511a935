package reapi

import (
	"bytes"
	"context"
	"io"
	"maps"
	"slices"

	pb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
)

// worthCompressing is the size under which setting up an encoder costs more than it saves.
const worthCompressing = 16 << 10

func (t *grpcTransport) cas() pb.ContentAddressableStorageClient {
	return pb.NewContentAddressableStorageClient(t.conn)
}

// streamed reports whether a group is one blob too large for a batch.
func (t *grpcTransport) streamed(blobs []Blob) bool {
	return blobs[0].Size > t.batchBytes.Load()-batchOverhead
}

// unanswered tracks which blobs of a request the response has dealt with.
// Answers come in any order, and those to no question are ignored.
type unanswered map[Blob]bool

func ask(blobs []Blob) unanswered {
	u := make(unanswered, len(blobs))
	for _, b := range blobs {
		u[b] = true
	}
	return u
}

func (u unanswered) take(d *pb.Digest) (Blob, bool) {
	b, err := ParseBlob(d)
	if err != nil || !u[b] {
		return b, false
	}
	delete(u, b)
	return b, true
}

func (t *grpcTransport) missing(ctx context.Context, blobs []Blob) ([]Blob, error) {
	resp, err := t.cas().FindMissingBlobs(ctx, &pb.FindMissingBlobsRequest{InstanceName: t.instance, BlobDigests: protos(blobs)})
	if err != nil {
		return nil, t.failure(err)
	}
	var missing []Blob
	open := ask(blobs)
	for _, d := range resp.GetMissingBlobDigests() {
		if b, ok := open.take(d); ok {
			missing = append(missing, b)
		}
	}
	return missing, nil
}

func (t *grpcTransport) write(ctx context.Context, dog *watchdog, blobs []Blob, source Source) error {
	if t.streamed(blobs) {
		return t.writeStream(ctx, dog, blobs[0], source)
	}
	req := &pb.BatchUpdateBlobsRequest{InstanceName: t.instance}
	for _, b := range blobs {
		item, err := t.batchItem(b, source)
		if err != nil {
			return err
		}
		req.Requests = append(req.Requests, item)
	}
	dog.expect(totalSize(blobs))
	resp, err := t.cas().BatchUpdateBlobs(ctx, req)
	if err != nil {
		return t.failure(err)
	}
	for _, item := range resp.GetResponses() {
		if err := t.statusError(item.GetStatus()); err != nil {
			return err
		}
	}
	return nil
}

func (t *grpcTransport) batchItem(b Blob, source Source) (*pb.BatchUpdateBlobsRequest_Request, error) {
	r, err := source.Open(b)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	item := &pb.BatchUpdateBlobsRequest_Request{Digest: Proto(b), Data: make([]byte, b.Size)}
	if _, err := io.ReadFull(r, item.Data); err != nil {
		return nil, err
	}
	if t.zstdBatch.Load() && b.Size >= worthCompressing {
		var packed bytes.Buffer
		if err := compress(&packed, bytes.NewReader(item.Data)); err != nil {
			return nil, err
		}
		if packed.Len() < len(item.Data) {
			item.Data, item.Compressor = packed.Bytes(), pb.Compressor_ZSTD
		}
	}
	return item, nil
}

func (t *grpcTransport) read(ctx context.Context, dog *watchdog, blobs []Blob, sink Sink) ([]Blob, error) {
	if t.streamed(blobs) {
		return t.readStream(ctx, dog, blobs[0], sink)
	}
	req := &pb.BatchReadBlobsRequest{InstanceName: t.instance, Digests: protos(blobs)}
	if t.zstdStream.Load() {
		req.AcceptableCompressors = []pb.Compressor_Value{pb.Compressor_ZSTD}
	}
	dog.expect(totalSize(blobs))
	resp, err := t.cas().BatchReadBlobs(ctx, req)
	if err != nil {
		return nil, t.failure(err)
	}
	var lost []Blob
	open := ask(blobs)
	for _, item := range resp.GetResponses() {
		err := t.statusError(item.GetStatus())
		if isLost(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		b, ok := open.take(item.GetDigest())
		if !ok {
			continue
		}
		hand := deliver
		if item.GetCompressor() == pb.Compressor_ZSTD {
			hand = deliverZstd
		}
		damaged, err := hand(sink, b, bytes.NewReader(item.GetData()))
		if err != nil {
			return nil, err
		}
		lost = append(lost, damaged...)
	}
	return slices.AppendSeq(lost, maps.Keys(open)), nil
}

// isLost reports whether a read failed because of that one blob.
func isLost(err error) bool {
	return Code(err) == codes.NotFound || Code(err) == codes.DataLoss
}
