package fetch

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func setNetrc(t *testing.T, text string) {
	path := filepath.Join(t.TempDir(), "netrc")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	t.Setenv("NETRC", path)
}

func TestParseNetrc(t *testing.T) {
	got := parseNetrc("\ufeffmachine A.test login u password #p\r\n# machine no login x\r\n" +
		"macdef init\r\nmachine macro login m\r\n\r\n" +
		"machine b.test\r\n\tlogin\r\n\tmachine\r\n\tpassword \"a \\\"b\" # note\r\n" +
		"machine a.test login second\r\ndefault login any password any")
	want := map[string]*Login{"a.test": {"u", "#p"}, "b.test": {"machine", `a "b`}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func FuzzConfiguration(f *testing.F) {
	f.Add("machine a login \"b\\\" password c\nmacdef x\n\n")
	f.Add("deb [signed-by=k] http://u:p@a/debian sid main\nTypes: deb\nURIs: x\n y\n")
	f.Fuzz(func(_ *testing.T, text string) {
		parseNetrc(text)
		parseOneLineSources(text)
		parseStanzaSources(text)
		BaseName(text)
		Redact(text)
	})
}

func TestCredentialsStayWithTheirServer(t *testing.T) {
	for _, from := range []string{"netrc", "address"} {
		c := newClient(t)
		other := serve(t, good)
		first := serve(t, redirectTo("/same"), redirectTo(other.URL+"/f"))
		address := strings.Replace(first.URL, "//", "//u:secret@", 1)
		if from == "netrc" {
			setNetrc(t, "machine 127.0.0.1 login u password secret\ndefault login d password d")
			address = first.URL
		}
		must(t, download(t, c, pinned(address+"/f?token=secret")))
		for _, r := range first.seen() {
			if user, password, _ := r.BasicAuth(); user != "u" || password != "secret" {
				t.Errorf("%s: %s got %q, %q", from, r.URL, user, password)
			}
		}
		if h := other.seen()[0].Header; h.Get("Authorization") != "" || h.Get("Referer") != "" {
			t.Errorf("%s: another port got %v", from, h)
		}
	}
}

func TestCredentialsOfEachHop(t *testing.T) {
	setNetrc(t, "machine a.test login a\nmachine a.test:8080 login port\nmachine b.test login b")
	for _, test := range []struct{ from, to, user string }{
		{"https://a.test/", "https://b.test/", "b"},
		{"https://a.test/", "https://cdn.a.test/", ""},
		{"https://a.test/", "http://a.test/", ""},
		{"http://a.test/", "https://a.test/", "a"},
		{"http://a.test/", "http://a.test:8080/", "port"},
		{"http://a.test/", "http://a.test:8081/", ""},
	} {
		from, _ := url.Parse(test.from)
		next, _ := http.NewRequest(http.MethodGet, test.to, nil)
		next.SetBasicAuth("copied", "")
		must(t, redirect(next, []*http.Request{{URL: from}}))
		if user, _, _ := next.BasicAuth(); user != test.user {
			t.Errorf("%s to %s: user %q, want %q", test.from, test.to, user, test.user)
		}
	}
}

func TestNoCredentialsOnceHTTPSIsLeft(t *testing.T) {
	setNetrc(t, "machine b.test login me password secret")
	var hops []*http.Request
	for _, address := range []string{"http://a.test/f", "https://b.test/f", "http://b.test/f"} {
		hops = append(hops, httptest.NewRequest(http.MethodGet, address, nil))
	}
	must(t, redirect(hops[2], hops[:2]))
	if got := hops[2].Header.Get("Authorization"); got != "" {
		t.Errorf("sent %q in the clear", got)
	}
}

func TestErrorsHoldNoSecret(t *testing.T) {
	closed := serve(t, good)
	closed.Close()
	var urls []string
	for _, s := range []*server{closed, serve(t, status(401)), serve(t, redirectTo(closed.URL+"/f?signature=secret"))} {
		urls = append(urls, strings.Replace(s.URL, "//", "//secret:secret@", 1)+"/f?token=secret")
	}
	err := download(t, newClient(t), pinned(urls...))
	wantError(t, err, closed.URL+"/f", "connection refused", "netrc")
	if strings.Contains(err.Error(), "secret") {
		t.Errorf("leak: %v", err)
	}
}
