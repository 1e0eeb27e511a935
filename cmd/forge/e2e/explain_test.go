package e2e

import (
	"strings"
	"testing"

	"forge/engine/remote/remotetest"
)

func TestExplainAStepThatOnlyTheServerHolds(t *testing.T) {
	t.Parallel()
	remote := "--remote-cache=" + remotetest.NewFake().Serve(t, "http")
	w := newWorkspace(t, map[string]string{"BUILD.star": `write_file(name = "note", content = "old")`})
	w.ok("build", "//:note")
	w.substitute("BUILD.star", "old", "new")
	w.clone().ok("build", remote, "//:note")
	want := "will come from the cache, because:\n  content: \"old\" -> \"new\"\n"
	if got := w.ok("explain", remote, "//:note").stdout; !strings.HasSuffix(got, want) {
		t.Errorf("got %q", got)
	}
}
