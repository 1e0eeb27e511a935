package command

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"forge/engine/digest"
	"forge/engine/store"
	"forge/engine/tree"
	"forge/engine/wire"
)

const savedHeader = "forge-job 1"

// save keeps the job in the cache, which already has its files, and returns its name.
func (j *Job) save(s *store.Store) (string, error) {
	w := wire.NewWriter(savedHeader)
	texts := func(list ...string) {
		w.Len(len(list))
		for _, text := range list {
			w.Text(text)
		}
	}
	writeTree := func(t *tree.Tree) {
		if w.Bool(t != nil); t != nil {
			w.Text(string(t.Encode()))
		}
	}
	texts(j.Argv...)
	texts(j.Outs...)
	w.Text(j.Script)
	w.Text(j.Program)
	w.Text(j.OutDir)
	w.Uint(uint64(j.Timeout))
	w.Uint(uint64(j.Epoch))
	writeTree(j.Root)
	writeTree(j.Host)
	writeTree(j.HostTools)
	w.Len(len(j.Env))
	for _, name := range slices.Sorted(maps.Keys(j.Env)) {
		w.Text(name)
		w.Text(j.Env[name])
	}
	w.Len(len(j.Inputs))
	for _, in := range j.Inputs {
		w.Text(in.Name)
		writeTree(in.Tree)
		w.Text(in.At)
	}
	data := w.Finish()
	id := digest.Of(data).Digest.Short()
	return id, s.SaveState("job "+id, data)
}

// Saved returns the job that a failure's message called id.
func Saved(cache store.Dir, id string) (*Job, error) {
	r := wire.NewReader(savedHeader, cache.State("job "+id))
	texts := func() (list []string) {
		for range r.Len() {
			list = append(list, r.Text())
		}
		return list
	}
	readTree := func() *tree.Tree {
		if !r.Bool() {
			return nil
		}
		t, err := tree.Decode(r.Bytes())
		if err != nil {
			r.Fail()
		}
		return t
	}
	j := &Job{
		Argv: texts(), Outs: texts(), Script: r.Text(), Program: r.Text(), OutDir: r.Text(),
		Timeout: time.Duration(r.Uint()), Epoch: int64(r.Uint()),
		Root: readTree(), Host: readTree(), HostTools: readTree(), Env: map[string]string{},
	}
	for range r.Len() {
		name := r.Text()
		j.Env[name] = r.Text()
	}
	for range r.Len() {
		j.Inputs = append(j.Inputs, tree.Part{Name: r.Text(), Tree: readTree(), At: r.Text()})
	}
	if r.Finish() != nil {
		return nil, fmt.Errorf("the cache %s has no failed command %q; build its target again", cache, id)
	}
	return j, nil
}
