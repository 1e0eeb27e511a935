package e2e

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/mod/sumdb/dirhash"

	"forge/engine/remote/remotetest"
	at "forge/rules/format/archive/archivetest"
)

func TestAnOldChecksumDoesNotAnswerForANewRelease(t *testing.T) {
	t.Parallel()
	for _, pattern := range []string{"/tool-%s.tgz", "/download/v%s/tool-linux", "/get?version=%s"} {
		var requests atomic.Int32
		handler := func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			fmt.Fprint(w, strings.Contains(r.URL.String(), "1.0"))
		}
		origin, mirror := serveFunc(t, handler).URL, serveFunc(t, handler).URL+"/pub/mirror"
		remote := "--remote-cache=" + remotetest.NewFake().Serve(t, "http")
		declare := func(w *workspace, server, version string) {
			w.write("BUILD.star", fmt.Sprintf("http_file(name = 'f', out = 'tool', urls = [%q], sha256 = %q)",
				server+fmt.Sprintf(pattern, version), hexOf([]byte("true"))))
		}
		first, second := newWorkspace(t, nil), newWorkspace(t, nil)
		for _, w := range []*workspace{first, second} { // the second has the file from the shared cache
			declare(w, origin, "1.0")
			w.build(remote, "//:f")
			declare(w, mirror, "1.0")
			w.wantRan(nil, remote, "//:f")
		}
		if requests.Load() != 1 {
			t.Errorf("%s: %d requests for one file", pattern, requests.Load())
		}
		for _, w := range []*workspace{first, second} {
			declare(w, origin, "2.0")
			w.fails(1, []string{"checksum mismatch", "1.0"}, "build", remote, "//:f")
			w.fails(1, []string{"--offline", "1.0"}, "build", "--offline", "//:f")
		}
	}
}

// publishModule writes a module to the proxy in the workspace's folder, and returns its lines of go.sum.
func (w *workspace) publishModule(folder, path, source string) string {
	archive := at.Zip(at.File(path+"@v1.0.0/a.go", source), at.File(path+"@v1.0.0/go.mod", "module "+path+"\n"))
	stem := folder + "/" + path + "/@v/v1.0.0"
	w.write(stem+".zip", string(archive))
	w.write(stem+".mod", "module "+path+"\n")
	zipSum, err := dirhash.HashZip(w.path(stem+".zip"), dirhash.Hash1)
	check(w.t, err)
	modSum, err := dirhash.Hash1([]string{"go.mod"}, func(string) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader(w.read(stem + ".mod"))), nil
	})
	check(w.t, err)
	return fmt.Sprintf("%s v1.0.0 %s\n%s v1.0.0/go.mod %s\n", path, zipSum, path, modSum)
}

// records returns the keys of a server's records.
func records(fake *remotetest.Fake) (keys []string) {
	fake.Edit(func(entries map[string][]byte) {
		for key := range entries {
			if strings.HasPrefix(key, "ac/") {
				keys = append(keys, key)
			}
		}
	})
	return keys
}

// TestImagesAndModulesFromACacheAreHeldToTheirPins files the download of another pin under the key of the wanted one.
func TestImagesAndModulesFromACacheAreHeldToTheirPins(t *testing.T) {
	t.Parallel()
	registry := newRegistry(t)
	for kind, declare := range map[string]func(w *workspace, content string){
		"image": func(w *workspace, content string) {
			sum := registry.publishBase(t, at.Tar(at.File("f", content)))
			w.write("BUILD.star", fmt.Sprintf("oci_pull(name = 'x', image = '%s/base@%s')", registry.host, sum))
		},
		"module": func(w *workspace, content string) {
			zipLine, _, _ := strings.Cut(w.publishModule("proxy", "corp.test/m", "package m // "+content), "\n")
			w.write("go.sum", zipLine)
			w.write("go.mod", "module main\nrequire corp.test/m v1.0.0\n")
			w.write("BUILD.star", fmt.Sprintf("go_modules(name = 'x', mod = 'go.mod', sum = 'go.sum', proxy = 'file://%s')", w.path("proxy")))
		},
	} {
		serve := func(content string) (*workspace, *remotetest.Fake, string) {
			w, fake := newWorkspace(t, nil), remotetest.NewFake()
			declare(w, content)
			remote := "--remote-cache=" + fake.Serve(t, "http")
			w.ok("fetch", remote, "//:x")
			return w, fake, remote
		}
		_, evilCache, _ := serve("evil")
		good, goodCache, remote := serve("good")
		downloads := func() bool {
			log := good.clone().ok("fetch", remote, "//:x").stderr
			return strings.Contains(log, "//:x pull") || strings.Contains(log, "//:x download")
		}
		if downloads() {
			t.Errorf("%s: a sound cache was not used", kind)
		}
		evilRecords, goodRecords := records(evilCache), records(goodCache)
		for _, from := range evilRecords {
			evilCache.Edit(func(evil map[string][]byte) {
				goodCache.Edit(func(entries map[string][]byte) {
					maps.Copy(entries, evil)
					for _, key := range goodRecords {
						entries[key] = evil[from]
					}
				})
			})
			if !downloads() {
				t.Errorf("%s: the download of another pin was taken", kind)
			}
		}
	}
}

func TestPrivateModulesStayHere(t *testing.T) {
	t.Parallel()
	w, fake := newWorkspace(t, map[string]string{"go.mod": "module main\nrequire corp.test/m v1.0.0\n"}), remotetest.NewFake()
	w.write("go.sum", w.publishModule("proxy", "corp.test/m", "package m"))
	w.write("BUILD.star", fmt.Sprintf(`go_modules(name = "m", mod = "go.mod", sum = "go.sum", proxy = "file://%s", tags = ["no-remote-cache"])`, w.path("proxy")))
	w.build("--remote-cache="+fake.Serve(t, "http"), "//:m")
	if requests := fake.Requests(); len(requests) > 0 {
		t.Errorf("the server got %v", requests)
	}
}
