package reapi

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
)

// An Error is a failure of the server or of the way to it, as opposed to one
// of this machine. HTTP statuses are mapped to gRPC's codes.
type Error struct {
	Code codes.Code
	text string
	// retryAfter is the pause that the server asked for.
	retryAfter time.Duration
	// missing lists the inputs that an execution lacked.
	missing []Blob
}

func (e *Error) Error() string { return e.text }

// Code returns the code of a server's error, and OK for any other.
func Code(err error) codes.Code {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return codes.OK
}

func (e *Error) transient() bool {
	switch e.Code {
	case codes.Unavailable, codes.DeadlineExceeded, codes.ResourceExhausted,
		codes.Aborted, codes.Internal, codes.Unknown, codes.Canceled:
		return true
	}
	return false
}

// A backoff spaces out the attempts at one request.
type backoff struct {
	patience time.Duration
	giveUp   time.Time
	pause    time.Duration
}

// wait pauses after the failure err, and reports whether to try again.
// Patience counts from the first failure, so even a time-out gets a second try.
func (b *backoff) wait(ctx context.Context, err error) bool {
	e, ok := errors.AsType[*Error](err)
	if !ok || !e.transient() {
		return false
	}
	if b.giveUp.IsZero() {
		b.giveUp = time.Now().Add(b.patience)
	}
	b.pause = min(max(2*b.pause, 50*time.Millisecond), 2*time.Second)
	pause := max(b.pause/2+rand.N(b.pause/2), e.retryAfter)
	if time.Until(b.giveUp) < pause {
		return false
	}
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pause):
		return true
	}
}

// stride is what a transfer must move within each time-out. Counting any byte
// as progress would let a trickling server hold a build for ever.
const stride = 256 << 10

// A watchdog cancels a request that stops making progress.
type watchdog struct {
	timer   *time.Timer
	timeout time.Duration
	moved   atomic.Int64
}

func (w *watchdog) progress(n int) {
	if after := w.moved.Add(int64(n)); after/stride != (after-int64(n))/stride {
		w.timer.Reset(w.timeout)
	}
}

// expect allows for one message of n bytes, whose progress cannot be seen.
func (w *watchdog) expect(n int64) {
	w.timer.Reset(w.timeout * time.Duration(1+n/stride))
}

type watchedReader struct {
	io.Reader
	dog *watchdog
}

func (r watchedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.dog.progress(n)
	return n, err
}

// watch runs one attempt at a request under a watchdog.
func watch(ctx context.Context, timeout time.Duration, attempt func(context.Context, *watchdog) error) error {
	watched, cancel := context.WithCancel(ctx)
	defer cancel()
	dog := &watchdog{timer: time.AfterFunc(timeout, cancel), timeout: timeout}
	defer dog.timer.Stop()
	err := attempt(watched, dog)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case watched.Err() != nil:
		return &Error{Code: codes.DeadlineExceeded, text: "too little progress in " + timeout.String()}
	}
	return err
}
