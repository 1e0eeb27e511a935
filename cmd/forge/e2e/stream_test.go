package e2e

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	at "forge/rules/format/archive/archivetest"
)

// serveTLS starts a server that the workspace's forge trusts.
func (w *workspace) serveTLS(handler http.HandlerFunc) string {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	w.t.Cleanup(server.Close)
	w.write("../ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	w.env = append(w.env, "SSL_CERT_FILE="+w.path("../ca.pem"))
	return server.URL
}

// tripwire is a file that calls trip before a read takes the byte at offset. An error from that cuts the answer off.
type tripwire struct {
	*bytes.Reader
	offset int64
	trip   func() error
}

func (t tripwire) Read(p []byte) (int, error) {
	if at := t.Size() - int64(t.Len()); at <= t.offset && t.offset < at+int64(len(p)) {
		if err := t.trip(); err != nil {
			return 0, err
		}
	}
	return t.Reader.Read(p)
}

// streamedPackages returns archives of every format, large enough to be streamed, that hold a and then b.
func streamedPackages(random *rand.ChaCha8) (packages map[string][]byte, a, b []byte) {
	a, b = make([]byte, 300_000), make([]byte, 1_800_000)
	_, _ = random.Read(a) // it cannot fail
	_, _ = random.Read(b)
	members := []at.Member{at.File("a", a), at.File("b", b)}
	tar := at.Tar(members...)
	return map[string][]byte{
		"p.deb":    at.Ar(at.File("debian-binary", "2.0\n"), at.File("control.tar", at.Tar(at.Control("p", "1", "all"))), at.File("data.tar.xz", at.Compress(".xz", tar))),
		"p.tar.gz": at.Compress(".gz", tar),
		"p.whl":    at.Zip(members...),
		"p.conda":  at.Conda("{}", members...),
	}, a, b
}

func unpackOf(address string, content []byte) string {
	return fmt.Sprintf("http_file(name = 'p', urls = [%q], sha256 = %q)\nunpack(name = 'x', src = ':p')", address, hexOf(content))
}

func soonHasFileLike(dir string, content []byte) bool {
	for end := time.Now().Add(20 * time.Second); time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
		if hasFileLike(dir, content) {
			return true
		}
	}
	return false
}

func TestAPackageIsUnpackedWhileItArrives(t *testing.T) {
	t.Parallel()
	packages, a, _ := streamedPackages(rand.NewChaCha8([32]byte{}))
	for name, content := range packages {
		w := newWorkspace(t, nil)
		var early, published atomic.Bool
		address := w.serveTLS(func(rw http.ResponseWriter, r *http.Request) {
			// The middle of the file comes only once its first member has been unpacked.
			http.ServeContent(rw, r, "", time.Time{}, tripwire{bytes.NewReader(content), int64(len(content)) * 2 / 3, func() error {
				early.Store(soonHasFileLike(w.cache(), a))
				published.Store(hasFileLike(w.cache()+"/v1/blobs", a) || hasFileLike(w.root, a))
				return nil
			}})
		})
		w.write("BUILD.star", unpackOf(address+"/"+name, content))
		w.build("//:x")
		if !early.Load() || published.Load() || w.read("forge-out/x/a") != string(a) {
			t.Errorf("%s: unpacked early: %v; published early: %v", name, early.Load(), published.Load())
		}
	}
}

func TestALayerIsUnpackedWhileItArrives(t *testing.T) {
	t.Parallel()
	packages, a, _ := streamedPackages(rand.NewChaCha8([32]byte{}))
	origin, layer := newRegistry(t), packages["p.tar.gz"]
	sum := origin.publishBase(t, layer)
	for _, damaged := range []bool{false, true} {
		w := newWorkspace(t, nil)
		var early atomic.Bool
		host := strings.TrimPrefix(w.serveTLS(func(rw http.ResponseWriter, r *http.Request) {
			if !strings.HasSuffix(r.URL.Path, hexOf(layer)) {
				httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: origin.host}).ServeHTTP(rw, r)
				return
			}
			served := slices.Clone(layer)
			if damaged {
				served[len(served)-100]++
			}
			http.ServeContent(rw, r, "f.bin", time.Time{}, tripwire{bytes.NewReader(served), int64(len(layer)) / 2, func() error {
				early.Store(soonHasFileLike(w.cache(), a))
				return nil
			}})
		}), "https://")
		w.write("BUILD.star", fmt.Sprintf("oci_pull(name = 'base', image = '%s/base@%s')\nrootfs(name = 'x', base = ':base')", host, sum))
		o := w.run("build", "//:x")
		if !early.Load() || (o.code != 0) != damaged || hasFileLike(w.cache(), a) == damaged || damaged && !strings.Contains(o.stderr, hexOf(layer)) {
			t.Errorf("damaged: %v; unpacked early: %v\n%s", damaged, early.Load(), o.stderr)
		}
	}
}

func TestFaultsInAStreamedDownload(t *testing.T) {
	t.Parallel()
	source := rand.NewChaCha8([32]byte{1})
	packages, a, b := streamedPackages(source)
	for _, name := range slices.Sorted(maps.Keys(packages)) {
		content, random := packages[name], rand.New(rand.NewPCG(source.Uint64(), 0))
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for round := range rounds(3, 90) {
				w, offset := newWorkspace(t, nil), random.Int64N(int64(len(content)))
				if round%5 == 4 { // among the last bytes, where the index is
					offset = int64(len(content)) - 1 - random.Int64N(200)
				}
				var healed atomic.Bool
				var process atomic.Pointer[os.Process]
				served, trip := content, func() error { return nil }
				switch round % 3 {
				case 0:
					served = slices.Clone(content)
					served[offset] ^= 1 << random.IntN(8)
				case 1:
					trip = func() error { healed.Store(true); return io.ErrClosedPipe }
				case 2:
					trip = func() error {
						for process.Load() == nil {
							time.Sleep(time.Millisecond)
						}
						return process.Load().Kill()
					}
				}
				address := w.serveTLS(func(rw http.ResponseWriter, r *http.Request) {
					var file io.ReadSeeker = tripwire{bytes.NewReader(served), offset, trip}
					if healed.Load() {
						file = bytes.NewReader(content)
					}
					http.ServeContent(rw, r, "f.bin", time.Time{}, file)
				})
				w.write("BUILD.star", unpackOf(address+"/"+name, content))

				var stderr bytes.Buffer
				cmd := w.command("build", "//:x")
				cmd.Stderr = &stderr
				check(t, cmd.Start())
				process.Store(cmd.Process)
				err := cmd.Wait()
				switch said := stderr.String(); {
				case round%3 == 0 && (!strings.Contains(said, "checksum mismatch") || strings.Count(said, "error:") != 1):
					t.Fatalf("with a flipped bit at %d, forge said:\n%s", offset, said)
				case round%3 == 1 && err != nil:
					t.Fatalf("after a cut at %d, forge said:\n%s", offset, said)
				case round%3 == 0 && hasFileLike(w.cache(), a), err != nil && (hasFileLike(w.cache()+"/v1/blobs", a) || hasFileLike(w.root, a)):
					t.Fatalf("round %d, at %d: something made from unverified bytes is left", round, offset)
				}

				healed.Store(true)
				w.build("//:x")
				left, _ := filepath.Glob(w.cache() + "/v1/tmp/*")
				partial, _ := filepath.Glob(w.cache() + "/v1/folders/*/" + hexOf(content))
				if w.read("forge-out/x/a") != string(a) || w.read("forge-out/x/b") != string(b) || len(left)+len(partial) > 0 {
					t.Fatalf("round %d, at %d: a wrong result, or leftovers: %q %q", round, offset, left, partial)
				}
			}
		})
	}
}

func TestALargeFileIsExportedWithItsMode(t *testing.T) {
	t.Parallel()
	large := at.File("large", strings.Repeat("0123456789abcdef", 600_000))
	large.Mode = 0o750
	w := newWorkspace(t, map[string]string{"p.tar.gz": string(at.Compress(".gz", at.Tar(large, at.File("twin", large.Data)))), "BUILD.star": `
unpack(name = "x", src = "p.tar.gz")
relocate(name = "y", src = ":x", to = "in")`})
	w.build("//:x", "//:y")
	var inodes []os.FileInfo
	for _, name := range []string{"x/large", "y/in/large", "x/twin"} {
		info, err := os.Stat(w.path("forge-out/" + name))
		check(t, err)
		shared := slices.ContainsFunc(inodes, func(other os.FileInfo) bool { return os.SameFile(info, other) })
		if w.read("forge-out/"+name) != string(large.Data) || shared || strings.HasSuffix(name, "large") && info.Mode() != 0o750 {
			t.Errorf("%s has the mode %v, shares a file, or is wrong", name, info.Mode())
		}
		inodes = append(inodes, info)
	}
}
