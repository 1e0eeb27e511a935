package archive

import (
	"archive/tar"
	"cmp"
	"fmt"

	"forge/engine/step"
)

// maxPath is Linux's PATH_MAX.
const maxPath = 4096

// A budget is what is left of the limits.
type budget struct {
	limits        step.Limits
	size, entries int64
}

func newBudget(l step.Limits) *budget {
	l = cmp.Or(l, step.DefaultLimits())
	return &budget{limits: l, size: l.UnpackedBytes, entries: int64(l.Entries)}
}

// charge counts a member before its content is read.
func (b *budget) charge(h *tar.Header) error {
	if len(h.Name) > maxPath || len(h.Linkname) > maxPath {
		return fmt.Errorf("member %.60q...: a path is longer than %d bytes", h.Name, maxPath)
	}
	// Names and xattrs stay in memory, so bulky ones count as several entries.
	text := len(h.Name) + len(h.Linkname)
	for name, value := range h.PAXRecords {
		text += len(name) + len(value)
	}
	if b.entries -= int64(1 + text/512); b.entries < 0 {
		return b.tooManyEntries()
	}
	return b.spend(h.Size)
}

func (b *budget) tooManyEntries() error {
	return fmt.Errorf("more than %d entries; --max-entries raises the limit", b.limits.Entries)
}

func (b *budget) spend(size int64) error {
	if size < 0 || size > b.size {
		return fmt.Errorf("unpacks to more than %d bytes; --max-unpacked-size raises the limit", b.limits.UnpackedBytes)
	}
	b.size -= size
	return nil
}

// Write discards p at the budget's expense.
func (b *budget) Write(p []byte) (int, error) { return len(p), b.spend(int64(len(p))) }
