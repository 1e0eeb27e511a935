package jobs

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// tick is how often slots move between the pool and running commands. A pipe
// does not tell that a reader is waiting, so demand is found by making an offer
// and looking later. A command that ends sooner costs one read.
const tick = 10 * time.Millisecond

// A Lease lends idle slots to one running command, through a pipe of its own.
// With a pipe for each command it is known who holds what, so that the slots
// of a killed process come back when its command ends.
type Lease struct {
	lender *lender
	fifo   *Fifo
	memory int64 // bytes reserved for each of the command's jobs

	lent  int // slots in the pipe or in the command's hands
	offer int // how many to offer at the next tick
}

// A lender serves the leases of a pool.
type lender struct {
	pool   *Pool
	limit  func() int64
	budget func() *semaphore.Weighted // the bytes of limit that no job has reserved

	mu      sync.Mutex
	leases  []*Lease
	ticking bool
	turn    int
}

func (d *lender) init(p *Pool) {
	d.pool = p
	d.limit = sync.OnceValue(func() int64 { return thisMachine().memory() })
	d.budget = sync.OnceValue(func() *semaphore.Weighted { return semaphore.NewWeighted(d.limit()) })
}

// Lend serves a command through fifo, which must be empty, until the lease is
// ended. The caller holds a slot, which is the command's first job.
//
// memory is the bytes that each job needs, or zero. The jobs of all commands
// that state it fit the container's memory together, so Lend may have to wait.
// A job that needs more than there is runs alone.
func (p *Pool) Lend(ctx context.Context, fifo *Fifo, memory int64) (*Lease, error) {
	d := &p.lender
	if memory > 0 {
		memory = min(memory, d.limit())
		if err := d.budget().Acquire(ctx, memory); err != nil {
			return nil, err
		}
	}
	l := &Lease{lender: d, fifo: fifo, memory: memory, offer: 1}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.leases = append(d.leases, l)
	if !d.ticking {
		d.ticking = true
		time.AfterFunc(tick, d.rebalance)
	}
	return l, nil
}

// End takes back every slot, returned or not, and leaves the pipe empty. Call
// it once, when the command and all that it started are gone.
func (l *Lease) End() {
	d := l.lender
	d.mu.Lock()
	defer d.mu.Unlock()
	d.leases = slices.DeleteFunc(d.leases, func(other *Lease) bool { return other == l })
	l.fifo.drain()
	l.release(l.lent)
	l.releaseMemory()
}

// rebalance takes back what commands have left idle and offers more to those
// that used all they had.
func (d *lender) rebalance() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ticking = len(d.leases) > 0; !d.ticking {
		return
	}
	for _, l := range d.leases {
		l.recall()
	}
	d.turn++
	for i := range d.leases {
		d.leases[(d.turn+i)%len(d.leases)].makeOffer()
	}
	time.AfterFunc(tick, d.rebalance)
}

// recall takes back the idle slots of all commands and reports whether there were any.
func (d *lender) recall() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	found := false
	for _, l := range d.leases {
		found = l.recall() || found
	}
	return found
}

func (l *Lease) recall() bool {
	if l.lent == 0 {
		return false
	}
	idle := min(l.fifo.drain(), l.lent) // a faulty client may return more than it took
	if idle == 0 {
		return false
	}
	l.release(idle)
	l.offer = 0 // sit out a tick, so that an outer make gets its chance at the slots
	return true
}

func (l *Lease) makeOffer() {
	d := l.lender
	for range l.offer {
		if l.memory > 0 && !d.budget().TryAcquire(l.memory) {
			return
		}
		if !d.pool.takeFree() {
			l.releaseMemory()
			return
		}
		l.lent++
		if l.fifo.put([]byte{'+'}) == 0 {
			l.release(1)
			return
		}
	}
	l.offer = max(1, 2*l.offer)
}

func (l *Lease) release(slots int) {
	l.lent -= slots
	for range slots {
		l.releaseMemory()
		l.lender.pool.Release()
	}
}

func (l *Lease) releaseMemory() {
	if l.memory > 0 {
		l.lender.budget().Release(l.memory)
	}
}
