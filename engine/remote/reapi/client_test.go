package reapi

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"forge/engine/digest"
	"forge/engine/remote/remotetest"
)

// nothing is a Source with no blobs.
type nothing struct{}

func (nothing) Prepare(context.Context, []Blob) error { return nil }
func (nothing) Open(Blob) (io.ReadCloser, error)      { return nil, os.ErrNotExist }

func connect(t *testing.T, o Options) *Client {
	t.Helper()
	if o.Timeout == 0 {
		o.Timeout, o.Patience = time.Minute, time.Minute
	}
	c, err := New(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func bothProtocols(t *testing.T, test func(t *testing.T, fake *remotetest.Fake, url string)) {
	for _, scheme := range []string{"http", "grpc"} {
		t.Run(scheme, func(t *testing.T) {
			fake := remotetest.NewFake()
			test(t, fake, fake.Serve(t, scheme))
		})
	}
}

// samples are blobs on both sides of every size that changes how one travels.
func samples() Messages {
	ms := Messages{}
	random := rand.NewChaCha8([32]byte{})
	for _, size := range []int{0, 1, 20_000, 30_000, 40_000, 64<<10 - batchOverhead, 64 << 10, stride, 5 << 20} {
		noise := make([]byte, size)
		_, _ = random.Read(noise)
		ms.AddBytes(noise)
		ms.AddBytes(bytes.Repeat([]byte("a"), size))
	}
	return ms
}

func send(t *testing.T, c *Client, ms Messages) {
	t.Helper()
	if err := c.Upload(t.Context(), ms.Blobs(), ms.Before(nothing{})); err != nil {
		t.Fatal(err)
	}
}

func download(ctx context.Context, c *Client, blobs []Blob) (got Messages, err error) {
	var mu sync.Mutex
	got = Messages{}
	err = c.Download(ctx, blobs, func(b Blob, r io.Reader) error {
		data, err := io.ReadAll(r)
		if err != nil {
			return err
		}
		if digest.Of(data) != b {
			return ErrDamaged
		}
		mu.Lock()
		defer mu.Unlock()
		got[b] = data
		return nil
	})
	return got, err
}

func roundTrip(t *testing.T, c *Client) {
	t.Helper()
	ms := samples()
	send(t, c, ms)
	if got, err := download(t.Context(), c, ms.Blobs()); err != nil || len(got) != len(ms) {
		t.Fatalf("got %d of %d blobs, error %v", len(got), len(ms), err)
	}
}

func TestBlobsSurviveARoundTrip(t *testing.T) {
	for _, compress := range []bool{true, false} {
		t.Run(fmt.Sprint("zstd=", compress), func(t *testing.T) {
			bothProtocols(t, func(t *testing.T, fake *remotetest.Fake, url string) {
				if !compress {
					fake.Cache.SupportedCompressors, fake.Cache.SupportedBatchUpdateCompressors = nil, nil
				}
				roundTrip(t, connect(t, Options{URL: url + "/team/main"}))
			})
		})
	}
}

func TestABlobIsSentOnce(t *testing.T) {
	bothProtocols(t, func(t *testing.T, fake *remotetest.Fake, url string) {
		ms := Messages{}
		ms.AddBytes(make([]byte, 1<<20))
		first := connect(t, Options{URL: url})
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				if err := first.Upload(t.Context(), ms.Blobs(), ms.Before(nothing{})); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		send(t, connect(t, Options{URL: url}), ms)
		if n := fake.Requests(); n["PUT cas"]+n["Write"] != 1 {
			t.Errorf("requests: %v", n)
		}
	})
}

func TestLostBlobsAreReportedAndRepaired(t *testing.T) {
	damages := map[string]func(entries map[string][]byte, key string){
		"evicted":   func(e map[string][]byte, key string) { delete(e, key) },
		"flipped":   func(e map[string][]byte, key string) { e[key][0]++ },
		"cut short": func(e map[string][]byte, key string) { e[key] = e[key][1:] },
		"too long":  func(e map[string][]byte, key string) { e[key] = append(e[key], make([]byte, 100)...) },
	}
	bothProtocols(t, func(t *testing.T, fake *remotetest.Fake, url string) {
		ms := Messages{}
		small, large := ms.AddBytes([]byte("small")), ms.AddBytes(make([]byte, 100_000))
		ms.AddBytes([]byte("sound"))
		c := connect(t, Options{URL: url})
		send(t, c, ms)
		for name, damage := range damages {
			fake.Edit(func(e map[string][]byte) {
				damage(e, remotetest.BlobKey(ms[small]))
				damage(e, remotetest.BlobKey(ms[large]))
			})
			if got, err := download(t.Context(), c, ms.Blobs()); !errors.Is(err, ErrDamaged) || len(got) != 1 {
				t.Fatalf("%s: got %d blobs, error %v", name, len(got), err)
			}
			send(t, c, ms)
			if _, err := download(t.Context(), c, ms.Blobs()); err != nil {
				t.Fatalf("%s: after sending again, error %v", name, err)
			}
		}
	})
}

func TestPassingFailuresAreRetried(t *testing.T) {
	bothProtocols(t, func(t *testing.T, fake *remotetest.Fake, url string) {
		var seen sync.Map
		fake.Fault = func(_ context.Context, request string, _ http.Header) error {
			if _, again := seen.LoadOrStore(request, true); !again {
				return status.Error(codes.Unavailable, "busy")
			}
			return nil
		}
		roundTrip(t, connect(t, Options{URL: url}))
	})
}

func TestASilentServerTimesOut(t *testing.T) {
	bothProtocols(t, func(t *testing.T, fake *remotetest.Fake, url string) {
		fake.Fault = func(ctx context.Context, _ string, _ http.Header) error {
			<-ctx.Done()
			return ctx.Err()
		}
		_, err := connect(t, Options{URL: url, Timeout: 50 * time.Millisecond}).Result(t.Context(), digest.Of([]byte("x")))
		if Code(err) != codes.DeadlineExceeded {
			t.Fatalf("error %v, want a time-out", err)
		}
	})
}

func TestATricklingServerTimesOut(t *testing.T) {
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for r.Context().Err() == nil {
			_, _ = w.Write([]byte{0})
			w.(http.Flusher).Flush()
			time.Sleep(time.Millisecond)
		}
	}))
	defer s.Close()
	c := connect(t, Options{URL: s.URL, Timeout: 50 * time.Millisecond})
	if _, err := download(t.Context(), c, []Blob{{Size: 1 << 30}}); Code(err) != codes.DeadlineExceeded {
		t.Fatalf("error %v, want a time-out", err)
	}
}

func TestCapabilitiesAreHeeded(t *testing.T) {
	fake := remotetest.NewFake()
	fake.Cache.MaxCasBlobSizeBytes = 3
	url := fake.Serve(t, "grpc")
	ms := Messages{}
	ms.AddBytes([]byte("four"))
	err := connect(t, Options{URL: url}).Upload(t.Context(), ms.Blobs(), ms.Before(nothing{}))
	if err == nil || !strings.Contains(err.Error(), "over the server's limit of 3") {
		t.Errorf("large blob: %v", err)
	}
	if _, err = connect(t, Options{URL: url}).Execute(t.Context(), Execution{}); err == nil || !strings.Contains(err.Error(), "cache only") {
		t.Errorf("execution: %v", err)
	}
	other := remotetest.NewFake()
	other.Cache.DigestFunctions = []pb.DigestFunction_Value{pb.DigestFunction_BLAKE3}
	if _, err = connect(t, Options{URL: other.Serve(t, "grpc")}).Result(t.Context(), Blob{}); err == nil || !strings.Contains(err.Error(), "SHA-256") {
		t.Errorf("digest function: %v", err)
	}
}

func TestCredentialsAreSentAndNeverShown(t *testing.T) {
	netrc := filepath.Join(t.TempDir(), "netrc")
	if err := os.WriteFile(netrc, []byte("machine 127.0.0.1 login me password s3cret\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("NETRC", netrc)
	const basic = "Basic bWU6czNjcmV0"
	bothProtocols(t, func(t *testing.T, fake *remotetest.Fake, url string) {
		var got atomic.Value
		fake.Fault = func(_ context.Context, _ string, h http.Header) error {
			got.Store(h.Get("Authorization"))
			return status.Error(codes.Unauthenticated, "who is "+h.Get("Authorization"))
		}
		for _, c := range []struct {
			options Options
			want    string
		}{
			{Options{URL: url}, ""},
			{Options{URL: url, Netrc: true}, basic},
			{Options{URL: strings.Replace(url, "//", "//me:s3cret@", 1)}, basic},
			{Options{URL: url, Netrc: true, Headers: []string{"authorization=Bearer s3cret=="}}, "Bearer s3cret=="},
			{Options{URL: url, Headers: []string{"Authorization: Bearer s3cret\r"}}, "Bearer s3cret"},
		} {
			client := connect(t, c.options)
			_, err := client.Result(t.Context(), Blob{})
			if Code(err) != codes.Unauthenticated || got.Load() != c.want {
				t.Errorf("%+v: sent %q, error %v", c.options, got.Load(), err)
			}
			if shown := fmt.Sprint(client, err); strings.Contains(shown, "s3cret") || strings.Contains(shown, basic[6:]) {
				t.Errorf("a secret is shown: %s", shown)
			}
		}
	})
}

func TestBadOptionsAreRefusedWithoutEcho(t *testing.T) {
	for _, o := range []Options{
		{URL: "s3cret.example:80"},
		{URL: "ftp://me:s3cret@127.0.0.1"},
		{URL: "http://me:s3cret%@127.0.0.1"},
		{URL: "http://127.0.0.1/?token=s3cret"},
		{URL: "http://127.0.0.1", Headers: []string{"s3cret"}},
		{URL: "http://127.0.0.1", Headers: []string{"a=s3cret\nb=c"}},
		{URL: "https://127.0.0.1", Cert: "only.pem"},
		{URL: "https://127.0.0.1", CA: os.DevNull},
	} {
		if _, err := New(o); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%+v: error %v", o, err)
		}
	}
}

func TestARedirectCarriesNoCredentials(t *testing.T) {
	store := remotetest.NewFake()
	store.Fault = func(_ context.Context, _ string, h http.Header) error {
		if h.Get("X-Key") != "" || h.Get("Authorization") != "" {
			t.Errorf("the other server got %v", h)
		}
		return nil
	}
	target := store.Serve(t, "http")
	store.Edit(func(e map[string][]byte) { e[remotetest.BlobKey([]byte("x"))] = []byte("x") })
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, target+r.URL.Path, http.StatusFound)
	}))
	defer front.Close()
	c := connect(t, Options{URL: front.URL, Headers: []string{"X-Key=k", "Authorization=a"}})
	if data, err := c.Read(t.Context(), digest.Of([]byte("x"))); string(data) != "x" {
		t.Errorf("read %q, %v", data, err)
	}
	if err := c.PutResult(t.Context(), digest.Of([]byte("x")), &pb.ActionResult{ExitCode: 1}, nil, nothing{}); err == nil {
		t.Error("a redirected upload counted as stored")
	}
}

func TestTLSWithAPrivateAuthorityAndAClientCertificate(t *testing.T) {
	s := httptest.NewUnstartedServer(remotetest.NewFake())
	s.EnableHTTP2 = true
	s.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	s.StartTLS()
	defer s.Close()
	key, err := x509.MarshalPKCS8PrivateKey(s.TLS.Certificates[0].PrivateKey)
	dir := t.TempDir()
	certFile, keyFile := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	if err := errors.Join(err,
		os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw}), 0o600),
		os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	for _, scheme := range []string{"https", "grpcs"} {
		url := scheme + "://" + s.Listener.Addr().String()
		for _, c := range []struct {
			options Options
			works   bool
		}{
			{Options{CA: certFile, Cert: certFile, Key: keyFile}, true},
			{Options{CA: certFile}, false},
			{Options{Cert: certFile, Key: keyFile}, false},
		} {
			c.options.URL, c.options.Timeout = url, time.Minute
			client := connect(t, c.options)
			if _, err := client.Result(t.Context(), Blob{}); (err == nil) != c.works {
				t.Errorf("%+v: error %v", c.options, err)
			}
			client.Close()
		}
	}
}
