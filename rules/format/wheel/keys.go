package wheel

import (
	"fmt"

	"github.com/pelletier/go-toml/v2/unstable"
)

// maxKeys bounds the keys of one package of a pylock.toml, and those outside all packages. The TOML library compares each
// key with all others of these. A package with a hundred wheels has under a thousand.
const maxKeys = 10_000

// checkKeys applies maxKeys. It leaves errors of syntax for the decoder to report.
func checkKeys(name string, document []byte) error {
	var outside, inPackage int
	count := &outside
	var p unstable.Parser
	p.Reset(document)
	for p.NextExpression() {
		e := p.Expression()
		key := e.Key()
		key.Next()
		switch {
		case e.Kind == unstable.KeyValue:
		case string(key.Node().Data) != "packages":
			count = &outside
		case key.IsLast():
			inPackage = 0
			fallthrough
		default:
			count = &inPackage
		}
		*count += keysIn(e)
		if *count > maxKeys {
			return fmt.Errorf("%s:%d: more than %d keys are in one package, or outside all [[packages]]", name, p.Shape(key.Node().Raw).Start.Line, maxKeys)
		}
	}
	return nil
}

// keysIn counts a table or an array in an array as a key too.
func keysIn(n *unstable.Node) (count int) {
	for children := n.Children(); children.Next(); {
		child := children.Node()
		isNested := n.Kind == unstable.Array && (child.Kind == unstable.Array || child.Kind == unstable.InlineTable)
		if child.Kind == unstable.Key || isNested {
			count++
		}
		count += keysIn(child)
	}
	return count
}
