package reapi

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

// An upload is one call's effort to get some blobs to the server. Other calls
// that want those blobs wait for it, so that many steps with one large input
// send it once.
type upload struct {
	done chan struct{}
}

// Upload makes sure that the server holds the blobs, and sends those that it lacks.
func (c *Client) Upload(ctx context.Context, blobs []Blob, source Source) error {
	for blobs = distinct(blobs); len(blobs) > 0; {
		own := &upload{done: make(chan struct{})}
		mine, theirs, others := c.claim(blobs, own)
		err := c.send(ctx, mine, source)
		if err != nil {
			c.forget(mine)
		}
		close(own.done)
		if err != nil {
			return err
		}
		for other := range others {
			select {
			case <-other.done:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		// A failed upload forgets its blobs, and the next round claims them.
		blobs = theirs
	}
	return nil
}

// claim sorts the blobs into those that own must now send and those that
// others are sending. The rest are on the server already.
func (c *Client) claim(blobs []Blob, own *upload) (mine, theirs []Blob, others map[*upload]bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	others = map[*upload]bool{}
	for _, b := range blobs {
		other := c.uploads[b]
		if other == nil {
			c.uploads[b] = own
			mine = append(mine, b)
			continue
		}
		select {
		case <-other.done:
		default:
			theirs, others[other] = append(theirs, b), true
		}
	}
	return mine, theirs, others
}

// forget drops the belief that the server holds the blobs.
func (c *Client) forget(blobs []Blob) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, b := range blobs {
		delete(c.uploads, b)
	}
}

func (c *Client) send(ctx context.Context, blobs []Blob, source Source) error {
	if len(blobs) == 0 {
		return nil
	}
	caps, err := c.capabilities(ctx)
	if err != nil {
		return err
	}
	if blobs, err = c.wanted(ctx, blobs, caps); err != nil {
		return err
	}
	for _, b := range blobs {
		if caps.maxBlob > 0 && b.Size > caps.maxBlob {
			return fmt.Errorf("a file of %d bytes is over the server's limit of %d", b.Size, caps.maxBlob)
		}
	}
	if err := source.Prepare(ctx, blobs); err != nil {
		return err
	}
	return each(ctx, batches(blobs, caps.batchBytes), func(ctx context.Context, group []Blob) error {
		return c.do(ctx, totalSize(group), func(ctx context.Context, dog *watchdog) error {
			return c.transport.write(ctx, dog, group, source)
		})
	})
}

// wanted returns the blobs that the server lacks, and those that it was seen to
// hold damaged: a plain file server would otherwise keep them for ever.
func (c *Client) wanted(ctx context.Context, blobs []Blob, caps limits) ([]Blob, error) {
	var wanted, unknown []Blob
	c.mu.Lock()
	for _, b := range blobs {
		if c.damaged[b] {
			wanted = append(wanted, b)
		} else {
			unknown = append(unknown, b)
		}
	}
	c.mu.Unlock()
	var mu sync.Mutex
	err := each(ctx, slices.Collect(slices.Chunk(unknown, caps.findCount)), func(ctx context.Context, group []Blob) error {
		return c.do(ctx, 0, func(ctx context.Context, _ *watchdog) error {
			missing, err := c.transport.missing(ctx, group)
			mu.Lock()
			defer mu.Unlock()
			wanted = append(wanted, missing...)
			return err
		})
	})
	return wanted, err
}
