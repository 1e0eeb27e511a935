// Command forge builds the targets that BUILD.star files declare.
package main

import "forge/cmd/forge/cli"

func main() { cli.Main() }
