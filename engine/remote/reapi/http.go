package reapi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"time"

	pb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
)

// httpTransport speaks Bazel's HTTP cache protocol: GET, HEAD and PUT of
// ac/HASH for records and cas/HASH for blobs.
type httpTransport struct {
	server *server
	pool   *http.Transport
}

func newHTTP(s *server) *httpTransport {
	return &httpTransport{s, &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		TLSClientConfig:     s.tls,
		ForceAttemptHTTP2:   true,
		DisableCompression:  true,
		MaxIdleConnsPerHost: maxRequests + maxTransfers,
	}}
}

// RoundTrip adds the headers for the server itself only, so that a redirect,
// as to an object store, carries no credentials.
func (t *httpTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Del("Referer")
	if req.URL.Scheme == t.server.url.Scheme && req.URL.Host == t.server.url.Host {
		maps.Copy(req.Header, t.server.header)
	}
	return t.pool.RoundTrip(req)
}

// request returns the response only if it is a success.
func (t *httpTransport) request(ctx context.Context, method, kind string, b Blob, body io.Reader, size int64) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, t.server.url.JoinPath(kind, b.Digest.Hex()).String(), body)
	if err != nil {
		return nil, err
	}
	req.ContentLength = size
	req.Header.Set("User-Agent", "forge")
	if method == http.MethodGet && kind == "cas" {
		req.Header.Set("Accept-Encoding", "zstd")
	}
	client := http.Client{Transport: t}
	if method == http.MethodPut {
		// Go would follow most redirects with a GET, whose success stores nothing.
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, t.broken(err)
	}
	if resp.StatusCode/100 == 2 {
		return resp, nil
	}
	discard(resp)
	refusal := t.server.refusal(httpCode(resp.StatusCode), fmt.Sprintf("%s answered %d %s", method, resp.StatusCode, http.StatusText(resp.StatusCode)))
	seconds, _ := strconv.ParseInt(resp.Header.Get("Retry-After"), 10, 32)
	refusal.retryAfter = time.Duration(seconds) * time.Second
	return nil, refusal
}

func (t *httpTransport) broken(err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err // the URL of a redirect may be signed
	}
	return &Error{Code: codes.Unavailable, text: t.server.redact(err.Error())}
}

func httpCode(status int) codes.Code {
	switch status {
	case http.StatusNotFound, http.StatusGone:
		return codes.NotFound
	case http.StatusUnauthorized:
		return codes.Unauthenticated
	case http.StatusForbidden, http.StatusMethodNotAllowed:
		return codes.PermissionDenied
	case http.StatusRequestEntityTooLarge:
		return codes.OutOfRange
	case http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusInternalServerError,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return codes.Unavailable
	}
	return codes.FailedPrecondition
}

// discard reads a short body to its end, which lets the connection be reused.
func discard(resp *http.Response) {
	_, _ = io.CopyN(io.Discard, resp.Body, 4096)
	resp.Body.Close()
}

// An httpBody reports a broken response as the server's failure.
type httpBody struct {
	io.Reader
	transport *httpTransport
}

func (b httpBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.transport.broken(err)
	}
	return n, err
}

func (t *httpTransport) capabilities(context.Context) (limits, error) {
	return limits{findCount: 1, noExecution: errNeedsGRPC}, nil
}

func (t *httpTransport) getResult(ctx context.Context, action Blob) (*pb.ActionResult, error) {
	resp, err := t.request(ctx, http.MethodGet, "ac", action, nil, 0)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(httpBody{resp.Body, t}, maxRecord+1))
	if err != nil {
		return nil, err
	}
	result := new(pb.ActionResult)
	if len(data) > maxRecord || proto.Unmarshal(data, result) != nil {
		return nil, fmt.Errorf("%w: record %s is not an ActionResult", ErrDamaged, action.Digest.Hex())
	}
	return result, nil
}

func (t *httpTransport) putResult(ctx context.Context, action Blob, result *pb.ActionResult) error {
	data, err := proto.Marshal(result)
	if err != nil {
		return err
	}
	return t.put(ctx, "ac", action, bytes.NewReader(data), int64(len(data)))
}

func (t *httpTransport) put(ctx context.Context, kind string, b Blob, body io.Reader, size int64) error {
	resp, err := t.request(ctx, http.MethodPut, kind, b, body, size)
	if err == nil {
		discard(resp)
	}
	return err
}

func (t *httpTransport) missing(ctx context.Context, blobs []Blob) ([]Blob, error) {
	resp, err := t.request(ctx, http.MethodHead, "cas", blobs[0], nil, 0)
	if Code(err) == codes.NotFound {
		return blobs, nil
	}
	if err != nil {
		return nil, err
	}
	resp.Body.Close()
	// A file server keeps what a full disk cut short.
	if resp.ContentLength >= 0 && resp.ContentLength != blobs[0].Size {
		return blobs, nil
	}
	return nil, nil
}

func (t *httpTransport) write(ctx context.Context, dog *watchdog, blobs []Blob, source Source) error {
	r, err := source.Open(blobs[0])
	if err != nil {
		return err
	}
	defer r.Close()
	// Never compressed: a file server would store the compressed bytes as the blob.
	return t.put(ctx, "cas", blobs[0], watchedReader{r, dog}, blobs[0].Size)
}

func (t *httpTransport) read(ctx context.Context, dog *watchdog, blobs []Blob, sink Sink) ([]Blob, error) {
	resp, err := t.request(ctx, http.MethodGet, "cas", blobs[0], nil, 0)
	if Code(err) == codes.NotFound {
		return blobs, nil
	}
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body := watchedReader{httpBody{resp.Body, t}, dog}
	if resp.Header.Get("Content-Encoding") == "zstd" {
		return deliverZstd(sink, blobs[0], body)
	}
	return deliver(sink, blobs[0], body)
}

func (t *httpTransport) close() { t.pool.CloseIdleConnections() }
