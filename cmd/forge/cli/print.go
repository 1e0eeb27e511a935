package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"forge/engine/report"
)

// show prints a command's result on standard output: value with --json, and else lines.
func show[T any](a *app, value T, lines []string) error {
	if a.flags.json {
		return printJSON(value)
	}
	return printLines(lines...)
}

func printLines(lines ...string) error {
	if len(lines) == 0 {
		return nil
	}
	_, err := os.Stdout.WriteString(report.Printable(strings.Join(lines, "\n")) + "\n")
	return err
}

func printJSON[T any](value T) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return fmt.Errorf("print the result: %w", err)
	}
	return nil
}
