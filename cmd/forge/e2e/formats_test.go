package e2e

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"testing"
)

// TestStoredFormatsStillOpen builds offline from a lock file and a cached download as forge 0.1.0 wrote them. Every
// later release must pass it unchanged.
func TestStoredFormatsStillOpen(t *testing.T) {
	const sum = "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824"
	w := newWorkspace(t, map[string]string{
		"BUILD.star": `http_file(name = "x", urls = ["mirror://gone/hello.txt"])`,
		"forge.lock": "forge-lock 1\n\ndownload mirror://gone/hello.txt\n  sha256 " + sum + "\n",
	})
	blob := w.cache() + "/v1/blobs/2c/" + sum
	check(t, os.MkdirAll(filepath.Dir(blob), 0o700))
	check(t, os.WriteFile(blob, []byte("hello"), 0o444))
	if w.build("--offline", "//:x"); w.read("forge-out/x/hello.txt") != "hello" {
		t.Errorf("got %q", w.read("forge-out/x/hello.txt"))
	}
}

// released returns a path among the files that forge 0.1.0 wrote: the blobs and records of a cache after forge fetch,
// a bundle with a lock file, and the answer of forge build --json. The servers that they came from are gone.
func released(t *testing.T, name string) string {
	return repository(t) + "/cmd/forge/e2e/testdata/0.1.0/" + name
}

func TestWhatTheFirstReleaseStoredStillBuilds(t *testing.T) {
	t.Parallel()
	var want built
	answer, err := os.ReadFile(released(t, "built.json"))
	check(t, errors.Join(err, json.Unmarshal(answer, &want)))
	verify := func(from string, w *workspace, args ...string) {
		if got := w.build(append(args, "//:all")...); len(got.Targets) != 4 || !maps.Equal(got.Targets, want.Targets) {
			t.Errorf("from %s: got %v, want %v", from, got.Targets, want.Targets)
		}
	}

	bundled := newWorkspace(t, nil)
	bundled.ok("bundle", "import", released(t, "inputs.bundle"), "--workspace", ".")
	verify("the bundle", bundled, "--offline")

	cached := bundled.clone()
	// Under its own name, the folder would be a cache, and so no source of //:test.
	check(t, os.CopyFS(cached.cache()+"/v1", os.DirFS(released(t, "cache-v1"))))
	verify("the cache", cached)

	cached.ok("bundle", "export", "--offline", "//:all", "-o", "again.bundle")
	far := newWorkspace(t, nil)
	far.ok("bundle", "import", cached.path("again.bundle"), "--workspace", ".")
	verify("a new bundle of the old cache", far, "--offline")
}
