package reapi

import (
	"context"
	"errors"
	"io"
	"time"

	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	pb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
)

// An Execution is an action for a worker to run.
type Execution struct {
	Action Blob
	// Inputs lists every blob that the action needs, itself and its command included.
	Inputs []Blob
	Source Source
	// Fresh runs the action even if the server has its result.
	Fresh bool
}

// ErrTimedOut reports that the worker stopped a command at its time limit.
var ErrTimedOut = errors.New("timed out")

var errNeedsGRPC = errors.New("remote execution needs a grpc:// or grpcs:// address")

// CanExecute reports, without asking the server, whether its protocol has execution.
func (c *Client) CanExecute() error {
	if _, ok := c.transport.(*grpcTransport); !ok {
		return errNeedsGRPC
	}
	return nil
}

// maxRuns bounds how often an action is started again after the server gave up
// on it or lost it: an action that takes its worker down will do so every time.
const maxRuns = 5

// Execute uploads what the server lacks, runs the action and waits for it. It
// follows the action across broken connections, and starts it again if the
// server forgets it or its inputs. With ErrTimedOut it also returns whatever
// output the server kept.
func (c *Client) Execute(ctx context.Context, e Execution) (*pb.ExecuteResponse, error) {
	caps, err := c.capabilities(ctx)
	if err != nil {
		return nil, err
	}
	if caps.noExecution != nil {
		return nil, caps.noExecution
	}
	t := c.transport.(*grpcTransport) // no other offers execution
	pauses := backoff{patience: c.patience}
	for run := 1; ; run++ {
		if err := c.Upload(ctx, e.Inputs, e.Source); err != nil {
			return nil, err
		}
		resp, err := c.follow(ctx, t, e)
		if err == nil {
			if err = t.statusError(resp.GetStatus()); err == nil {
				return resp, nil
			}
			if Code(err) == codes.DeadlineExceeded {
				return resp, ErrTimedOut
			}
			if run < maxRuns && pauses.wait(ctx, err) {
				continue
			}
		}
		failure, ok := errors.AsType[*Error](err)
		if !ok || run == maxRuns || failure.Code != codes.FailedPrecondition && failure.Code != codes.NotFound {
			return nil, err
		}
		// The server lost the operation or some inputs. It need not say which.
		c.forget(e.Inputs)
		c.mu.Lock()
		for _, b := range failure.missing {
			c.damaged[b] = true
		}
		c.mu.Unlock()
	}
}

// follow starts the action once and returns the server's verdict on it.
func (c *Client) follow(ctx context.Context, t *grpcTransport, e Execution) (*pb.ExecuteResponse, error) {
	op := &operation{transport: t}
	pauses := backoff{patience: c.patience}
	for {
		began := time.Now()
		err := watch(ctx, max(c.timeout, c.patience), func(ctx context.Context, dog *watchdog) error { return op.attach(ctx, dog, e) })
		if err == nil {
			return op.response, nil
		}
		if op.answered && time.Since(began) > time.Second {
			// The connection worked for a while, so this is a new outage.
			pauses = backoff{patience: c.patience}
		}
		if !pauses.wait(ctx, err) {
			op.cancel(ctx)
			return nil, err
		}
	}
}

// An operation is one run of an action on the server.
type operation struct {
	transport *grpcTransport
	name      string // empty until the server has accepted the action
	answered  bool   // whether the last attach heard anything
	response  *pb.ExecuteResponse
}

// attach starts the operation or joins it again, and reads until it is done.
func (op *operation) attach(ctx context.Context, dog *watchdog, e Execution) (err error) {
	t := op.transport
	client := pb.NewExecutionClient(t.execConn)
	op.answered = false
	var stream grpc.ServerStreamingClient[longrunningpb.Operation]
	if op.name == "" {
		stream, err = client.Execute(ctx, &pb.ExecuteRequest{InstanceName: t.instance, ActionDigest: Proto(e.Action), SkipCacheLookup: e.Fresh})
	} else {
		stream, err = client.WaitExecution(ctx, &pb.WaitExecutionRequest{Name: op.name})
	}
	if err != nil {
		return t.failure(err)
	}
	// From here on silence is normal: the action may be queued or running, and
	// keep-alive pings notice a server that has vanished.
	dog.timer.Stop()
	for {
		update, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return &Error{Code: codes.Unavailable, text: "the server ended the stream before the command finished"}
		}
		if err != nil {
			return t.failure(err)
		}
		op.answered = true
		if update.GetName() != "" {
			op.name = update.GetName()
		}
		if update.GetDone() {
			op.response = &pb.ExecuteResponse{Status: update.GetError()}
			if update.GetError() == nil && update.GetResponse().UnmarshalTo(op.response) != nil {
				return &Error{Code: codes.DataLoss, text: "the server finished the command without a result"}
			}
			return nil
		}
	}
}

// cancel frees the worker when the build no longer wants the result. Servers
// need not implement it, so its outcome does not matter.
func (op *operation) cancel(ctx context.Context) {
	if ctx.Err() == nil || op.name == "" {
		return
	}
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer stop()
	_, _ = longrunningpb.NewOperationsClient(op.transport.conn).CancelOperation(ctx, &longrunningpb.CancelOperationRequest{Name: op.name})
}
