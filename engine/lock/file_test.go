package lock

import (
	"reflect"
	"strings"
	"testing"
)

const sample = "# Written by `forge lock`. Commit it.\nforge-lock 1\n\napt //a:b\n  package x 1:2\n  why \"a b\" \"\"\n\ndownload u\n  sha256 ab\n"

func TestSavedFormsReadAlike(t *testing.T) {
	for _, text := range []string{
		sample,
		strings.ReplaceAll(sample, "\n", "\r\n"),
		strings.ReplaceAll(sample, "\n  ", " \n\t"),
		strings.TrimSpace(sample) + " # mine",
	} {
		if f, err := Parse(text); err != nil || string(f.Format()) != sample {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestFaultsNameTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		"forge-lock 3\n":        "forge.lock:1: format 3",
		"{}":                    "forge.lock:1: a lock file starts",
		sample + "download u\n": "forge.lock:10: download u is here twice",
		sample + "  a \"b\n":    "forge.lock:10: a quoted word",
	} {
		if _, err := Parse(text); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Add("forge-lock 2\n\napt //a:b \"cuda=13 x=b\"\n  package x 1\n\napt //a:b\n  package x 2\n")
	f.Fuzz(func(t *testing.T, text string) {
		first, err := Parse(text)
		if err != nil {
			return
		}
		if second, err := Parse(string(first.Format())); err != nil || !reflect.DeepEqual(first, second) {
			t.Fatalf("read back as %v, %v", second, err)
		}
	})
}
