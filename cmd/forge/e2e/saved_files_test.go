package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// TestFilesAsPeopleSaveThem builds one download from BUILD.star, VERSIONS, .forgerc and forge.lock in each form.
func TestFilesAsPeopleSaveThem(t *testing.T) {
	server := serveFunc(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.Path) })
	files := map[string]string{
		"BUILD.star": fmt.Sprintf(`workspace(name = "w")
V = read_env("mes données/VERSIONS")
http_file(name = "pinned", urls = [%[1]q + V["NAME"]], sha256 = V["SUM"])
http_file(name = "locked", urls = [%[1]q + option("other")])
write_file(name = "text", content = """one
two""")
merge(name = "everything", srcs = [":pinned", ":locked", ":text"])
`, server.URL+"/"),
		"mes données/VERSIONS": "NAME=a\nSUM=" + hexOf([]byte("/a")) + "\n",
		".forgerc":             "--define other=b\n",
	}
	clean := newWorkspace(t, files)
	clean.ok("lock")
	files["forge.lock"] = clean.read("forge.lock")
	want := clean.build("//:everything").Targets["//:everything"]

	sums := func(form func(string) string) func(string) string {
		a, b := hexOf([]byte("/a")), hexOf([]byte("/b"))
		return strings.NewReplacer(a, form(a), b, form(b)).Replace
	}
	for form, save := range map[string]func(string) string{
		"CRLF":            strings.NewReplacer("\n", "\r\n").Replace,
		"CR":              strings.NewReplacer("\n", "\r").Replace,
		"byte-order mark": func(text string) string { return "\ufeff" + text },
		"UTF-16": func(text string) string {
			wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
			return wide
		},
		"comments":         func(text string) string { return "# café\n\n" + text + "# the end" },
		"no final newline": strings.TrimSpace,
		"upper case":       sums(strings.ToUpper),
		"sha256 prefix":    sums(func(sum string) string { return "sha256:" + sum }),
		"quotes":           sums(func(sum string) string { return `"` + sum + `"` }),
	} {
		w := newWorkspace(t, nil)
		for name, text := range files {
			w.write(name, save(text))
		}
		if got := w.build("//:everything").Targets["//:everything"]; got != want {
			t.Errorf("%s: got %v, want %v", form, got, want)
		}
	}
	for name, text := range files {
		w := newWorkspace(t, files)
		w.write(name, text+"<<<<<<< HEAD\n=======\n>>>>>>> other\n")
		w.fails(2, []string{name, "merge conflict"}, "build", "//:everything")
	}
}

func TestDeepExpressionsAreRefused(t *testing.T) {
	for want, text := range map[string]string{
		"excessive nesting": strings.Repeat("[", 5000) + strings.Repeat("]", 5000),
		"levels deep":       strings.Repeat("1+", 200_000) + "1",
	} {
		newWorkspace(t, map[string]string{"BUILD.star": "x = " + text}).fails(2, []string{want}, "query")
	}
}
