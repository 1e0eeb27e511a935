package main

import (
	"encoding/xml"
	"strings"
	"testing"
	"time"
)

func testLab(t *testing.T) *lab {
	s, err := newSite(t.Context(), options{forge: "unused", inputs: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.close)
	return s.newLab(t.Context(), "test")
}

func writer(name, text string) contender {
	return contender{name: name, dir: name, argv: shell("echo " + text + " >out; echo " + name + " >>../turns"), outcome: "cat out"}
}

func TestContendersTakeTurns(t *testing.T) {
	l := testLab(t)
	l.Compare("work", 2, writer("a", "same"), contender{name: "absent", needs: []string{"no such program"}}, writer("b", "same"))
	if got := strings.Join(strings.Fields(l.Sh("", "cat turns")), ""); got != "ababab" || l.err != nil {
		t.Errorf("turns %q, error %v", got, l.err)
	}
	if got := table(l.results); !strings.Contains(got, "| absent | not installed |") {
		t.Error(got)
	}
}

func TestNoRowUnlessAllSucceedAndAgree(t *testing.T) {
	for want, peer := range map[string]contender{
		`b produced "other", and a "one"`: writer("b", "other"),
		"b: exit status 3\nbroken":        {name: "b", argv: shell("echo broken >&2; exit 3")},
	} {
		l := testLab(t)
		l.Compare("work", 1, writer("a", "one"), peer)
		if l.err == nil || !strings.Contains(l.err.Error(), want) || len(l.results) > 0 {
			t.Errorf("%d rows and error %v, want %q", len(l.results), l.err, want)
		}
	}
}

func TestSizedCommandsAreChecked(t *testing.T) {
	l := testLab(t)
	l.forge = "seq"
	l.timeSized(30, 1, "true", sizedCommand{work: "count", args: "$N", count: countLines, want: "N"})
	if got := tables(l.results); l.err != nil || !strings.Contains(got, "| count | 30 | ") || strings.Contains(got, "against") {
		t.Errorf("got %s, %v", got, l.err)
	}
	l.timeSized(30, 1, "true", sizedCommand{work: "short", args: "3", count: countLines, want: "N"})
	if l.err == nil || !strings.Contains(l.err.Error(), "counted 3, not 30") {
		t.Errorf("got %v", l.err)
	}
}

func TestTableAndChart(t *testing.T) {
	results := []result{{work: "a & b", timings: []timing{
		{name: "forge", wall: median([]time.Duration{9e9, 1e9, 2e9, 0}), memory: 5e6},
		{name: "<peer>", wall: 3e9},
	}}}
	if got := table(results); !strings.Contains(got, "| a & b | forge | 1.50 s |  | 5 MB |") || !strings.Contains(got, "| 3.00 s | 2.00x |") {
		t.Error(got)
	}
	var svg struct {
		Bars []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(chart(results)), &svg); err != nil || svg.Bars[1].Width != "205" || svg.Bars[2].Width != "410" {
		t.Errorf("bars %v, error %v", svg.Bars, err)
	}
}
