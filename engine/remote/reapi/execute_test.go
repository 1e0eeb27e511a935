package reapi

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	pb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"

	"forge/engine/digest"
	"forge/engine/remote/remotetest"
)

type updates = grpc.ServerStreamingServer[longrunningpb.Operation]

// A script is an execution service that gives each call the next of its answers.
type script struct {
	longrunningpb.UnimplementedOperationsServer
	mu      sync.Mutex
	answers []func(updates) error
	calls   []string
}

func (s *script) note(call string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, call)
	return min(len(s.calls), len(s.answers)) - 1
}

func (s *script) Execute(_ *pb.ExecuteRequest, u updates) error {
	return s.answers[s.note("execute")](u)
}

func (s *script) WaitExecution(req *pb.WaitExecutionRequest, u updates) error {
	return s.answers[s.note("wait:"+req.Name)](u)
}

func (s *script) CancelOperation(_ context.Context, req *longrunningpb.CancelOperationRequest) (*emptypb.Empty, error) {
	s.note("cancel:" + req.Name)
	return &emptypb.Empty{}, nil
}

// run executes an action against the script, and returns the calls that it made.
func (s *script) run(ctx context.Context, t *testing.T, fake *remotetest.Fake) (calls string, err error) {
	fake.Register = func(g *grpc.Server) {
		pb.RegisterExecutionServer(g, s)
		longrunningpb.RegisterOperationsServer(g, s)
	}
	ms := Messages{}
	action := ms.AddBytes([]byte("action"))
	_, err = connect(t, Options{URL: fake.Serve(t, "grpc")}).Execute(ctx, Execution{Action: action, Inputs: ms.Blobs(), Source: ms.Before(nothing{})})
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.calls, " "), err
}

func refuse(code codes.Code) func(updates) error {
	return func(updates) error { return status.Error(code, "no") }
}

func acceptThen(err error) func(updates) error {
	return func(u updates) error {
		return cmp.Or(u.Send(&longrunningpb.Operation{Name: "op"}), err)
	}
}

func finish(s *status.Status) func(updates) error {
	return func(u updates) error {
		resp, _ := anypb.New(&pb.ExecuteResponse{Status: s.Proto()})
		return u.Send(&longrunningpb.Operation{Name: "op", Done: true, Result: &longrunningpb.Operation_Response{Response: resp}})
	}
}

func TestExecutionOutlivesFaults(t *testing.T) {
	type answers = []func(updates) error
	broke := status.Error(codes.Unavailable, "broke")
	for name, c := range map[string]struct {
		answers      answers
		calls, fails string
	}{
		"busy":               {answers{refuse(codes.Unavailable), finish(nil)}, "execute execute", ""},
		"connection broke":   {answers{acceptThen(broke), finish(nil)}, "execute wait:op", ""},
		"stream ended":       {answers{acceptThen(nil), finish(nil)}, "execute wait:op", ""},
		"server restarted":   {answers{acceptThen(broke), refuse(codes.NotFound), finish(nil)}, "execute wait:op execute", ""},
		"worker died":        {answers{finish(status.New(codes.Internal, "oom")), finish(nil)}, "execute execute", ""},
		"workers keep dying": {answers{finish(status.New(codes.Internal, "oom"))}, "execute execute execute execute execute", "oom"},
		"bad platform":       {answers{refuse(codes.InvalidArgument)}, "execute", "InvalidArgument"},
		"too slow":           {answers{finish(status.New(codes.DeadlineExceeded, ""))}, "execute", "timed out"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			calls, err := (&script{answers: c.answers}).run(t.Context(), t, remotetest.NewFake())
			if calls != c.calls || (err == nil) != (c.fails == "") || err != nil && !strings.Contains(err.Error(), c.fails) {
				t.Errorf("calls %q and error %v, want %q and %q", calls, err, c.calls, c.fails)
			}
		})
	}
}

func TestMissingInputsAreSentAgain(t *testing.T) {
	fake := remotetest.NewFake()
	missing, _ := status.New(codes.FailedPrecondition, "missing").WithDetails(&errdetails.PreconditionFailure{
		Violations: []*errdetails.PreconditionFailure_Violation{{Type: "MISSING", Subject: resource(digest.Of([]byte("action")), false)}},
	})
	// The cache goes on claiming the blob, as one node of a cluster may.
	_, err := (&script{answers: []func(updates) error{finish(missing), finish(nil)}}).run(t.Context(), t, fake)
	if n := fake.Requests(); err != nil || n["BatchUpdateBlobs"] != 2 {
		t.Errorf("requests %v, error %v", n, err)
	}
}

func TestInterruptionCancelsTheOperation(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	hang := func(u updates) error {
		interrupt()
		<-u.Context().Done()
		return nil
	}
	calls, err := (&script{answers: []func(updates) error{acceptThen(nil), hang}}).run(ctx, t, remotetest.NewFake())
	if !errors.Is(err, context.Canceled) || calls != "execute wait:op cancel:op" {
		t.Errorf("calls %q, error %v", calls, err)
	}
}
