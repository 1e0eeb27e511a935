package store

import (
	"context"
	"os"
	"path"
	"runtime"
	"slices"
	"sync"

	"forge/engine/digest"
	"forge/engine/tree"
	"forge/engine/wire"
)

// Verified says what Verify found.
type Verified struct {
	Checked Usage `json:"checked"`
	// Removed holds the paths, below the cache's folder, of what was damaged or referred to something missing.
	Removed []string `json:"removed"`
}

// Verify reads the whole cache and deletes what is damaged, and then the records whose results are incomplete.
// Unpacked trees that no build is using are deleted unread, since writing them again costs no more than checking.
func (s *Store) Verify(ctx context.Context, dryRun bool) (Verified, error) {
	found := Verified{Removed: []string{}}
	items, err := s.Dir.scan()
	if err != nil {
		return found, err
	}
	var mu sync.Mutex
	damaged := map[string]bool{}
	for _, kind := range []Kind{Blobs, Packs, Records, States} {
		ofKind := slices.DeleteFunc(slices.Clone(items), func(it *item) bool { return it.kind != kind })
		err := each(ctx, runtime.GOMAXPROCS(0), ofKind, func(it *item) error {
			sound := s.isIntact(it, func(b digest.Blob) bool {
				mu.Lock()
				defer mu.Unlock()
				if !damaged[s.blobPath(b.Digest)] && s.hasFile(b) {
					return true
				}
				p, _ := s.packs.locate(b)
				return p != nil && !damaged[p.path]
			})
			mu.Lock()
			defer mu.Unlock()
			if found.Checked.add(it); sound {
				return nil
			}
			damaged[it.path], found.Removed = true, append(found.Removed, it.path[len(s.Dir)+1:])
			if dryRun {
				return nil
			}
			return s.discard(it)
		})
		if err != nil {
			return found, err
		}
	}
	if slices.Sort(found.Removed); dryRun {
		return found, nil
	}
	return found, s.dropUnpacked(ctx, items)
}

// isIntact reads an item without marking it as used. One that has just been collected is not damaged.
func (s *Store) isIntact(it *item, has func(digest.Blob) bool) bool {
	if it.kind == Packs {
		return packIntact(it.path)
	}
	if it.kind == Blobs {
		f, err := os.Open(it.path)
		if err != nil {
			return os.IsNotExist(err)
		}
		defer f.Close()
		b, err := digest.Read(f)
		return err == nil && b.Digest.Hex() == path.Base(it.path)
	}
	data, err := os.ReadFile(it.path)
	if err != nil || it.kind == States {
		return os.IsNotExist(err) || wire.Intact(data)
	}
	filed, ok := decodeRecord(data)
	if !ok || filed.key.String() != path.Base(it.path) {
		return false
	}
	manifest, _ := os.ReadFile(s.blobPath(filed.Tree.Digest))
	for _, small := range filed.manifests {
		if digest.Of(small) == filed.Tree {
			manifest = small
		}
	}
	t, err := tree.Decode(manifest)
	return err == nil && !slices.ContainsFunc(t.Files(), func(e tree.Entry) bool { return !has(e.Content) })
}

func (s *Store) dropUnpacked(ctx context.Context, items []*item) error {
	release, err := s.Lock(ctx, gate, nil)
	if err != nil {
		return err
	}
	defer release()
	if building := !s.sweep().IsZero(); building {
		return nil
	}
	for _, it := range items {
		if it.kind != Folders {
			continue
		}
		if _, err := os.Lstat(it.path + "/stamps"); err == nil {
			if err := s.discard(it); err != nil {
				return err
			}
		}
	}
	return nil
}
