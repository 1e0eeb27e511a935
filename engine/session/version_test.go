package session

import (
	"testing"
	"testing/fstest"
)

func TestCodeVersionFollowsAllButTests(t *testing.T) {
	source := fstest.MapFS{"a/a.go": {Data: []byte("1")}}
	for name, counts := range map[string]bool{"a/a.go": true, "a/macros.star": true, "a/a_test.go": false, "a/testdata/x": false} {
		before := CodeVersion(source)
		source[name] = &fstest.MapFile{Data: []byte("2")}
		if changed := CodeVersion(source) != before; changed != counts {
			t.Errorf("editing %s changed the version: %v", name, changed)
		}
	}
}
