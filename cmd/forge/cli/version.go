package cli

import (
	_ "embed"
	"fmt"
	"runtime"
	"strings"

	"github.com/spf13/cobra"
)

// releaseFile is the line VERSION=x.y.z, which the root's BUILD.star reads too.
//
//go:embed RELEASE
var releaseFile string

func release() string { return strings.TrimSpace(strings.TrimPrefix(releaseFile, "VERSION=")) }

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print forge's version",
		Long:  "Print forge's version. Binaries with the same step version share cached results.",
		Args:  takes(0),
		RunE: func(*cobra.Command, []string) error {
			v := struct {
				Version string `json:"version"`
				Steps   string `json:"step_version"`
			}{release(), codeVersion()}
			return show(a, v, []string{fmt.Sprintf("forge %s (step version %s, %s, %s)", v.Version, v.Steps[:12], runtime.Version(), runtime.GOARCH)})
		},
	}
}
