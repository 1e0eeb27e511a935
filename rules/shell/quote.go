package shell

import (
	"slices"
	"strconv"
	"strings"

	"forge/engine/command"
)

// A scriptWriter builds a shell script from the user's code and from paths, which it quotes so that they stay text.
type scriptWriter struct {
	strings.Builder
	scanner scanner
}

func (w *scriptWriter) code(text string) { w.WriteString(text) }

// paths writes one word for each path. Inside quotes they join the word that is open, with spaces between them.
func (w *scriptWriter) paths(paths []string) {
	text := strings.Join(paths, " ")
	// Most names need no quotes, and then the script need not be scanned.
	if slices.ContainsFunc(paths, func(p string) bool { return !command.IsPlain(p) }) {
		w.scanner.advance(w.String())
		text = w.scanner.quote(paths)
	}
	w.WriteString(text)
}

// A place is a part of the shell's syntax with quoting rules of its own.
type place uint8

const (
	bare place = iota // also inside ( ) and $( )
	backticks
	singleQuotes
	doubleQuotes
	dollarQuotes // bash's $'...'
	comment
	document    // <<END
	rawDocument // <<'END'
)

// A scanner follows enough of the shell's syntax to tell what place a script has reached.
type scanner struct {
	at   int
	open []place // innermost last
	// documents are announced and not yet ended. Only the first can be open.
	documents []hereDocument
}

type hereDocument struct {
	end   string
	place place
}

func (s *scanner) place() place {
	if len(s.open) == 0 {
		return bare
	}
	return s.open[len(s.open)-1]
}

func (s *scanner) push(p place) { s.open = append(s.open, p) }

func (s *scanner) pop() { s.open = s.open[:max(0, len(s.open)-1)] }

// quote returns paths as they must be written at this place.
func (s *scanner) quote(paths []string) string {
	text := strings.Join(paths, " ")
	switch s.place() {
	case bare, backticks:
		text = command.Join(paths)
	case singleQuotes:
		text = strings.ReplaceAll(text, "'", `'\''`)
	case doubleQuotes:
		text = escape(text, "\\$`\"")
	case dollarQuotes:
		text = escape(text, `\'`)
	case document:
		text = escape(text, "\\$`")
	case comment:
		text = strconv.Quote(text)
	}
	// The shell takes one level of backslashes off what stands between backticks.
	if slices.Contains(s.open, backticks) {
		text = escape(text, "\\$`")
	}
	return text
}

func escape(text, special string) string {
	var b strings.Builder
	for _, c := range []byte(text) {
		if strings.IndexByte(special, c) >= 0 {
			b.WriteByte('\\')
		}
		b.WriteByte(c)
	}
	return b.String()
}

// advance scans what has been added to script since the last call.
func (s *scanner) advance(script string) {
	for s.at < len(script) {
		s.at += s.token(script[:s.at], script[s.at:])
	}
}

// token takes note of the token at the start of rest, and returns its length.
func (s *scanner) token(before, rest string) int {
	c, here := rest[0], s.place()
	switch {
	case c == '\n' && (here == document || here == rawDocument):
		if line := before[strings.LastIndexByte(before, '\n')+1:]; strings.TrimLeft(line, "\t") == s.documents[0].end {
			s.documents = s.documents[1:]
			s.pop()
			s.endLine()
		}
	case c == '\n' && here == comment:
		s.pop()
		s.endLine()
	case c == '`' && slices.Contains(s.open, backticks):
		s.open = s.open[:slices.Index(s.open, backticks)]
	case c == '\\' && (slices.Contains(s.open, backticks) || here != singleQuotes && here != comment && here != rawDocument):
		return 2
	case c == '\'' && (here == singleQuotes || here == dollarQuotes), c == '"' && here == doubleQuotes:
		s.pop()
	case here == singleQuotes || here == dollarQuotes || here == comment || here == rawDocument:
	case c == '`':
		s.push(backticks)
	case strings.HasPrefix(rest, "$(("):
		// Arithmetic, where << announces no document.
		return max(strings.Index(rest, "))")+2, 3)
	case strings.HasPrefix(rest, "$("):
		s.push(bare)
		return 2
	case here == bare || here == backticks:
		return s.bareToken(before, rest)
	}
	return 1
}

func (s *scanner) bareToken(before, rest string) int {
	const separators = " \t\n;&|()<>"
	switch c := rest[0]; {
	case c == '\n':
		s.endLine()
	case c == '\'':
		s.push(singleQuotes)
	case c == '"':
		s.push(doubleQuotes)
	case strings.HasPrefix(rest, "$'"):
		s.push(dollarQuotes)
		return 2
	case c == '(':
		s.push(bare)
	case c == ')' && s.place() == bare:
		s.pop()
	case c == '#' && (before == "" || strings.IndexByte(separators, before[len(before)-1]) >= 0 && before[len(before)-1] != ')'):
		s.push(comment)
	case strings.HasPrefix(rest, "<<<"):
		return 3
	case strings.HasPrefix(rest, "<<"):
		word := strings.TrimLeft(strings.TrimPrefix(rest[2:], "-"), " \t")
		start := len(rest) - len(word)
		if end := strings.IndexAny(word, separators); end >= 0 {
			word = word[:end]
		}
		d := hereDocument{strings.NewReplacer("'", "", `"`, "", `\`, "").Replace(word), document}
		if d.end != word {
			d.place = rawDocument
		}
		s.documents = append(s.documents, d)
		return start + len(word)
	}
	return 1
}

func (s *scanner) endLine() {
	if len(s.documents) > 0 && !slices.Contains(s.open, document) {
		s.push(s.documents[0].place)
	}
}
