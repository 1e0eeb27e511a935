package reapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	pb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"

	"forge/engine/digest"
)

const (
	// maxRequests lets 10,000 look-ups at 50 ms take two seconds, and stays
	// under the 768 connections that Debian's nginx allows each worker.
	maxRequests = 256
	// Requests that move more than smallBytes are bound by bandwidth. Few run
	// at once, so that each gets a share that its watchdog accepts.
	maxTransfers = 16
	smallBytes   = 64 << 10
	// maxRecord bounds one answer of a server, and maxMessage a directory listing
	// or other blob that is held in memory.
	maxRecord  = 16 << 20
	maxMessage = 256 << 20
	// A server that has never answered is more likely mistyped than restarting.
	firstPatience = 3 * time.Second
)

// A transport makes single attempts at requests in one protocol.
type transport interface {
	capabilities(context.Context) (limits, error)
	getResult(ctx context.Context, action Blob) (*pb.ActionResult, error)
	putResult(ctx context.Context, action Blob, result *pb.ActionResult) error
	// missing, write and read get groups that limits allow: one blob of
	// any size, or a batch. read returns the blobs that are absent or damaged.
	missing(context.Context, []Blob) ([]Blob, error)
	write(context.Context, *watchdog, []Blob, Source) error
	read(context.Context, *watchdog, []Blob, Sink) (lost []Blob, err error)
	close()
}

// limits are what a server says of itself.
type limits struct {
	readOnly    bool  // it refuses this client's records
	maxBlob     int64 // the largest blob that it takes, or 0 for any
	noExecution error // why it cannot run commands, or nil
	batchBytes  int64 // 0 if blobs travel one at a time
	findCount   int   // how many blobs one request may ask after
}

// A Client talks to one server. It connects on first use, and bounds, times
// and retries its requests. It is safe for concurrent use.
type Client struct {
	server            *server
	transport         transport
	timeout, patience time.Duration
	requests          *semaphore.Weighted
	transfers         *semaphore.Weighted

	asking *semaphore.Weighted // held while asking for caps; unlike a mutex it heeds a context
	caps   atomic.Pointer[limits]

	mu      sync.Mutex
	uploads map[Blob]*upload
	damaged map[Blob]bool // what the server claims to hold and does not
}

// New checks the options and returns a client. It does not touch the network.
func New(o Options) (*Client, error) {
	s, err := newServer(o)
	if err != nil {
		return nil, err
	}
	c := &Client{
		server: s, timeout: o.Timeout, patience: o.Patience,
		requests:  semaphore.NewWeighted(maxRequests),
		transfers: semaphore.NewWeighted(maxTransfers),
		asking:    semaphore.NewWeighted(1),
		uploads:   map[Blob]*upload{},
		damaged:   map[Blob]bool{},
	}
	if strings.HasPrefix(s.url.Scheme, "http") {
		c.transport = newHTTP(s)
	} else if c.transport, err = newGRPC(s); err != nil {
		return nil, err
	}
	return c, nil
}

// String names the server for messages, without anything that may be a secret.
func (c *Client) String() string { return c.server.url.Scheme + "://" + c.server.url.Host }

// Address identifies the cache: the URL without its user and password.
func (c *Client) Address() string { return c.server.url.String() }

// Close drops the client's connections.
func (c *Client) Close() { c.transport.close() }

// do makes a request that moves about size bytes, trying again while that may help.
func (c *Client) do(ctx context.Context, size int64, attempt func(context.Context, *watchdog) error) error {
	slots := c.requests
	if size > smallBytes {
		slots = c.transfers
	}
	if err := slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer slots.Release(1)
	b := backoff{patience: c.patience}
	if c.caps.Load() == nil {
		b.patience = min(b.patience, firstPatience)
	}
	for {
		if err := watch(ctx, c.timeout, attempt); !b.wait(ctx, err) {
			return err
		}
	}
}

// capabilities asks the server once, and remembers the answer.
func (c *Client) capabilities(ctx context.Context) (limits, error) {
	if known := c.caps.Load(); known != nil {
		return *known, nil
	}
	var caps limits
	err := c.do(ctx, 0, func(ctx context.Context, _ *watchdog) (err error) {
		if err := c.asking.Acquire(ctx, 1); err != nil {
			return err
		}
		defer c.asking.Release(1)
		if known := c.caps.Load(); known != nil {
			caps = *known
		} else if caps, err = c.transport.capabilities(ctx); err == nil {
			c.caps.Store(&caps)
		}
		return err
	})
	return caps, err
}

// Result returns the record of an action, or nil if the server has none.
func (c *Client) Result(ctx context.Context, action Blob) (result *pb.ActionResult, err error) {
	if _, err := c.capabilities(ctx); err != nil {
		return nil, err
	}
	err = c.do(ctx, 0, func(ctx context.Context, _ *watchdog) (err error) {
		result, err = c.transport.getResult(ctx, action)
		return err
	})
	if Code(err) == codes.NotFound {
		return nil, nil
	}
	return result, err
}

// PutResult uploads blobs and then records the result of an action. The blobs
// must include the action, its command and all that the result names.
func (c *Client) PutResult(ctx context.Context, action Blob, result *pb.ActionResult, blobs []Blob, source Source) error {
	caps, err := c.capabilities(ctx)
	if err != nil {
		return err
	}
	if caps.readOnly {
		return &Error{Code: codes.PermissionDenied, text: "the server takes no results from this client"}
	}
	put := func() error {
		if err := c.Upload(ctx, blobs, source); err != nil {
			return err
		}
		return c.do(ctx, 0, func(ctx context.Context, _ *watchdog) error {
			return c.transport.putResult(ctx, action, result)
		})
	}
	if err := put(); Code(err) != codes.FailedPrecondition {
		return err
	}
	// The server cannot read something that it claims to hold, such as the action, which no client reads back.
	c.mu.Lock()
	for _, b := range blobs {
		c.damaged[b] = true
		delete(c.uploads, b)
	}
	c.mu.Unlock()
	return put()
}

// LostError lists blobs that a server lacks or holds damaged. It is an ErrDamaged.
type LostError struct{ Blobs []Blob }

func (e *LostError) Error() string {
	return fmt.Sprintf("blob %s is missing or damaged", e.Blobs[0].Digest)
}

func (*LostError) Unwrap() error { return ErrDamaged }

// Download hands each blob to sink, from several goroutines. If the server lacks
// some or holds them damaged, it still gets the rest, and returns a *LostError.
func (c *Client) Download(ctx context.Context, blobs []Blob, sink Sink) error {
	caps, err := c.capabilities(ctx)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(blobs, func(b Blob) bool { return b.Size == 0 }); i >= 0 {
		if err := sink(blobs[i], strings.NewReader("")); err != nil {
			return err
		}
	}
	var lost []Blob
	err = each(ctx, batches(distinct(blobs), caps.batchBytes), func(ctx context.Context, group []Blob) error {
		return c.do(ctx, totalSize(group), func(ctx context.Context, dog *watchdog) error {
			gone, err := c.transport.read(ctx, dog, group, sink)
			if err != nil {
				return err
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			lost = append(lost, gone...)
			for _, b := range gone {
				c.damaged[b] = true
				delete(c.uploads, b)
			}
			return nil
		})
	})
	if err == nil && len(lost) > 0 {
		err = &LostError{lost}
	}
	return err
}

// Read returns one blob, which must be small enough to hold in memory.
func (c *Client) Read(ctx context.Context, b Blob) ([]byte, error) {
	if b.Size > maxMessage {
		return nil, fmt.Errorf("%w: blob %s is too large for a listing or a log", ErrDamaged, b.Digest)
	}
	var data []byte
	err := c.Download(ctx, []Blob{b}, func(b Blob, r io.Reader) (err error) {
		if data, err = io.ReadAll(r); err == nil && digest.Of(data) != b {
			return ErrDamaged
		}
		return err
	})
	return data, err
}

// deliver passes at most one byte more than the blob's size to sink, so that
// an endless answer ends as a mismatch. It returns the blob if it is damaged.
func deliver(sink Sink, b Blob, r io.Reader) (lost []Blob, err error) {
	if err = sink(b, io.LimitReader(r, b.Size+1)); errors.Is(err, ErrDamaged) {
		return []Blob{b}, nil
	}
	return nil, err
}

// each works on the groups concurrently, and stops at the first error.
func each(ctx context.Context, groups [][]Blob, work func(context.Context, []Blob) error) error {
	if len(groups) == 1 {
		return work(ctx, groups[0])
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(maxRequests)
	for _, group := range groups {
		g.Go(func() error { return work(ctx, group) })
	}
	return g.Wait()
}

// batchOverhead is more than a batch spends on each blob's digest and status.
const batchOverhead = 128

// batches packs blobs into groups of at most limit bytes. A larger blob is a
// group of its own.
func batches(blobs []Blob, limit int64) [][]Blob {
	var groups [][]Blob
	var open []Blob
	var used int64
	for _, b := range blobs {
		if b.Size > limit-batchOverhead {
			groups = append(groups, []Blob{b})
			continue
		}
		if used+b.Size+batchOverhead > limit {
			groups, open, used = append(groups, open), nil, 0
		}
		open, used = append(open, b), used+b.Size+batchOverhead
	}
	if open != nil {
		groups = append(groups, open)
	}
	return groups
}

func totalSize(blobs []Blob) (size int64) {
	for _, b := range blobs {
		size += b.Size
	}
	return size
}
