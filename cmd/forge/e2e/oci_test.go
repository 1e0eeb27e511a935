package e2e

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	at "forge/rules/format/archive/archivetest"
)

// image reads a built target's layout with go-containerregistry.
func (w *workspace) image(target string) v1.Image {
	w.t.Helper()
	list, err := layout.ImageIndexFromPath(w.path("forge-out/" + target))
	check(w.t, err)
	top, err := list.IndexManifest()
	check(w.t, err)
	img, err := list.Image(top.Manifests[0].Digest)
	check(w.t, err)
	return img
}

// layers returns the members of each layer of a built image.
func (w *workspace) layers(target string) []string {
	w.t.Helper()
	manifest, err := w.image(target).Manifest()
	check(w.t, err)
	var lists []string
	for _, layer := range manifest.Layers {
		lists = append(lists, members(w.t, w.read("forge-out/"+target+"/blobs/sha256/"+layer.Digest.Hex)))
	}
	return lists
}

func TestImageLayoutAndArchive(t *testing.T) {
	t.Parallel()
	files := map[string]string{"big/data": strings.Repeat("some text, more text. ", 200_000), "BUILD.star": `
oci_image(name = "My_App", root = "big", entrypoint = ["/app"], cmd = ["--help"], env = {"A": "$b c", "PATH": "/bin"},
          workdir = "/srv", user = "7:7", labels = {"k": "v"}, ports = ["22", "53/UDP"], arch = "arm64")`}
	w := newWorkspace(t, files)
	first := w.build("-j1", ":My_App").Targets["//:My_App"].Digest
	other := newWorkspace(t, files)
	other.env = append(other.env, "TZ=Asia/Tokyo")
	if second := other.build("-j8", ":My_App").Targets["//:My_App"].Digest; first != second {
		t.Errorf("two builds gave %s and %s", first, second)
	}
	img := w.image("My_App")
	check(t, validate.Image(img))
	config, err := img.ConfigFile()
	check(t, err)
	c := config.Config
	const want = "arm64 [/app] [--help] [A=$b c PATH=/bin] /srv 7:7 map[k:v] map[22/tcp:{} 53/udp:{}]"
	if got := strings.TrimSpace(fmt.Sprintln(config.Architecture, c.Entrypoint, c.Cmd, c.Env, c.WorkingDir, c.User, c.Labels, c.ExposedPorts)); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	tag := name.MustParseReference("forge/my-app:latest").(name.Tag)
	loaded, err := tarball.ImageFromPath(w.path("forge-out/My_App/image.tar"), &tag)
	check(t, err)
	check(t, validate.Image(loaded))
}

func TestImageRebuildsOnlyTheChangedLayer(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, map[string]string{"low/etc/old": "o", "low/etc/kept": "k", "conf/etc/app.conf": "1", "BUILD.star": `
rootfs(name = "low_root", overlays = {"low": "/"})
rootfs(name = "root", base = ":low_root", remove = ["etc/old"], overlays = {"conf": "/"})
oci_image(name = "image", root = ":root", compression = "zstd", archive = False)`})
	w.build(":image")
	w.write("conf/etc/app.conf", "2")
	if log := w.ok("build", ":image").stderr; strings.Count(log, "//:image pack") != 1 {
		t.Errorf("want one layer packed again:\n%s", log)
	}
	const etc = "etc 5 755 0:0\n"
	want := []string{etc + "etc/kept 0 644 0:0 k\n", etc + "etc/app.conf 0 644 0:0 2\n"}
	if got := w.layers("image"); !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func TestImageNeedsItsChecks(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, map[string]string{"files/a": "a", "BUILD.star": `
nccl_check(name = "check", root = "files")
oci_image(name = "image", root = "files", checks = [":check"])`})
	w.fails(1, []string{"//:check"}, "build", ":image")
	if w.exists("forge-out/image") {
		t.Error("the image was made")
	}
}

// testRegistry is a registry on loopback that counts uploads, and can ask for a login.
type testRegistry struct {
	host    string
	uploads atomic.Int32
	locked  atomic.Bool
}

func newRegistry(t *testing.T) *testRegistry {
	r, handler := &testRegistry{}, registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if user, password, _ := req.BasicAuth(); r.locked.Load() && user+":"+password != "me:secret" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if req.Method == http.MethodPost {
			r.uploads.Add(1)
		}
		handler.ServeHTTP(w, req)
	}))
	t.Cleanup(server.Close)
	r.host = strings.TrimPrefix(server.URL, "http://")
	return r
}

// publishBase stores a Docker image of the given layers for two processors, and returns the digest of its index.
func (r *testRegistry) publishBase(t *testing.T, layers ...[]byte) v1.Hash {
	var list v1.ImageIndex = empty.Index
	for _, arch := range []string{"arm64", "amd64"} {
		img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
			OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Env: []string{"A=1", "B=1"}, Cmd: []string{"bash"}},
		})
		check(t, err)
		for _, data := range layers {
			layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(string(data))), nil })
			check(t, err)
			img, err = mutate.AppendLayers(img, layer)
			check(t, err)
		}
		list = mutate.AppendManifests(list, mutate.IndexAddendum{Add: img, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}})
	}
	tag, err := name.NewTag(r.host + "/base:1")
	check(t, err)
	check(t, remote.WriteIndex(tag, list))
	sum, err := list.Digest()
	check(t, err)
	return sum
}

func TestImageOnAPulledBase(t *testing.T) {
	t.Parallel()
	r, tmp := newRegistry(t), at.Dir("tmp")
	tmp.Mode = 0o1777
	sum := r.publishBase(t,
		at.Tar(at.Dir("usr/lib"), at.Symlink("lib", "usr/lib"), at.Symlink("opt", "usr"), tmp),
		at.Tar(at.File(".wh.opt", "")))
	const image = `oci_image(name = "image", base = ":base", root = "files", env = {"A": "2"})`
	w := newWorkspace(t, map[string]string{"files/lib/x86_64-linux-gnu/libx.so.1": "x", "files/tmp/a": "a", "files/opt/b": "b",
		"BUILD.star": fmt.Sprintf("oci_pull(name = 'base', image = '%s/base@%s')\n%s", r.host, sum, image)})
	w.fails(1, []string{"--offline forbids"}, "build", "--offline", ":image")
	pinned := w.build(":image").Targets["//:image"].Digest
	img := w.image("image")
	check(t, validate.Image(img))
	manifest, err := img.Manifest()
	check(t, err)
	const want = "opt 5 755 0:0\nopt/b 0 644 0:0 b\ntmp 5 1777 0:0\ntmp/a 0 644 0:0 a\nusr 5 755 0:0\nusr/lib 5 755 0:0\n" +
		"usr/lib/x86_64-linux-gnu 5 755 0:0\nusr/lib/x86_64-linux-gnu/libx.so.1 0 644 0:0 x\n"
	if got := members(t, w.read("forge-out/image/blobs/sha256/"+manifest.Layers[2].Digest.Hex)); got != want {
		t.Errorf("the top layer holds\n%swant\n%s", got, want)
	}
	config, err := img.ConfigFile()
	check(t, err)
	if got := fmt.Sprint(config.Architecture, config.Config.Env, config.Config.Cmd); got != "amd64[B=1 A=2] [bash]" {
		t.Errorf("got %s", got)
	}

	// A tag is pinned by the lock, and then stays where it was.
	w.write("BUILD.star", fmt.Sprintf("oci_pull(name = 'base', image = '%s/base:1')\n%s", r.host, image))
	w.fails(2, []string{"forge lock"}, "build", ":image")
	w.fails(0, []string{sum.String()}, "lock")
	moved := r.publishBase(t, at.Tar(at.Dir("opt/b")))
	if got := w.build("--offline", ":image").Targets["//:image"].Digest; got != pinned {
		t.Errorf("got %s, want %s", got, pinned)
	}
	w.fails(0, []string{sum.String() + " -> " + moved.String()}, "lock", "--update", "base")
	w.fails(1, []string{"would hide the base's folder /opt/b"}, "build", ":image")

	w.write("BUILD.star", fmt.Sprintf(`
oci_pull(name = "base", image = "%s/base@%s", arch = "s390x")
oci_image(name = "image", base = "files")`, r.host, sum))
	w.fails(1, []string{"linux/s390x"}, "build", ":base")
	w.fails(1, []string{"not an OCI layout"}, "build", ":image")
}

func TestPush(t *testing.T) {
	t.Parallel()
	r := newRegistry(t)
	r.locked.Store(true)
	w := newWorkspace(t, map[string]string{"files/a": "a", "BUILD.star": `
oci_image(name = "image", root = "files")
filegroup(name = "other")`})
	to := r.host + "/team/app:1"
	w.fails(2, []string{"names no registry"}, "push", ":image", "app:1")
	w.fails(2, []string{"not an oci_image"}, "push", ":other", to)
	w.fails(2, []string{"--offline"}, "push", "--offline", ":image", to)
	for _, login := range []string{"me:secret@", "me:a/secret@", "me:1/secret@", "https://me:a/secret@"} {
		if o := w.fails(2, []string{to}, "push", ":image", login+to); strings.Contains(o.stderr, "secret") {
			t.Error(o.stderr)
		}
	}
	w.fails(0, []string{"would push"}, "push", "-n", ":image", to)
	w.fails(1, []string{"push //:image", "401"}, "push", ":image", to)

	w.write("docker/config.json", fmt.Sprintf(`{"auths": {%q: {"username": "me", "password": "secret"}}}`, r.host))
	w.env = append(w.env, "DOCKER_CONFIG="+w.path("docker"))
	address := strings.TrimSpace(w.ok("push", ":image", to).stdout)
	w.ok("push", ":image", r.host+"/team/app:2")
	if got := r.uploads.Load(); got != 2 {
		t.Errorf("%d uploads, want one layer and one configuration", got)
	}
	r.locked.Store(false)
	ref, err := name.NewDigest(address)
	check(t, err)
	pushed, err := remote.Image(ref)
	check(t, err)
	check(t, validate.Image(pushed))
	w.build(":image")
	if sum, _ := w.image("image").Digest(); sum.String() != ref.DigestStr() {
		t.Errorf("pushed %s, built %s", address, sum)
	}
}
