package wheel

import (
	"fmt"
	"strings"
	"testing"
)

func numbered(format string, n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func TestKeysOfALockAreLimited(t *testing.T) {
	const version, pkg = "lock-version = '1.0'\n", "[[packages]]\nname = 'a'\n"
	large := pkg + numbered("[[packages.wheels]]\nname = 'a-1-%d-py3-none-any.whl'\n[packages.wheels.hashes]\nsha256 = '00'\n", 1000)
	if l, err := ParseLock("l", version+strings.Repeat(large, 3)); err != nil || len(l.Packages[2].Wheels) != 1000 {
		t.Errorf("three packages of 1,000 wheels: %v", err)
	}
	for name, c := range map[string]struct {
		text string
		line int
	}{
		"at the top":         {numbered("k%d = 1\n", maxKeys), maxKeys + 1},
		"in a package":       {pkg + numbered("k%d = 1\n", maxKeys), maxKeys + 2},
		"in an inline table": {"a = {" + numbered("k%d = 1, ", maxKeys) + "k = 1}", 2},
		"in one dotted key":  {numbered("k%d.", maxKeys) + "k = 1", 2},
		"arrays in an array": {"a = [" + strings.Repeat("[], ", maxKeys) + "]", 2},
		"between packages":   {numbered(pkg+"[k%d]\n", maxKeys), 3*maxKeys + 1},
	} {
		want := fmt.Sprintf("l:%d: more than 10000 keys", c.line)
		if _, err := ParseLock("l", version+c.text); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", name, err, want)
		}
	}
}
