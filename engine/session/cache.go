package session

import (
	"context"

	"github.com/dustin/go-humanize"

	"forge/engine/store"
)

// DefaultCacheLimit holds a dozen live images with all that they were made from.
const DefaultCacheLimit = 40 << 30

// Collect is store.Store.Collect, told what the indexes of builds with nothing to do have used.
func Collect(ctx context.Context, cache *store.Store, policy store.Policy) (store.Collected, error) {
	policy.KeysInUse = keysInUse
	return cache.Collect(ctx, policy)
}

// trim keeps the cache under its limit. The build is done by then, so a failure is only worth a warning.
func (s *Session) trim(ctx context.Context) {
	if s.CacheLimit == 0 || s.DryRun || ctx.Err() != nil {
		return
	}
	done, err := s.services.Store.Trim(ctx, s.CacheLimit, keysInUse)
	if err != nil {
		s.Reporter.Printf("warning: %v", err)
	} else if done.Deleted.Count > 0 {
		s.Reporter.Printf("freed %s of the cache, which was over %s (--cache-max-size)",
			humanize.IBytes(uint64(done.Deleted.Bytes)), humanize.IBytes(uint64(s.CacheLimit)))
	}
}
