package fetch

import (
	"os"
	"os/exec"
	"slices"
	"strings"
)

// goMirror is the mirror name that stands for the machine's Go module proxies.
const goMirror = "go"

// goProxies returns the addresses in GOPROXY, or else in the go command's own configuration.
func goProxies() []string {
	list := os.Getenv("GOPROXY")
	if list == "" {
		cmd := exec.Command("go", "env", "GOPROXY")
		// Otherwise a go.mod here could have go download another version of itself, even under --offline.
		cmd.Env = append(os.Environ(), "GOTOOLCHAIN=local")
		out, _ := cmd.Output() // with no go command, the mirror is simply unset
		list = strings.TrimSpace(string(out))
	}
	entries := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == '|' })
	// go tries nothing that comes after these words.
	if end := slices.IndexFunc(entries, func(e string) bool { return e == "direct" || e == "off" }); end >= 0 {
		entries = entries[:end]
	}
	for i, entry := range entries {
		if !strings.Contains(entry, "://") {
			entries[i] = "https://" + entry
		}
	}
	return entries
}
