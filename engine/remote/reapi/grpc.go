package reapi

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	pb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	grpcbackoff "google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// maxBatch is well under the 4 MiB that gRPC servers accept by default.
const maxBatch = 1 << 20

// grpcTransport speaks the Remote Execution API.
type grpcTransport struct {
	server   *server
	instance string
	// Executions hold a stream each for as long as they run. They have a
	// connection of their own, or a server's limit on streams would starve transfers.
	conn, execConn *grpc.ClientConn

	batchBytes            atomic.Int64
	zstdStream, zstdBatch atomic.Bool
}

func newGRPC(s *server) (*grpcTransport, error) {
	t := &grpcTransport{server: s, instance: strings.Trim(s.url.Path, "/")}
	about, err := proto.Marshal(&pb.RequestMetadata{ToolDetails: &pb.ToolDetails{ToolName: "forge"}, ToolInvocationId: newUUID()})
	if err != nil {
		return nil, err
	}
	sent := headers{"build.bazel.remote.execution.v2.requestmetadata-bin": string(about)}
	for name, values := range s.header {
		sent[strings.ToLower(name)] = strings.Join(values, ",")
	}
	security, port := insecure.NewCredentials(), "80"
	if s.tls != nil {
		security, port = credentials.NewTLS(s.tls), "443"
	}
	target := "dns:///" + net.JoinHostPort(s.url.Hostname(), cmp.Or(s.url.Port(), port))
	for _, conn := range []**grpc.ClientConn{&t.conn, &t.execConn} {
		*conn, err = grpc.NewClient(target,
			grpc.WithTransportCredentials(security),
			grpc.WithPerRPCCredentials(sent),
			grpc.WithDisableServiceConfig(),
			grpc.WithReadBufferSize(256<<10),
			grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxRecord)),
			// gRPC's own pauses would miss a restarted server by up to two minutes.
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           grpcbackoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
				MinConnectTimeout: 20 * time.Second,
			}),
			// Servers hang up by default on a client that pings more often.
			grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 5*time.Minute + time.Second}),
		)
		if err != nil {
			return nil, err
		}
	}
	return t, nil
}

// headers are sent with every call.
type headers map[string]string

func (h headers) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return h, nil
}

func (headers) RequireTransportSecurity() bool { return false }

func newUUID() string {
	var b [16]byte
	rand.Read(b[:])
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// failure converts the error of a call.
func (t *grpcTransport) failure(err error) error {
	if err == nil {
		return nil
	}
	return t.statusError(status.Convert(err).Proto())
}

// statusError converts a status, with the details that the API defines.
func (t *grpcTransport) statusError(s *spb.Status) error {
	code := codes.Code(s.GetCode())
	if code == codes.OK {
		return nil
	}
	e := t.server.refusal(code, fmt.Sprintf("%s: %s", code, s.GetMessage()))
	for _, detail := range status.FromProto(s).Details() {
		switch detail := detail.(type) {
		case *errdetails.RetryInfo:
			e.retryAfter = detail.GetRetryDelay().AsDuration()
		case *errdetails.PreconditionFailure:
			for _, v := range detail.GetViolations() {
				hash, size, _ := strings.Cut(strings.TrimPrefix(v.GetSubject(), "blobs/"), "/")
				n, _ := strconv.ParseInt(size, 10, 64)
				if b, err := ParseBlob(&pb.Digest{Hash: hash, SizeBytes: n}); err == nil && v.GetType() == "MISSING" {
					e.missing = append(e.missing, b)
				}
			}
		}
	}
	return e
}

func (t *grpcTransport) capabilities(ctx context.Context) (limits, error) {
	all, err := pb.NewCapabilitiesClient(t.conn).GetCapabilities(ctx, &pb.GetCapabilitiesRequest{InstanceName: t.instance})
	if err != nil {
		return limits{}, t.failure(err)
	}
	oldest := cmp.Or(all.GetDeprecatedApiVersion(), all.GetLowApiVersion())
	if oldest.GetMajor() > 2 {
		return limits{}, &Error{Code: codes.Unimplemented, text: "the server no longer speaks version 2 of the API"}
	}
	cache := all.GetCacheCapabilities()
	if !slices.Contains(cache.GetDigestFunctions(), pb.DigestFunction_SHA256) {
		return limits{}, &Error{Code: codes.Unimplemented, text: "the server does not offer SHA-256 digests"}
	}
	update := cache.GetActionCacheUpdateCapabilities()
	caps := limits{
		readOnly:    update != nil && !update.GetUpdateEnabled(),
		maxBlob:     cache.GetMaxCasBlobSizeBytes(),
		noExecution: whyNoExecution(all),
		batchBytes:  maxBatch,
		findCount:   maxBatch / batchOverhead,
	}
	if limit := cache.GetMaxBatchTotalSizeBytes(); limit > 0 {
		caps.batchBytes = min(limit, maxBatch)
	}
	t.batchBytes.Store(caps.batchBytes)
	t.zstdStream.Store(slices.Contains(cache.GetSupportedCompressors(), pb.Compressor_ZSTD))
	t.zstdBatch.Store(slices.Contains(cache.GetSupportedBatchUpdateCompressors(), pb.Compressor_ZSTD))
	return caps, nil
}

func whyNoExecution(all *pb.ServerCapabilities) error {
	exec, newest := all.GetExecutionCapabilities(), all.GetHighApiVersion()
	switch {
	case !exec.GetExecEnabled():
		return errors.New("the server is a cache only: it does not execute commands")
	case exec.GetDigestFunction() != pb.DigestFunction_SHA256 && !slices.Contains(exec.GetDigestFunctions(), pb.DigestFunction_SHA256):
		return errors.New("the server does not execute with SHA-256 digests")
	case newest.GetMajor() == 2 && newest.GetMinor() < 1:
		return errors.New("the server speaks API 2.0, and outputs that may be folders need 2.1")
	}
	return nil
}

func (t *grpcTransport) getResult(ctx context.Context, action Blob) (*pb.ActionResult, error) {
	result, err := pb.NewActionCacheClient(t.conn).GetActionResult(ctx,
		&pb.GetActionResultRequest{InstanceName: t.instance, ActionDigest: Proto(action)})
	return result, t.failure(err)
}

func (t *grpcTransport) putResult(ctx context.Context, action Blob, result *pb.ActionResult) error {
	_, err := pb.NewActionCacheClient(t.conn).UpdateActionResult(ctx,
		&pb.UpdateActionResultRequest{InstanceName: t.instance, ActionDigest: Proto(action), ActionResult: result})
	return t.failure(err)
}

func (t *grpcTransport) close() {
	t.conn.Close()
	t.execConn.Close()
}
