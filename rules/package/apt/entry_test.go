package apt

import (
	"reflect"
	"strings"
	"testing"

	"forge/engine/lock"
)

// FuzzEntry reads the lines of one apt_packages target in a forge.lock.
func FuzzEntry(f *testing.F) {
	f.Add("matched a* a1 a2\nreplaces a1\nuses b 1\npackage a1 1:2 amd64 requested essential repo=//:r file=pool/a.deb size=1 depends=b sha256=" + strings.Repeat("0", 64))
	p := pin{Arch: "amd64", Essential: true, Repos: []Repo{{Label: "//:r"}}}
	f.Fuzz(func(t *testing.T, text string) {
		var entry lock.Entry
		for line := range strings.Lines(text) {
			if words := strings.Fields(line); len(words) > 0 {
				entry = append(entry, words)
			}
		}
		first, err := p.decode(entry)
		if err != nil {
			t.Log(err)
			return
		}
		if second, err := p.decode(p.encode(first)); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v reads back as %+v, %v", first, second, err)
		}
	})
}
