package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"forge/engine/build"
	"forge/engine/digest"
	"forge/engine/graph"
	"forge/engine/label"
	"forge/engine/load"
	"forge/engine/output"
	"forge/engine/stamp"
	"forge/engine/step"
)

// Request is what forge build was asked for.
type Request struct {
	Patterns []string
	OutDir   string // absolute, or ""
}

// Target is a requested target whose tree is in forge-out.
type Target struct {
	Label  label.Label
	Digest digest.Digest
}

// Built is the outcome of a Request.
type Built struct {
	Targets []Target
	Written int // how many of them were not in forge-out already
	Result  *build.Result

	stamps    stamp.List
	unvouched bool // whether the stamps leave out something that was written
}

// Build brings the requested targets up to date in forge-out. The Built is never nil.
func (s *Session) Build(ctx context.Context, request Request) (*Built, error) {
	var recall sync.WaitGroup
	recall.Go(func() { _, s.known = results(s.Cache.State(s.indexName(request))) })
	g, err := s.Plan(request.Patterns)
	if recall.Wait(); err != nil {
		return &Built{Result: &build.Result{}}, err
	}
	built, err := s.Deliver(ctx, g.Requested, request.OutDir)
	if s.servers.flush(s.Reporter); err == nil && !s.DryRun && !s.servers.troubled {
		err = s.saveIndex(request, built)
	}
	return built, err
}

// Deliver builds targets and puts them in forge-out, and in outDir if that is not "". The Built is never nil.
func (s *Session) Deliver(ctx context.Context, targets []*graph.Node, outDir string) (*Built, error) {
	built := &Built{Result: &build.Result{}}
	if outDir != "" && len(targets) != 1 {
		return built, &load.Error{Err: fmt.Errorf("--out-dir takes one target, not %d; merge them into one", len(targets))}
	}
	for _, n := range targets {
		if n.IsSource() {
			return built, &load.Error{Err: fmt.Errorf("%s is a source, not a target", n.Label)}
		}
		if err := s.Workspace.CheckOutPath(n.Label); err != nil {
			return built, load.At(n.Decl.Stack, fmt.Errorf("%s: %w", n.Label, err))
		}
	}
	var err error
	built.Result, err = s.Run(ctx, Trees(targets), func(result *build.Result) error {
		if s.DryRun || len(targets) == 0 {
			return nil
		}
		out, err := s.Output(ctx)
		if err != nil {
			return err
		}
		return errors.Join(built.deliver(ctx, out, result, targets, outDir), out.Close())
	})
	return built, err
}

// Output locks forge-out.
func (s *Session) Output(ctx context.Context) (*output.Folder, error) {
	services, err := s.Services(ctx)
	if err != nil {
		return nil, err
	}
	return output.Open(ctx, s.Root, services.Store, s.Reporter, time.Unix(s.Settings.Epoch, 0))
}

func (b *Built) deliver(ctx context.Context, out *output.Folder, result *build.Result, targets []*graph.Node, outDir string) error {
	b.Targets, b.stamps = nil, nil
	for _, n := range targets {
		outcome := result.Of(n.Tree)
		if !outcome.Done() {
			continue
		}
		stamps, wrote, err := out.Put(ctx, n.Label.OutPath(), outcome.Tree)
		if err != nil {
			return err
		}
		if b.stamps = append(b.stamps, stamps...); wrote {
			b.Written++
		}
		if outDir != "" {
			if stamps, err = out.Place(ctx, outDir, n.Label.String(), outcome.Tree); err != nil {
				return err
			}
			b.stamps, b.unvouched = append(b.stamps, stamps...), len(stamps) == 0
		}
		b.Targets = append(b.Targets, Target{n.Label, outcome.Tree.Digest})
	}
	return nil
}

// Owners returns, sorted, the targets that have a step in one of the given states.
func Owners(result *build.Result, states ...build.State) []label.Label {
	owners := []label.Label{}
	for _, o := range result.Outcomes {
		if o.Step.Kind != step.Probe && slices.Contains(states, o.State) {
			owners = append(owners, o.Step.Owner)
		}
	}
	slices.SortFunc(owners, label.Compare)
	return slices.Compact(owners)
}
