package session

import (
	"fmt"
	"os"
	"slices"

	"forge/engine/build"
	"forge/engine/label"
	"forge/engine/stamp"
	"forge/engine/store"
	"forge/engine/wire"
)

// An index is what lets a build with nothing to do skip loading. It is written for each request that succeeds, and
// holds the keys of its steps (which tell the collector what is in use), the stamp of everything that the build looked
// at or wrote, and what it printed.
const indexHeader = "forge-index 1"

// indexName holds all that shapes a build and is not a file.
func (o *Options) indexName(r Request) string {
	return fmt.Sprintf("index %q %q %q %q %q %q %v %q", o.Root, o.Dir, r.Patterns, r.OutDir, o.Defines, o.Presets, o.Settings, o.Remote.destination())
}

// self identifies the running binary and the boot.
func self() string {
	binary, _ := stamp.Take("/proc/self/exe", true)
	if !binary.Stamp.Exists() {
		return ""
	}
	return fmt.Sprint(binary.Stamp, stamp.Boot())
}

// UpToDate answers a request from its index if nothing that it depends on has changed. It shows that build's
// warnings again.
func (o *Options) UpToDate(request Request) (*Built, bool) {
	r := wire.NewReader(indexHeader, o.Cache.State(o.indexName(request)))
	r.Bytes() // the keys
	if was := r.Text(); was == "" || was != self() || o.Trace != "" {
		return nil, false
	}
	for n := r.Len(); n > 0; n-- {
		if os.Getenv(r.Text()) != r.Text() {
			return nil, false
		}
	}
	if !stamp.DecodeList(r).Unchanged(o.Root) {
		return nil, false
	}
	built := &Built{Targets: make([]Target, r.Len()), Result: &build.Result{}}
	for i := range built.Targets {
		built.Targets[i] = Target{label.Label{Package: r.Text(), Name: r.Text()}, r.Digest()}
	}
	messages := make([]string, r.Len())
	for i := range messages {
		messages[i] = r.Text()
	}
	if r.Finish() != nil {
		return nil, false
	}
	for _, message := range messages {
		o.Reporter.Printf("%s", message)
	}
	return built, true
}

func (s *Session) saveIndex(request Request, built *Built) error {
	seen, env, ok := s.Workspace.Files.Seen()
	if !ok || built.unvouched {
		return nil
	}
	var keys []byte
	messages := slices.Clone(s.messages)
	for _, o := range built.Result.Outcomes {
		if o.State != build.Probed {
			keys = append(keys, o.Key[:]...)
		}
		if message := o.Message(); message != "" {
			messages = append(messages, message)
		}
	}
	w := wire.NewWriter(indexHeader)
	w.Text(string(keys))
	w.Text(self())
	w.Len(len(env))
	for name, value := range env {
		w.Text(name)
		w.Text(value)
	}
	append(seen, built.stamps...).Encode(w)
	w.Len(len(built.Targets))
	for _, t := range built.Targets {
		w.Text(t.Label.Package)
		w.Text(t.Label.Name)
		w.Digest(t.Digest)
	}
	w.Len(len(messages))
	for _, message := range messages {
		w.Text(message)
	}
	return s.services.Store.SaveState(s.indexName(request), w.Finish())
}

// keysInUse returns the keys that a state file names, if it is an index.
func keysInUse(state []byte) []store.Key {
	var keys []store.Key
	for key := range slices.Chunk(wire.NewReader(indexHeader, state).Bytes(), len(store.Key{})) {
		if len(key) == len(store.Key{}) {
			keys = append(keys, store.Key(key))
		}
	}
	return keys
}
