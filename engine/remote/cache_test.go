package remote

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	pb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"forge/engine/digest"
	"forge/engine/remote/reapi"
	"forge/engine/remote/remotetest"
	"forge/engine/store"
	"forge/engine/tree"
)

// A machine is an empty store with a shared cache behind it.
type machine struct {
	*Cache
	t        *testing.T
	warnings []string
}

func newMachine(t *testing.T, url string, readOnly bool) *machine {
	return machineAt(t, t.TempDir(), reapi.Options{URL: url, Timeout: time.Minute}, readOnly)
}

func machineAt(t *testing.T, dir string, o reapi.Options, readOnly bool) *machine {
	s, err := store.Open(t.Context(), store.Dir(dir))
	if err != nil {
		t.Fatal(err)
	}
	client, err := reapi.New(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		client.Close()
		s.Close()
	})
	m := &machine{t: t}
	m.Cache = NewCache(t.Context(), client, s, readOnly, func(text string) { m.warnings = append(m.warnings, text) })
	s.Fallback = m.Fetch
	return m
}

// build makes a tree with all that the protocol's own listings would lose.
func (m *machine) build(files int) *tree.Tree {
	entries := []tree.Entry{{Path: "dev/null", Kind: tree.CharDevice, Mode: 0o666, Major: 1, Minor: 3}, tree.NewSymlink("link\xff", "/abs")}
	for i := range files {
		content, err := m.store.PutBytes(fmt.Appendf(nil, "file %d", i))
		if err != nil {
			m.t.Fatal(err)
		}
		entries = append(entries, tree.Entry{
			Path: fmt.Sprint("bin/", i), Mode: 0o4755, UID: 7, GID: 42, Content: content,
			Xattrs: []tree.Xattr{{Name: "security.capability", Value: "\x01\x00\x00\x02"}},
		})
	}
	made, err := tree.Of(entries...)
	if err != nil {
		m.t.Fatal(err)
	}
	return made
}

func (m *machine) wantWarning(part string) {
	m.t.Helper()
	if m.Flush() || len(m.warnings) != 1 || !strings.Contains(m.warnings[0], part) {
		m.t.Errorf("warnings %q, want one with %q", m.warnings, part)
	}
}

func bothProtocols(t *testing.T, test func(t *testing.T, fake *remotetest.Fake, url string)) {
	for _, scheme := range []string{"http", "grpc"} {
		t.Run(scheme, func(t *testing.T) {
			fake := remotetest.NewFake()
			test(t, fake, fake.Serve(t, scheme))
		})
	}
}

func TestAResultReachesAnotherMachineWhole(t *testing.T) {
	bothProtocols(t, func(t *testing.T, _ *remotetest.Fake, url string) {
		for _, files := range []int{2, 150} { // a manifest that is inlined, and one that is not
			first, second, key := newMachine(t, url, false), newMachine(t, url, false), store.Key{byte(files)}
			want := first.build(files)
			first.Save(key, want, "a warning\n")
			if !first.Flush() {
				t.Fatal(first.warnings)
			}
			got, log, ok := second.Lookup(t.Context(), key)
			if !ok || got.Blob() != want.Blob() || log != "a warning\n" {
				t.Fatalf("hit %v with log %q", ok, log)
			}
			if second.store.Has(got.Contents()[0]) {
				t.Error("a file came before anything read it")
			}
			if err := second.store.Export(t.Context(), got, t.TempDir(), time.Unix(0, 0)); err != nil {
				t.Error(err)
			}
			if _, _, ok := second.Lookup(t.Context(), store.Key{9}); ok || !second.Flush() {
				t.Errorf("an unknown key hit, or warned: %q", second.warnings)
			}
		}
	})
}

func TestASmallResultTakesOneRequest(t *testing.T) {
	fake := remotetest.NewFake()
	m := newMachine(t, fake.Serve(t, "http"), false)
	m.Save(store.Key{}, m.build(3), "")
	m.Flush()
	fake.Requests()
	m.Lookup(t.Context(), store.Key{})
	if got := fmt.Sprint(fake.Requests()); got != "map[GET ac:1]" {
		t.Errorf("requests: %s", got)
	}
}

func TestReadOnlySendsNothing(t *testing.T) {
	bothProtocols(t, func(t *testing.T, fake *remotetest.Fake, url string) {
		m := newMachine(t, url, true)
		made := m.build(1)
		m.Save(store.Key{1}, made, "")
		m.Offer(store.Key{2}, store.Record{Tree: m.store.Remember(made)})
		if !m.Flush() || len(fake.Requests()) > 0 {
			t.Errorf("a read-only cache made requests, or warned: %q", m.warnings)
		}
	})
}

func TestEarlierResultsAreOfferedOnce(t *testing.T) {
	fake, dir := remotetest.NewFake(), t.TempDir()
	o := reapi.Options{URL: fake.Serve(t, "http"), Timeout: time.Minute}
	for _, wantPuts := range []int{1, 0} {
		m := machineAt(t, dir, o, false)
		m.Offer(store.Key{1}, store.Record{Tree: m.store.Remember(m.build(1))})
		m.Flush()
		if n := fake.Requests(); n["PUT ac"] != wantPuts || n["GET ac"] != wantPuts {
			t.Errorf("requests %v, want %d records", n, wantPuts)
		}
	}
}

func TestASilentServerCostsOneWarningAndOneWait(t *testing.T) {
	bothProtocols(t, func(t *testing.T, fake *remotetest.Fake, url string) {
		fake.Fault = func(ctx context.Context, _ string, _ http.Header) error {
			<-ctx.Done()
			return ctx.Err()
		}
		m := machineAt(t, t.TempDir(), reapi.Options{URL: url, Timeout: 100 * time.Millisecond}, false)
		var lookups sync.WaitGroup
		for range 2000 {
			lookups.Go(func() { m.Lookup(t.Context(), store.Key{}) })
		}
		lookups.Wait()
		m.Save(store.Key{}, m.build(1), "")
		m.wantWarning("building without it")
		if n := fake.Requests(); n["GET ac"]+n["GetCapabilities"] > 1000 || n["HEAD cas"] > 0 {
			t.Errorf("it went on asking: %v", n)
		}
	})
}

func TestRefusedUploadsLeaveReadingOn(t *testing.T) {
	bothProtocols(t, func(t *testing.T, fake *remotetest.Fake, url string) {
		fake.Fault = func(_ context.Context, request string, header http.Header) error {
			if header.Get("Role") == "" && (request == "PUT ac" || request == "UpdateActionResult") {
				return status.Error(codes.PermissionDenied, "readers only")
			}
			return nil
		}
		writer := machineAt(t, t.TempDir(), reapi.Options{URL: url, Timeout: time.Minute, Headers: []string{"Role=writer"}}, false)
		writer.Save(store.Key{}, writer.build(1), "")
		writer.Flush()
		m := newMachine(t, url, false)
		m.Save(store.Key{1}, m.build(1), "")
		m.Save(store.Key{2}, m.build(2), "")
		m.wantWarning("uploading nothing more")
		if _, _, ok := m.Lookup(t.Context(), store.Key{}); !ok {
			t.Error("look-ups stopped too")
		}
	})
}

func TestDamagedRecordsAreMisses(t *testing.T) {
	foreign, _ := proto.Marshal(&pb.ActionResult{OutputFiles: []*pb.OutputFile{{Path: manifestPath, Contents: []byte("x")}}})
	for name, damage := range map[string]func([]byte) []byte{
		"empty":      func([]byte) []byte { return nil },
		"a web page": func([]byte) []byte { return []byte("<html>Please log in</html>") },
		"foreign":    func([]byte) []byte { return foreign },
		"cut short":  func(data []byte) []byte { return data[:len(data)/2] },
	} {
		t.Run(name, func(t *testing.T) {
			fake := remotetest.NewFake()
			m := newMachine(t, fake.Serve(t, "http"), false)
			m.Save(store.Key{}, m.build(1), "")
			m.Flush()
			key := "ac/" + actionFor(store.Key{}, reapi.Messages{}).Digest.Hex()
			fake.Edit(func(entries map[string][]byte) { entries[key] = damage(entries[key]) })
			if _, _, ok := m.Lookup(t.Context(), store.Key{}); ok {
				t.Error("it hit")
			}
			m.wantWarning("damaged data")
		})
	}
}

func FuzzResult(f *testing.F) {
	sample, _ := tree.Of(tree.NewFile("a/b", digest.Of([]byte("x")), true))
	ms := reapi.Messages{}
	result, _ := encodeRecord(sample, "log", ms)
	seed, _ := proto.Marshal(result)
	f.Add(seed)
	read := func(b digest.Blob) ([]byte, error) { return ms[b], nil }
	f.Fuzz(func(t *testing.T, data []byte) {
		var result pb.ActionResult
		if proto.Unmarshal(data, &result) != nil {
			return
		}
		record, _, _ := decodeRecord(&result, read)
		outputs, _ := decodeOutputs(&result, 100, read)
		for _, got := range []*tree.Tree{record, outputs} {
			if got == nil {
				continue
			}
			if _, err := tree.Decode(got.Encode()); err != nil {
				t.Errorf("a result gave a malformed tree: %v", err)
			}
		}
	})
}
