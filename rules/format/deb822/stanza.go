package deb822

import (
	"fmt"
	"strings"
)

// A Field is one field of a stanza. A folded value keeps its newlines.
type Field struct{ Name, Value string }

// Is reports whether the field has the given name, in any case.
func (f Field) Is(name string) bool {
	return len(f.Name) == len(name) && strings.EqualFold(f.Name, name)
}

// Scanner walks the fields of a deb822 text, such as a Packages or Release
// file. Its results are slices of the text, so the 69,000 stanzas of Debian's
// main index are read without a copy.
type Scanner struct {
	Field // the current one
	// First reports whether the field begins a stanza.
	First bool

	text string
	pos  int
	err  error
}

// NewScanner returns a Scanner placed before the first field of text.
func NewScanner(text string) *Scanner {
	return &Scanner{text: strings.TrimPrefix(text, "\ufeff")}
}

// Scan moves to the next field. It returns false at the end and on an error.
func (s *Scanner) Scan() bool {
	s.First = s.pos == 0
	for s.pos < len(s.text) {
		start := s.pos
		line := s.line()
		if isBlank(line) {
			s.First = true
			continue
		}
		if line[0] == '#' {
			continue
		}
		colon := strings.IndexByte(line, ':')
		if colon <= 0 || isIndent(line[0]) {
			s.err = fmt.Errorf("line %d: %.60q is not a field", 1+strings.Count(s.text[:start], "\n"), line)
			return false
		}
		for s.pos < len(s.text) && isIndent(s.text[s.pos]) {
			end := s.pos
			if isBlank(s.line()) {
				s.pos = end
				break
			}
		}
		s.Name, s.Value = line[:colon], strings.TrimSpace(s.text[start+colon+1:s.pos])
		return true
	}
	return false
}

// Err returns the error that stopped Scan, if any.
func (s *Scanner) Err() error { return s.err }

// line consumes one line and returns it without its newline.
func (s *Scanner) line() string {
	rest := s.text[s.pos:]
	n := strings.IndexByte(rest, '\n')
	if n < 0 {
		s.pos = len(s.text)
		return rest
	}
	s.pos += n + 1
	return rest[:n]
}

func isIndent(c byte) bool { return c == ' ' || c == '\t' }

func isBlank(line string) bool {
	return line == "" || line[0] <= ' ' && strings.TrimSpace(line) == ""
}

// Fields are the fields of a control file.
type Fields map[string]string

// Get returns the value of a field, whose name may be in any case, or "".
func (f Fields) Get(name string) string { return f[strings.ToLower(name)] }

// Stanzas returns the fields of each stanza of a text.
func Stanzas(text string) ([]Fields, error) {
	var stanzas []Fields
	s := NewScanner(text)
	for s.Scan() {
		if s.First {
			stanzas = append(stanzas, Fields{})
		}
		stanzas[len(stanzas)-1][strings.ToLower(s.Name)] = s.Value
	}
	return stanzas, s.Err()
}
