package image

import (
	"fmt"
	"path"
	"strings"
	"testing"

	"forge/engine/digest"
	"forge/engine/tree"
	at "forge/rules/format/archive/archivetest"
	"forge/rules/format/oci/ocitest"
)

// layersOf makes a layer of each line. A word is a file "a", a folder "a/", a symbolic link "a>b" or a hard link "a=b".
func layersOf(text string) (layers [][]byte) {
	for line := range strings.Lines(strings.ReplaceAll(text, "\x00", "")) {
		var members []at.Member
		for word := range strings.FieldsSeq(line) {
			switch i := strings.IndexAny(word, ">="); {
			case strings.HasSuffix(word, "/"):
				members = append(members, at.Dir(word))
			case i < 0:
				members = append(members, at.File(word, ""))
			case word[i] == '>':
				members = append(members, at.Symlink(word[:i], word[i+1:]))
			default:
				members = append(members, at.HardLink(word[:i], word[i+1:]))
			}
		}
		layers = append(layers, at.Tar(members...))
	}
	return layers
}

// FuzzImage varies the layers of an image and its documents, in which CONFIG, MANIFEST and LAYER stand for a digest and a size.
func FuzzImage(f *testing.F) {
	const (
		layers   = "usr/lib/a lib>usr/lib etc/\nb=lib/a lib/.wh.a usr/.wh..wh..opq"
		manifest = `{"config": {CONFIG}, "layers": [{LAYER}, {"mediaType": "application/vnd.docker.image.rootfs.diff.tar", LAYER}]}`
		index    = `{"manifests": [{MANIFEST, "platform": {"os": "linux", "architecture": "amd64", "variant": "v2"}}]}`
	)
	diffID := fmt.Sprintf("%q", "sha256:"+digest.Of(nil).Digest.Hex())
	config := `{"os": "linux", "architecture": "amd64", "config": {"Env": ["A=b"]}, "rootfs": {"diff_ids": [` + diffID + `,` + diffID + `]}}`
	f.Add(layers, config, manifest, index, "")
	f.Add(layers, config, "", "{}", `[{"Config": "config.json", "Layers": ["0.tar", "1.tar"]}]`)
	f.Fuzz(func(t *testing.T, layers, config, manifest, index, saved string) {
		files := ocitest.Layout{"oci-layout": "{}", "config.json": config, "manifest.json": saved}
		put := func(data string) string {
			sum := digest.Of([]byte(data)).Digest.Hex()
			files["blobs/sha256/"+sum] = data
			return fmt.Sprintf(`"digest": "sha256:%s", "size": %d`, sum, len(data))
		}
		for i, layer := range layersOf(layers) {
			files[fmt.Sprint(i, ".tar")] = string(layer)
			manifest = strings.Replace(manifest, "LAYER", put(string(layer)), 1)
		}
		manifest = strings.ReplaceAll(manifest, "CONFIG", put(config))
		files["index.json"] = strings.ReplaceAll(index, "MANIFEST", put(manifest))
		img, err := open(t, files, Options{HashOnly: true})
		if err != nil {
			t.Log(err)
			return
		}
		for _, e := range img.Root.Entries() {
			if clean, err := tree.Clean(e.Path); err != nil || clean != e.Path || e.IsWhiteout() || strings.HasPrefix(path.Base(e.Path), ".wh.") && e.Kind != tree.Dir {
				t.Errorf("the root holds %q", e.Path)
			}
		}
	})
}
