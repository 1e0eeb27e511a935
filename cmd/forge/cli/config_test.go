package cli

import (
	"testing"

	"github.com/spf13/pflag"
)

func FuzzCheckedInConfig(f *testing.F) {
	f.Add("--jobs=2 -k # c\r\n--define 'a=b c'\n")
	f.Add("--remote-header a=b")
	f.Fuzz(func(t *testing.T, content string) {
		set := pflag.NewFlagSet("", pflag.ContinueOnError)
		new(flags).register(set)
		settings, _ := parseConfig(set, "file", content, true)
		for _, s := range settings {
			if !mayBeCheckedIn(s.flag.Name) {
				t.Errorf("a workspace set --%s", s.flag.Name)
			}
		}
	})
}
