package remotetest

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"strings"
	"sync"
	"testing"

	pb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"github.com/klauspost/compress/zstd"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A Fake is a cache in memory that speaks both protocols on one port and fails
// on demand. Its fields must be set before the first request.
type Fake struct {
	// Fault, if set, sees each request first: "GET cas", "PUT ac", or the name of
	// a gRPC method. It may block; an error becomes the answer.
	Fault func(ctx context.Context, request string, header http.Header) error
	// Cache is announced to gRPC clients, and enforced.
	Cache *pb.CacheCapabilities
	// Register adds gRPC services, such as execution.
	Register func(*grpc.Server)

	mu       sync.Mutex
	entries  map[string][]byte // by "ac/HASH" and "cas/HASH"
	requests map[string]int
	rpc      func() *grpc.Server
}

// NewFake returns an empty cache that offers zstd and has small batches.
func NewFake() *Fake {
	f := &Fake{entries: map[string][]byte{}, requests: map[string]int{}, Cache: &pb.CacheCapabilities{
		DigestFunctions:                 []pb.DigestFunction_Value{pb.DigestFunction_SHA256},
		MaxBatchTotalSizeBytes:          64 << 10,
		SupportedCompressors:            []pb.Compressor_Value{pb.Compressor_ZSTD},
		SupportedBatchUpdateCompressors: []pb.Compressor_Value{pb.Compressor_ZSTD},
	}}
	f.rpc = sync.OnceValue(f.newGRPCServer)
	return f
}

// Serve listens until the test ends, and returns the address for scheme: "http" or "grpc".
func (f *Fake) Serve(t testing.TB, scheme string) string {
	s := httptest.NewUnstartedServer(f)
	s.Config.Protocols = new(http.Protocols)
	s.Config.Protocols.SetHTTP1(true)
	s.Config.Protocols.SetUnencryptedHTTP2(true)
	s.Start()
	t.Cleanup(func() {
		s.CloseClientConnections()
		s.Close()
	})
	return scheme + "://" + s.Listener.Addr().String()
}

// Requests returns how often each kind of request came since the last call.
func (f *Fake) Requests() map[string]int {
	f.mu.Lock()
	defer f.mu.Unlock()
	defer clear(f.requests)
	return maps.Clone(f.requests)
}

// Edit lets a test read, evict or damage what is stored.
func (f *Fake) Edit(edit func(entries map[string][]byte)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit(f.entries)
}

// BlobKey returns the key under which Edit finds content.
func BlobKey(content []byte) string {
	sum := sha256.Sum256(content)
	return "cas/" + hex.EncodeToString(sum[:])
}

func (f *Fake) get(key string) (data []byte, ok bool) {
	f.Edit(func(entries map[string][]byte) { data, ok = entries[key] })
	return data, ok || key == BlobKey(nil)
}

func (f *Fake) put(key string, data []byte) error {
	if strings.HasPrefix(key, "cas/") && key != BlobKey(data) {
		return status.Error(codes.InvalidArgument, "content does not match its digest")
	}
	f.Edit(func(entries map[string][]byte) { entries[key] = data })
	return nil
}

func (f *Fake) admit(ctx context.Context, request string, header http.Header) error {
	f.mu.Lock()
	f.requests[request]++
	f.mu.Unlock()
	if f.Fault == nil {
		return nil
	}
	return f.Fault(ctx, request, header)
}

func (f *Fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
		f.rpc().ServeHTTP(w, r)
		return
	}
	kind := path.Base(path.Dir(r.URL.Path))
	key := kind + "/" + path.Base(r.URL.Path)
	body, err := io.ReadAll(r.Body)
	if err == nil {
		err = f.admit(r.Context(), r.Method+" "+kind, r.Header)
	}
	if err == nil && r.Method == http.MethodPut {
		err = f.put(key, body)
	}
	data, ok := f.get(key)
	switch {
	case status.Code(err) == codes.Unauthenticated:
		w.WriteHeader(http.StatusUnauthorized)
	case status.Code(err) == codes.PermissionDenied:
		w.WriteHeader(http.StatusForbidden)
	case err != nil:
		w.WriteHeader(http.StatusServiceUnavailable)
	case !ok:
		w.WriteHeader(http.StatusNotFound)
	case r.Method == http.MethodPut:
		w.WriteHeader(http.StatusCreated)
	case r.Header.Get("Accept-Encoding") == "zstd" && len(f.Cache.SupportedCompressors) > 0:
		w.Header().Set("Content-Encoding", "zstd")
		_, _ = w.Write(zstd.EncodeTo(nil, data))
	default:
		w.Header().Set("Content-Length", strconv.Itoa(len(data)))
		_, _ = w.Write(data)
	}
}
