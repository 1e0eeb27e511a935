package fetch

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	content = bytes.Repeat([]byte("0123456789abcdef"), 4096)
	sum     = fmt.Sprintf("%x", sha256.Sum256(content))
)

// newClient returns a client that sees nothing of this machine's setup.
func newClient(t *testing.T) *Client {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("NETRC", "")
	t.Setenv("FORGE_MIRROR_DEBIAN", "file:///nonexistent")
	t.Setenv("FORGE_MIRROR_DEBIAN_SNAPSHOT", "file:///nonexistent")
	c := New(Options{})
	c.backoff = time.Millisecond
	return c
}

// A server answers its nth request with its nth handler, then repeats the last.
type server struct {
	*httptest.Server
	mu       sync.Mutex
	requests []*http.Request
}

func serve(t *testing.T, handlers ...http.HandlerFunc) *server {
	s := new(server)
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		handler := handlers[min(len(s.requests), len(handlers)-1)]
		s.requests = append(s.requests, r)
		s.mu.Unlock()
		handler(w, r)
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *server) seen() []*http.Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

func good(w http.ResponseWriter, r *http.Request) {
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}

func noRanges(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content) }

func wrong(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<html>sign in</html>")) }

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

func drop(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Length", fmt.Sprint(len(content)))
	_, _ = w.Write(content[:1000])
	w.(http.Flusher).Flush()
}

func stall(w http.ResponseWriter, r *http.Request) {
	drop(w, r)
	<-r.Context().Done()
}

func redirectTo(url string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, url, http.StatusFound) }
}

func download(t *testing.T, c *Client, req Request) error {
	t.Helper()
	return downloadTo(t, c, req, filepath.Join(t.TempDir(), "file"))
}

func downloadTo(t *testing.T, c *Client, req Request, path string) error {
	t.Helper()
	result, err := c.Download(t.Context(), req, path)
	if err != nil {
		return err
	}
	got, _ := os.ReadFile(path)
	if !bytes.Equal(got, content) || result.Hex() != sum || result.Size != int64(len(content)) {
		t.Fatalf("downloaded %d bytes that are not the file; result %+v", len(got), result)
	}
	return nil
}

func pinned(urls ...string) Request { return Request{URLs: urls, SHA256: sum} }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("error %v does not contain %q", err, part)
		}
	}
}

func TestSurvivesEveryFault(t *testing.T) {
	faults := []http.HandlerFunc{status(429), stall, drop, wrong, status(503), good}
	t.Setenv("FORGE_STALL_TIMEOUT", "300ms")
	t.Run("one server", func(t *testing.T) {
		must(t, download(t, newClient(t), pinned(serve(t, faults...).URL+"/f")))
	})
	t.Run("one mirror each", func(t *testing.T) {
		var urls []string
		for _, fault := range faults {
			urls = append(urls, serve(t, fault).URL+"/f")
		}
		must(t, download(t, newClient(t), pinned(urls...)))
	})
}

func TestResumes(t *testing.T) {
	s := serve(t, drop, good)
	must(t, download(t, newClient(t), pinned(s.URL+"/f")))
	if got := s.seen()[1].Header.Get("Range"); got != "bytes=1000-" {
		t.Errorf("second request asked for range %q", got)
	}
	must(t, download(t, newClient(t), pinned(serve(t, drop, noRanges).URL+"/f")))
}

func TestContinuesWhatAnEarlierRunLeft(t *testing.T) {
	for name, test := range map[string]struct {
		left     []byte
		requests int
	}{
		"a prefix":   {content[:5000], 1},
		"everything": {content, 0},
		"garbage":    {[]byte("garbage"), 2},
		"too much":   {append(slices.Clone(content), 'x'), 2},
	} {
		path := filepath.Join(t.TempDir(), "file")
		must(t, os.WriteFile(path, test.left, 0o644))
		s := serve(t, good)
		must(t, downloadTo(t, newClient(t), pinned(s.URL+"/f"), path))
		if got := len(s.seen()); got != test.requests {
			t.Errorf("after %s: %d requests, want %d", name, got, test.requests)
		}
	}
}

func TestUnpinnedNeverJoinsPieces(t *testing.T) {
	s := serve(t, drop, good)
	got, err := newClient(t).Bytes(t.Context(), s.URL+"/f", 1<<20)
	if err != nil || !bytes.Equal(got, content) || s.seen()[1].Header.Get("Range") != "" {
		t.Errorf("got %d bytes, error %v, second request %v", len(got), err, s.seen()[1].Header)
	}
	_, err = newClient(t).Bytes(t.Context(), s.URL+"/f", 100)
	wantError(t, err, "longer than 100 bytes")
}

func TestRetriesAreBounded(t *testing.T) {
	for name, test := range map[string]struct {
		handler  http.HandlerFunc
		requests int
		message  string
	}{
		"busy":      {status(429), maxRounds, "429 Too Many Requests"},
		"dropping":  {drop, maxRounds, "closed after 1000 bytes"},
		"missing":   {status(404), 1, "404 Not Found"},
		"forbidden": {status(403), 1, "403 Forbidden"},
		"wrong":     {wrong, 2, fmt.Sprintf("expected sha256 %s, got %x", sum, sha256.Sum256([]byte("<html>sign in</html>")))},
		"looping":   {redirectTo("/f"), maxRedirects, "redirects"},
	} {
		s := serve(t, test.handler)
		path := filepath.Join(t.TempDir(), "file")
		err := downloadTo(t, newClient(t), pinned(s.URL+"/f"), path)
		wantError(t, err, s.URL+"/f", test.message)
		if got := len(s.seen()); got != test.requests {
			t.Errorf("%s: %d requests, want %d", name, got, test.requests)
		}
		if errors.Is(err, ErrNotFound) != (name == "missing") {
			t.Errorf("%s: wrong answer to ErrNotFound", name)
		}
		if _, err := os.Stat(path); (err == nil) != (name == "dropping") {
			t.Errorf("%s: stat of what is left: %v", name, err)
		}
	}
}

func TestLongFilesAreRefusedAndNotKept(t *testing.T) {
	endless := func(w http.ResponseWriter, r *http.Request) {
		for r.Context().Err() == nil {
			_, _ = w.Write(content)
		}
	}
	announced := func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "99999999999") }
	for _, handler := range []http.HandlerFunc{endless, announced} {
		c, s, path := newClient(t), serve(t, handler), filepath.Join(t.TempDir(), "f")
		c.opts.MaxSize = 4 << 20
		wantError(t, downloadTo(t, c, pinned(s.URL+"/f"), path), "--max-unpacked-size")
		if _, err := os.Stat(path); err == nil || len(s.seen()) != 1 {
			t.Errorf("after %d requests, looking for the file gives %v", len(s.seen()), err)
		}
	}
}

func TestCancelEndsAStall(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	req := pinned(serve(t, stall).URL + "/f")
	req.Progress = func(int64, int64) { cancel() }
	if _, err := newClient(t).Download(ctx, req, filepath.Join(t.TempDir(), "f")); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestEscapesOnce(t *testing.T) {
	s := serve(t, good)
	for path, want := range map[string]string{
		"/lib_1+cuda13.0~a.deb":   "/lib_1%2Bcuda13.0~a.deb",
		"/lib_1%2bcuda%3a1+x.deb": "/lib_1%2bcuda%3a1%2Bx.deb",
		"/a b/100%/x%2Fy?s=a+b":   "/a%20b/100%25/x%2Fy?s=a+b",
	} {
		must(t, download(t, newClient(t), pinned(s.URL+path)))
		if seen := s.seen(); seen[len(seen)-1].RequestURI != want {
			t.Errorf("%s was requested as %s, want %s", path, seen[len(seen)-1].RequestURI, want)
		}
	}
}

func TestKeepsContentEncoding(t *testing.T) {
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		noRanges(w, r)
	})
	must(t, download(t, newClient(t), pinned(s.URL+"/f.tar.gz")))
}

func TestOfflineReadsOnlyFiles(t *testing.T) {
	c, s := newClient(t), serve(t, good)
	c.opts.Offline = true
	if err := download(t, c, pinned(s.URL+"/f")); !errors.Is(err, ErrOffline) {
		t.Errorf("got %v", err)
	}
	file := filepath.Join(t.TempDir(), "a b+c#1")
	must(t, os.WriteFile(file, content, 0o644))
	must(t, download(t, c, pinned(s.URL+"/f", "file://"+file)))
	if len(s.seen()) > 0 {
		t.Error("the server was contacted")
	}
	if err := download(t, c, pinned("file://"+file+"x")); !errors.Is(err, ErrNotFound) {
		t.Errorf("got %v", err)
	}
}

func TestBadAddresses(t *testing.T) {
	for address, want := range map[string]string{
		"example.test/f":          "want an http://",
		"ftp://example.test/f":    "want an http://",
		"file://relative/f":       "absolute path",
		"https:///f":              "no host",
		"http://u:se/cret@host/f": `"http://host/f": not a valid URL`,
	} {
		wantError(t, CheckURL(address), want)
	}
}
