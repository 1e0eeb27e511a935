package build

import (
	"context"
	"slices"

	"forge/engine/digest"
	"forge/engine/step"
	"forge/engine/store"
	"forge/engine/tree"
)

// maxAsking is how many steps may wait for the shared cache at once. They hold no job slot.
const maxAsking = 256

// Shared is a cache that other machines use too. It reports its own troubles, none of which fail a build.
type Shared interface {
	// Lookup returns a result whose files the store can get through its Fallback.
	Lookup(context.Context, store.Key) (t *tree.Tree, log string, ok bool)
	// Save uploads a new result, and Offer an old one if it is not there yet. Neither waits.
	Save(key store.Key, t *tree.Tree, log string)
	Offer(store.Key, store.Record)
}

// ImportedKey returns the key under which a bundle's result for a download is filed. Only Download steps look there, so
// a bundle cannot stand in for anything that is built.
func ImportedKey(portable store.Key) store.Key { return scoped(portable, "imported") }

func scoped(key store.Key, scope string) store.Key {
	if scope == "" {
		return key
	}
	return store.Key(digest.Of(append(key[:], scope...)).Digest)
}

// inheritPrivacy keeps all that is made from a private result private too, since it may hold the same bytes.
func (n *node) inheritPrivacy() {
	n.private = n.Step.Private || slices.ContainsFunc(n.Needs, func(need *Outcome) bool { return need.private })
}

func (d *dispatcher) shares(n *node) bool { return d.Shared != nil && !n.private && d.recorded(n) }

// ask settles a step from the shared cache, or else passes it on.
func (d *dispatcher) ask(ctx context.Context, n *node) error {
	if t, log, ok := d.Shared.Lookup(ctx, n.Portable); ok && d.adopt(ctx, n, t, log) {
		return nil
	}
	d.miss(n)
	return nil
}

// imported settles a download from a bundle.
func (d *dispatcher) imported(ctx context.Context, n *node) bool {
	if n.Step.Kind != step.Download {
		return false
	}
	record, ok := d.Services.Store.Record(ImportedKey(n.Portable))
	if !ok {
		return false
	}
	t, err := d.Services.Store.Tree(ctx, record.Tree)
	return err == nil && d.adopt(ctx, n, t, "")
}

// adopt finishes a step with a result from another machine, unless that is known to be wrong or incomplete.
func (d *dispatcher) adopt(ctx context.Context, n *node, t *tree.Tree, log string) bool {
	if pinned, ok := n.Step.Action.(step.Pinned); ok && !pinned.Fits(t) {
		return false
	}
	if !d.repair.usable(ctx, d.Services.Store.Remember(t)) {
		return false
	}
	if n.Tree, n.Log = t.Blob(), log; d.DryRun {
		n.KeyText = d.keyText(n)
	} else if d.save(ctx, n, t) != nil {
		return false // running the step will meet the same error, and report it
	}
	n.State = Cached
	d.showLog(n)
	d.Reporter.Skip()
	d.finish(n)
	return true
}
