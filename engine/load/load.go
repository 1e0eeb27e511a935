// Package load evaluates BUILD.star files into declared targets. It reads the workspace and nothing else.
package load

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"go.starlark.net/resolve"
	"go.starlark.net/starlark"
	"go.starlark.net/syntax"

	"forge/engine/label"
	"forge/engine/rule"
	"forge/engine/suggest"
	"forge/engine/text"
	"forge/engine/workspace"
)

// DefaultMaxSteps is a few seconds of Starlark. Declaring 100,000 targets in one file takes under 5 million.
const DefaultMaxSteps = 200_000_000

// Options are the choices that loading depends on.
type Options struct {
	Defines  map[string]string
	Presets  map[string]string // like Defines, which override them, but nothing has to read them
	MaxSteps uint64            // of one file or one rule implementation
	Print    func(line string) // for Starlark's print; called concurrently
}

// Package is an evaluated BUILD.star.
type Package struct {
	Name    string
	Dir     string  // relative to the workspace's root
	Targets []*Decl // in the order declared
	// Files holds the build file and all that it loaded or read, relative to the workspace's root.
	Files  []string
	Globs  []string // the patterns that its calls of glob include
	byName map[string]*Decl
}

// Target returns the target with the given name, or nil.
func (p *Package) Target(name string) *Decl { return p.byName[name] }

// Decl is one call of a rule.
type Decl struct {
	Label  label.Label
	Rule   *rule.Rule
	Values []rule.Value // in step with Rule.Attrs
	Tags   []string
	Stack  starlark.CallStack
}

// Loader evaluates each file at most once. It is safe for concurrent use.
type Loader struct {
	Workspace *workspace.Workspace
	ctx       context.Context // kept, since Starlark's callbacks take none
	language  *Language
	options   Options

	mu       sync.Mutex
	packages map[string]func() (*Package, error)
	asked    map[string]bool // names given to option()

	// Loaded files are few and shared, so one is evaluated at a time. That makes a cycle among them plain to see.
	moduleMu sync.Mutex
	modules  map[string]*module
}

// New returns a Loader for ws, whose PackagePaths it sets from the root's workspace() call.
func New(ctx context.Context, ws *workspace.Workspace, language *Language, options Options) (*Loader, error) {
	l := &Loader{
		Workspace: ws, ctx: ctx, language: language, options: options,
		packages: map[string]func() (*Package, error){}, asked: map[string]bool{}, modules: map[string]*module{},
	}
	if err := l.readWorkspaceCall(); err != nil {
		return nil, At(nil, err)
	}
	return l, nil
}

// Package returns the package with the given name.
func (l *Loader) Package(name string) (*Package, error) {
	l.mu.Lock()
	load, ok := l.packages[name]
	if !ok {
		load = sync.OnceValues(func() (*Package, error) { return l.loadPackage(name) })
		l.packages[name] = load
	}
	l.mu.Unlock()
	return load()
}

func (l *Loader) loadPackage(name string) (*Package, error) {
	dir, err := l.Workspace.Locate(name)
	if err != nil {
		return nil, err
	}
	pkg := &Package{Name: name, Dir: dir, byName: map[string]*Decl{}}
	f := &file{loader: l, path: path.Join(dir, workspace.BuildFile), pkg: name, dir: dir, declares: pkg}
	if _, err := f.exec(); err != nil {
		return nil, err
	}
	slices.Sort(f.read)
	pkg.Files = slices.Compact(f.read)
	return pkg, nil
}

// CheckDefines reports a --define that no file loaded so far has read.
func (l *Loader) CheckDefines() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(l.options.Defines)) {
		if !l.asked[name] {
			hint := suggest.Hint(name, slices.Collect(maps.Keys(l.asked)))
			return &Error{Err: fmt.Errorf("--define %s: nothing that was loaded calls option(%q)%s", name, name, hint)}
		}
	}
	return nil
}

// file is the state of one file while it is evaluated.
type file struct {
	loader   *Loader
	path     string
	pkg, dir string   // the package that it lies in
	declares *Package // nil in a loaded file
	chain    []string // the loaded files that led here, this one last
	read     []string
}

const fileKey = "forge.file"

// currentFile returns the file that thread is evaluating.
func currentFile(thread *starlark.Thread, caller string) (*file, error) {
	f, ok := thread.Local(fileKey).(*file)
	if !ok {
		return nil, fmt.Errorf("%s: cannot be called from a rule's implementation", caller)
	}
	return f, nil
}

// Thread returns a Starlark thread that obeys the loader's limit and ends with its context. Call done afterwards.
func (l *Loader) Thread() (thread *starlark.Thread, done func() bool) {
	thread = &starlark.Thread{
		Print: func(t *starlark.Thread, message string) {
			l.options.Print(t.CallFrame(1).Pos.String() + ": " + message)
		},
		OnMaxSteps: func(t *starlark.Thread) {
			t.Cancel(fmt.Sprintf("over the limit of %d steps (--max-starlark-steps)", l.options.MaxSteps))
		},
	}
	thread.SetMaxExecutionSteps(l.options.MaxSteps)
	return thread, context.AfterFunc(l.ctx, func() { thread.Cancel("interrupted") })
}

// readText returns a text file of the workspace, and notes that this file depends on it.
func (f *file) readText(p string) (string, error) {
	f.read = append(f.read, p)
	data, err := f.loader.Workspace.Files.ReadFile(f.loader.Workspace.Abs(p))
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("there is no file %s", p)
	} else if err != nil {
		return "", err
	}
	return text.Decode(p, data)
}

func (f *file) parse() (*syntax.File, error) {
	source, err := f.readText(f.path)
	if err != nil {
		return nil, err
	}
	parsed, err := dialect().Parse(f.path, source, 0)
	if bad, ok := errors.AsType[syntax.Error](err); ok && strings.Contains("\n"+source, "\n<<<<<<<") {
		bad.Msg = "a merge conflict is unresolved"
		return nil, bad
	}
	return parsed, err
}

func (f *file) exec() (starlark.StringDict, error) {
	parsed, err := f.parse()
	if err != nil {
		return nil, At(nil, err)
	}
	if at := workspaceCall(parsed); at >= 0 && f.path == workspace.BuildFile {
		parsed.Stmts = slices.Delete(parsed.Stmts, at, at+1)
	}
	names := f.loader.language.names
	program, err := starlark.FileProgram(parsed, names.Has)
	if list, ok := errors.AsType[resolve.ErrorList](err); ok {
		if name, undefined := strings.CutPrefix(list[0].Msg, "undefined: "); undefined && !strings.Contains(name, " ") {
			list[0].Msg += suggest.Hint(name, append(names.Keys(), starlark.Universe.Keys()...))
		}
	}
	if err != nil {
		return nil, At(nil, err)
	}
	thread, done := f.loader.Thread()
	defer done()
	thread.SetLocal(fileKey, f)
	thread.Load = func(_ *starlark.Thread, name string) (starlark.StringDict, error) { return f.load(name) }
	globals, err := program.Init(thread, names)
	if err != nil {
		return nil, At(nil, err)
	}
	globals.Freeze()
	for _, name := range globals.Keys() {
		if value, ok := globals[name].(Exportable); ok {
			value.Export(name)
		}
	}
	return globals, nil
}

// Exportable is a value that takes its name from the first global variable that holds it, as rules and providers do.
type Exportable interface{ Export(name string) }

// Caller returns the loader and the package of the file that thread is evaluating, for the built-in called name.
func Caller(thread *starlark.Thread, name string) (l *Loader, pkg string, err error) {
	f, err := currentFile(thread, name)
	if err != nil {
		return nil, "", err
	}
	return f.loader, f.pkg, nil
}
