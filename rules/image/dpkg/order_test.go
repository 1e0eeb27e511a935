package dpkg

import (
	"strings"
	"testing"

	"forge/rules/format/deb822"
)

// packages reads one package a line: "name; Field: value; ...".
func packages(t *testing.T, lines string) (pkgs []*pkg) {
	for line := range strings.Lines(lines) {
		parts := strings.Split(strings.TrimSpace(line), "; ")
		fields := deb822.Fields{"package": parts[0], "version": "1", "architecture": "amd64"}
		for _, part := range parts[1:] {
			name, value, _ := strings.Cut(part, ": ")
			fields[strings.ToLower(name)] = value
		}
		p, err := parseRelations(fields.Package())
		if err != nil {
			t.Fatal(err)
		}
		pkgs = append(pkgs, p)
	}
	return pkgs
}

func names(pkgs []*pkg) string {
	var names []string
	for _, p := range pkgs {
		names = append(names, p.Name)
	}
	return strings.Join(names, " ")
}

func TestOrder(t *testing.T) {
	for _, c := range []struct{ name, done, todo, want string }{
		{"dependencies alone need one run", "", "a; Depends: b\nb; Depends: a", "a b"},
		{"a chain", "", "a; Pre-Depends: b\nb; Pre-Depends: c\nc\nz", "c | b | a z"},
		{"with what it depends on", "", "a; Pre-Depends: b\nb; Depends: c\nc", "b c | a"},
		{"through a virtual name", "", "a; Pre-Depends: x | awk\nmawk; Provides: awk", "mawk | a"},
		{"met by the base", "b", "a; Pre-Depends: b\nc", "a c"},
		{"by an alternative in the base", "c", "a; Pre-Depends: b | c\nb", "a b"},
		{"a version that the base lacks", "v; Provides: b (= 0)", "a; Pre-Depends: b (>= 1)\nb", "b | a"},
		{"a cycle", "", "a; Pre-Depends: b\nb; Depends: a\nz", "forced a b | z"},
		{"what nothing meets is left to dpkg", "", "a; Pre-Depends: gone", "a"},
		{"nor is it forced", "", "a; Pre-Depends: b\nb; Depends: gone", "b | a"},
	} {
		var got []string
		for _, b := range order(packages(t, c.done), packages(t, c.todo)) {
			got = append(got, map[bool]string{true: "forced "}[b.circular]+names(b.pkgs))
		}
		if got := strings.Join(got, " | "); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestBootstrap(t *testing.T) {
	all := packages(t, "apt\nbase-files; Essential: yes; Pre-Depends: awk\nbase-passwd; Essential: yes\ndpkg; Depends: libc\nlibc\nmawk; Provides: awk")
	if got, want := names(bootstrap(all)), "base-passwd base-files dpkg libc mawk"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
