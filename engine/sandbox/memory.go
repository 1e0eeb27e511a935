package sandbox

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"
)

// A memoryWatch reads how many processes the kernel has killed for lack of
// memory, on the machine or under a container's limit.
type memoryWatch struct {
	mu    sync.Mutex
	kills int
	read  time.Time
}

// recent returns the count as it was at most a second ago, which spares short
// commands the cost of reading it.
func (m *memoryWatch) recent() int { return m.count(time.Second) }

func (m *memoryWatch) now() int { return m.count(0) }

func (m *memoryWatch) count(maxAge time.Duration) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.read) >= maxAge {
		// Without the counter, no failure is put down to memory.
		stats, _ := os.ReadFile("/proc/vmstat")
		_, rest, _ := strings.Cut(string(stats), "\noom_kill ")
		_, _ = fmt.Sscan(rest, &m.kills)
		m.read = time.Now()
	}
	return m.kills
}
