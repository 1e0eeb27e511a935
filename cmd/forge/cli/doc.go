package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"forge/engine/doc"
	"forge/engine/graph"
	"forge/engine/label"
	"forge/engine/session"
	"forge/engine/suggest"
)

func (a *app) docCommand() *cobra.Command {
	var markdown bool
	cmd := &cobra.Command{
		Use:   "doc [RULE | LABEL]",
		Short: "Describe a rule, macro or function",
		Long:  "Describe a rule, macro or function, or list them all. Given a label, describe that target's rule, which may be your own.",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			lang, err := language()
			if err != nil {
				return err
			}
			topics := doc.Topics(lang)
			switch {
			case markdown:
				_, err := os.Stdout.WriteString(reference(cmd.Root(), topics))
				return err
			case len(args) == 0:
				var lines []string
				for _, t := range topics {
					lines = append(lines, fmt.Sprintf("%-18s %s", t.Name, t.Summary()))
				}
				return show(a, topics, lines)
			case label.Is(args[0]):
				return a.docOfTarget(args[0])
			}
			names := topicNames(topics)
			if at := slices.Index(names, args[0]); at >= 0 {
				return a.showTopic(topics[at])
			}
			return usagef("nothing is called %q%s", args[0], suggest.Hint(args[0], names))
		},
		ValidArgsFunction: func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			lang, err := language()
			if err != nil {
				return nil, cobra.ShellCompDirectiveError
			}
			return topicNames(doc.Topics(lang)), cobra.ShellCompDirectiveNoFileComp
		},
	}
	cmd.Flags().BoolVar(&markdown, "markdown", false, "print the whole reference of commands and rules")
	return cmd
}

func topicNames(topics []doc.Topic) []string {
	names := make([]string, len(topics))
	for i, t := range topics {
		names[i] = t.Name
	}
	return names
}

func (a *app) showTopic(t doc.Topic) error { return show(a, t, []string{strings.TrimSpace(t.Text())}) }

func (a *app) docOfTarget(target string) error {
	return a.withSession(func(_ context.Context, s *session.Session) error {
		g, err := s.Load([]string{target}, graph.Options{Manual: true})
		if err != nil {
			return err
		}
		if len(g.Requested) != 1 || g.Requested[0].IsSource() {
			return usagef("%s must name one target", target)
		}
		return a.showTopic(doc.OfRule(g.Requested[0].Rule))
	})
}

// reference returns docs/reference.md.
func reference(root *cobra.Command, topics []doc.Topic) string {
	var b strings.Builder
	b.WriteString("# Reference\n\nWritten by `forge doc --markdown`. `forge doc NAME` and `forge help COMMAND` show the same text.\n")
	b.WriteString("\n## Commands\n\nExit codes: 0 success; 1 a step, check or test failed; 2 bad usage or a bad build file; 130 interrupted.\n")
	b.WriteString("Progress and errors go to standard error. Every command takes these flags:\n" + flagTable(root.PersistentFlags()))
	var describe func(*cobra.Command)
	describe = func(parent *cobra.Command) {
		for _, cmd := range parent.Commands() {
			if cmd.HasAvailableSubCommands() && cmd.Name() != "completion" {
				describe(cmd)
			} else if cmd.IsAvailableCommand() {
				fmt.Fprintf(&b, "\n### %s\n\n`%s %s`\n\n%s\n%s", cmd.CommandPath(), parent.CommandPath(), cmd.Use,
					strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short+".")), flagTable(cmd.LocalNonPersistentFlags()))
			}
		}
	}
	describe(root)
	kind := ""
	for _, t := range topics {
		if t.Kind != kind {
			kind = t.Kind
			fmt.Fprintf(&b, "\n## %s%ss\n", strings.ToUpper(kind[:1]), kind[1:])
			if kind == "rule" {
				b.WriteString("\nEvery rule also takes `name` and `tags`. An attribute with no default shown is empty, zero or false.\n")
			}
		}
		b.WriteString("\n" + t.Markdown())
	}
	return b.String()
}

func flagTable(set *pflag.FlagSet) string {
	rows := ""
	set.VisitAll(func(f *pflag.Flag) {
		if f.Hidden || f.Name == "help" {
			return
		}
		value, usage := pflag.UnquoteUsage(f)
		name := strings.TrimSpace("--" + f.Name + " " + value)
		if f.Shorthand != "" {
			name = "-" + f.Shorthand + ", " + name
		}
		if !slices.Contains([]string{"", "0", "0s", "false", "[]"}, f.DefValue) {
			usage += " (default " + f.DefValue + ")"
		}
		rows += "| `" + name + "` | " + doc.Cell(usage) + " |\n"
	})
	if rows == "" {
		return ""
	}
	return "\n| flag | |\n|---|---|\n" + rows
}

// release is the version of this source.
const release = "0.1.0"

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print forge's version",
		Long:  "Print forge's version. Binaries with the same step version share cached results.",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			v := struct {
				Version string `json:"version"`
				Steps   string `json:"step_version"`
			}{release, codeVersion()}
			return show(a, v, []string{fmt.Sprintf("forge %s (step version %s, %s, %s)", v.Version, v.Steps[:12], runtime.Version(), runtime.GOARCH)})
		},
	}
}
