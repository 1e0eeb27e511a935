package fetch

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
)

func TestDownloadsThatStartTogetherShareAHelper(t *testing.T) {
	for _, failure := range []error{nil, errors.New("404")} {
		synctest.Test(t, func(t *testing.T) {
			var q aptQueue
			var runs [][]string
			run := func(args []string) error {
				runs = append(runs, slices.Sorted(slices.Values(args)))
				return failure
			}
			var all sync.WaitGroup
			for _, name := range []string{"a", "b", "c"} {
				all.Go(func() {
					if got := q.share(t.Context(), []string{name}, run); got != (failure == nil) {
						t.Errorf("%s after %v: got %v", name, failure, got)
					}
				})
			}
			all.Wait()
			if q.share(t.Context(), []string{"alone"}, run) || len(runs) != 1 || !slices.Equal(runs[0], []string{"a", "b", "c"}) {
				t.Errorf("ran %q", runs)
			}
		})
	}
}
