package e2e

import (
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
