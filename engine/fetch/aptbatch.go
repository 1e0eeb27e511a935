package fetch

import (
	"context"
	"sync"
	"time"
)

// gatherTime is how long a download waits for others to join it. The downloads of a build start in bursts.
const gatherTime = 15 * time.Millisecond

// aptQueue has downloads that start together share one apt-helper. Each helper looks the mirror up and connects anew,
// and after some thirty of those in a row a resolver may drop queries, at five seconds each.
type aptQueue struct {
	mu   sync.Mutex
	open *aptBatch // still taking files
}

type aptBatch struct {
	args []string
	done chan struct{}
	ok   bool
}

// share adds one file's arguments to a batch, and reports whether the batch fetched all of its files. If not, or if no
// other file came, the caller is to fetch its own, which also gives it an error of its own.
func (q *aptQueue) share(ctx context.Context, args []string, run func(args []string) error) bool {
	q.mu.Lock()
	b, leads := q.open, q.open == nil
	if leads {
		b = &aptBatch{done: make(chan struct{})}
		q.open = b
	}
	b.args = append(b.args, args...)
	q.mu.Unlock()
	if leads {
		time.Sleep(gatherTime)
		q.mu.Lock()
		q.open = nil
		q.mu.Unlock()
		b.ok = len(b.args) > len(args) && run(b.args) == nil
		close(b.done)
	}
	select {
	case <-b.done:
		return b.ok
	case <-ctx.Done():
		return false
	}
}
