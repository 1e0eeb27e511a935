package workspace

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"

	"forge/engine/stamp"
	"forge/engine/step"
	"forge/engine/tree"
)

// Source is the step that copies a file or folder of the workspace into the store. Later steps see only that copy, so
// an edit during the build cannot file a result under the wrong key.
type Source struct {
	Workspace *Workspace `key:"-"`
	Path      string
	Folder    bool
	Stamp     stamp.Stamp `key:"-"` // as loading saw it
}

// Traits implements step.Action's optional method.
func (Source) Traits() step.Traits { return step.Traits{Kind: step.Probe} }

// Run implements step.Action. A file is taken through links; in a folder, links stay links.
func (a Source) Run(ctx context.Context, x *step.Exec) (*tree.Tree, error) {
	if !a.Folder {
		if content, ok := x.Files.Known(a.Workspace.Abs(a.Path), a.Stamp); ok {
			return tree.Of(tree.NewFile(path.Base(a.Path), content, a.Stamp.IsExecutable()))
		}
		e, err := a.file(x, path.Base(a.Path), a.Path)
		if err != nil {
			return nil, err
		}
		return tree.Of(e)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	r := folderReader{Source: a, x: x, group: group, tree: tree.NewBuilder()}
	group.Go(func() error { return r.read(ctx, ".") })
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return r.tree.Tree(), nil
}

func (a Source) file(x *step.Exec, name, from string) (tree.Entry, error) {
	content, s, err := x.Files.Digest(a.Workspace.Abs(from), x.Store.Put)
	return tree.NewFile(name, content, s.IsExecutable()), err
}

type folderReader struct {
	Source
	x     *step.Exec
	group *errgroup.Group
	mu    sync.Mutex
	tree  *tree.Builder
}

func (r *folderReader) read(ctx context.Context, dir string) error {
	children, err := r.x.Files.ReadDir(r.Workspace.Abs(path.Join(r.Path, dir)))
	for i := 0; i < len(children) && err == nil; i++ {
		if err = context.Cause(ctx); err == nil {
			err = r.add(ctx, path.Join(dir, children[i].Name()), children[i].Type())
		}
	}
	return err
}

func (r *folderReader) add(ctx context.Context, name string, kind fs.FileMode) (err error) {
	from := path.Join(r.Path, name)
	if r.Workspace.Hidden(from) {
		return nil
	}
	var e tree.Entry
	switch kind {
	case 0:
		e, err = r.file(r.x, name, from)
	case fs.ModeSymlink:
		e = tree.NewSymlink(name, "")
		e.Target, err = r.x.Files.ReadLink(r.Workspace.Abs(from))
	case fs.ModeDir:
		e = tree.NewDir(name)
		if read := func() error { return r.read(ctx, name) }; !r.group.TryGo(read) {
			err = read()
		}
	default:
		err = fmt.Errorf("%s is not a file, folder or link", from)
	}
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.tree.Put(e)
}
