package fetch

import (
	"fmt"
	"testing"
)

func TestGoProxies(t *testing.T) {
	for list, want := range map[string]string{
		"https://a.test,b.test|file:///c,direct,https://d.test": "[https://a.test https://b.test file:///c]",
		"off": "[]",
	} {
		t.Setenv("GOPROXY", list)
		if got := fmt.Sprint(goProxies()); got != want {
			t.Errorf("%s: got %s, want %s", list, got, want)
		}
	}
}
