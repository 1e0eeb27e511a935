package fetch

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

// A Login is a user name and password from the netrc file.
type Login struct{ User, Password string }

// Netrc returns the login for u's host from the file that NETRC names, by
// default ~/.netrc. An entry for host:port wins over one for the host. The
// file's "default" entry is never used: it would go to any server at all.
func Netrc(u *url.URL) (login Login, ok bool, err error) {
	return lookupNetrc(u.Host, u.Hostname())
}

func lookupNetrc(machines ...string) (Login, bool, error) {
	path := os.Getenv("NETRC")
	named := path != ""
	if !named {
		home, err := os.UserHomeDir()
		if err != nil {
			return Login{}, false, nil
		}
		path = filepath.Join(home, ".netrc")
	}
	data, err := os.ReadFile(path)
	// HOME is often another user's after su, and then holds nothing of ours.
	if !named && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)) {
		return Login{}, false, nil
	} else if err != nil {
		return Login{}, false, fmt.Errorf("read netrc: %w", err)
	}
	logins := parseNetrc(string(data))
	for _, machine := range machines {
		if login, ok := logins[strings.ToLower(machine)]; ok {
			return *login, true, nil
		}
	}
	return Login{}, false, nil
}

// parseNetrc returns the first login of each machine, by lower-case name.
func parseNetrc(text string) map[string]*Login {
	logins := map[string]*Login{}
	current := new(Login)
	var keyword string // the word that waits for its value
	inMacro := false
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		line = strings.TrimSpace(line)
		if inMacro {
			inMacro = line != ""
			continue
		}
		for line != "" && !inMacro && (keyword != "" || line[0] != '#') {
			var word string
			word, line = netrcWord(line)
			switch keyword {
			case "":
				switch word {
				case "machine", "login", "password", "account", "macdef":
					keyword = word
				case "default":
					current = new(Login)
				}
				continue
			case "machine":
				current = new(Login)
				if name := strings.ToLower(word); logins[name] == nil {
					logins[name] = current
				}
			case "login":
				current.User = word
			case "password":
				current.Password = word
			case "macdef":
				inMacro = true
			}
			keyword = ""
		}
	}
	return logins
}

// netrcWord splits off the first word, which may be in double quotes.
func netrcWord(line string) (word, rest string) {
	if line[0] != '"' {
		if i := strings.IndexAny(line, " \t"); i >= 0 {
			return line[:i], strings.TrimSpace(line[i:])
		}
		return line, ""
	}
	var b strings.Builder
	for i := 1; i < len(line); i++ {
		if line[i] == '"' {
			return b.String(), strings.TrimSpace(line[i+1:])
		}
		if line[i] == '\\' && i+1 < len(line) {
			i++
		}
		b.WriteByte(line[i])
	}
	return b.String(), ""
}
