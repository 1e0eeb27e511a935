// Package text reads and rewrites the files that people write by hand.
package text

import (
	"fmt"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns the text of the file called name. It is UTF-8, unless a byte-order mark says otherwise.
func Decode(name string, data []byte) (string, error) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), data)
	if err != nil {
		return "", fmt.Errorf("%s is not UTF-8 text; save it as UTF-8", name)
	}
	return string(decoded), nil
}

// Replace writes a file of the user's so that a crash leaves the old text or the new. A link and the mode stay.
func Replace(name string, data []byte) error {
	if real, err := filepath.EvalSymlinks(name); err == nil {
		name = real
	}
	return renameio.WriteFile(name, data, 0o666, renameio.WithTempDir(filepath.Dir(name)))
}
