package check

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"forge/rules/format/elf"
	"forge/rules/format/elf/ldso"
	"forge/rules/nccl/ncclinfo"
)

// A consumer is something that loads NCCL.
type consumer struct {
	name string
	// object is nil for code that only calls dlopen.
	object *ldso.Object
	// python is true for what runs inside Python, and site is its package folder, if it has one.
	python bool
	site   string
	// named is true if the user asked for it, so that it must find NCCL.
	named bool
}

func objectConsumer(o *ldso.Object, named bool) consumer {
	site := siteOf(o.Path)
	return consumer{name: o.Path, object: o, site: site, python: site != "" && o.Library, named: named}
}

func (in *inspection) consumers() []consumer {
	users := in.users()
	if len(in.options.Consumers) == 0 {
		users = append(users, consumer{name: "a plain dlopen"})
		for _, site := range in.files.sites {
			if in.hasPathfinder(site) || in.wheel(site) != "" {
				users = append(users, pathfinderConsumer(site, false))
			}
		}
		return users
	}
	var consumers []consumer
	for _, name := range in.options.Consumers {
		found, err := in.namedConsumers(path.Join("/", name), users)
		if err != nil {
			in.fail(BadConsumer, []string{name}, fmt.Sprintf("consumer %s: %v", name, err),
				"name a program, library, Python file or folder by its path inside the root")
		}
		consumers = append(consumers, found...)
	}
	return consumers
}

func (in *inspection) namedConsumers(name string, users []consumer) ([]consumer, error) {
	real, entry, err := in.Root.Resolve(name)
	if err != nil {
		return nil, fmt.Errorf("%s is not in the root", real)
	}
	under := func(dir string) []consumer {
		return slices.DeleteFunc(slices.Clone(users), func(c consumer) bool {
			return !strings.HasPrefix(c.name, strings.TrimSuffix(dir, "/")+"/")
		})
	}
	var found []consumer
	o, err := in.loader.Open(real)
	switch site := siteOf(real + "/"); {
	case entry.Mode.IsDir():
		found = under(real)
		if len(found) == 0 && site == "" {
			return nil, errors.New("nothing in the folder needs NCCL or RCCL")
		}
	case err == nil && !isInterpreter(name):
		return []consumer{objectConsumer(o, true)}, nil
	case err == nil || errors.Is(err, elf.ErrNotELF) && in.isPythonScript(real):
		for _, site := range in.sitesFor(name) {
			found = append(append(found, under(site)...), pathfinderConsumer(site, true))
		}
	default:
		return nil, err
	}
	if len(found) == 0 {
		found = append(found, pathfinderConsumer(siteOf(real+"/"), true))
	}
	return found, nil
}

// users returns the ELF files that need NCCL, directly or through others. Programs come first and then the libraries
// that nothing needs, so that each of the rest is met where it is really loaded.
func (in *inspection) users() []consumer {
	names := map[*ldso.Object][]string{}
	for base, paths := range in.files.libraries {
		for _, file := range paths {
			if o, err := in.loader.Open(file); err == nil {
				names[o] = append(names[o], base)
			}
		}
	}
	leadsToNCCL, needed := map[string]bool{}, map[string]bool{}
	uses := map[*ldso.Object]bool{}
	for grew := true; grew; {
		grew = false
		for _, o := range in.files.objects {
			if !uses[o] && (in.copies[o] != nil || slices.ContainsFunc(o.Needed, func(name string) bool {
				return leadsToNCCL[path.Base(name)] || isStandardName(name)
			})) {
				uses[o], grew = true, true
				for _, name := range append(names[o], o.Soname) {
					leadsToNCCL[name] = true
				}
				for _, name := range o.Needed {
					needed[path.Base(name)] = true
				}
			}
		}
	}

	var users []consumer
	for _, o := range in.files.objects {
		if uses[o] && (in.copies[o] == nil || in.copies[o].Static) && !inStubsFolder(o.Path) && !isPluginName(o.Path) {
			users = append(users, objectConsumer(o, false))
		}
	}
	rank := func(c consumer) int {
		switch {
		case !c.object.Library:
			return 0
		case !needed[cmp.Or(c.object.Soname, path.Base(c.name))]:
			return 1
		}
		return 2
	}
	slices.SortStableFunc(users, func(a, b consumer) int { return rank(a) - rank(b) })
	return users
}

func (in *inspection) checkConsumer(c consumer) {
	arch := in.arch
	switch {
	case c.object != nil && !c.named && in.visited[c.object]:
		return
	case c.object != nil && arch != (elf.Arch{}) && c.object.Arch != arch && in.loader.Libc(c.object.Arch) == nil:
		in.failForeign(c.name, c.object.Arch, arch)
		return
	case c.object != nil:
		arch = c.object.Arch
	case arch == (elf.Arch{}) && len(in.report.Libraries) > 0:
		arch = in.report.Libraries[0].Arch
	}
	// GPU servers have x86-64-v3 or v4. The second run differs only if the first took something built for v4.
	p := in.run(c, arch, 4)
	if slices.ContainsFunc(p.Objects, func(o *ldso.Loaded) bool { return strings.Contains(o.Found, "/x86-64-v4/") }) {
		in.run(c, arch, 3)
	}
}

func (in *inspection) loaderOptions(level int) ldso.Options {
	return ldso.Options{
		LibraryPath: in.Env["LD_LIBRARY_PATH"], Preload: in.Env["LD_PRELOAD"], Tunables: in.Env["GLIBC_TUNABLES"],
		Dir: in.Dir, CPULevel: level,
	}
}

// run loads c as it would be loaded on the GPU machine, and checks the process.
func (in *inspection) run(c consumer, arch elf.Arch, level int) *ldso.Process {
	options := in.loaderOptions(level)
	options.Prefer, options.Fallback = in.hooks(c)
	var p *ldso.Process
	var self *ldso.Loaded
	if c.object != nil && !c.object.Library {
		p = in.loader.Start(c.object, options)
		self = p.Objects[0]
	} else if python := in.interpreter(c.site); python != nil && python.Arch == arch {
		p = in.loader.Start(python, options)
	} else {
		p = in.loader.StartEmpty(arch, options)
	}
	if c.object != nil && c.object.Library {
		self = in.loadLibrary(c, p)
	}
	if c.object == nil || c.named && self != nil && len(in.loadedCopies(p)) == 0 &&
		!slices.ContainsFunc(p.Misses, func(m ldso.Miss) bool { return isNCCLName(m.Name) }) {
		in.dlopenNCCL(c, p, self)
	}

	copies := in.loadedCopies(p)
	for _, loaded := range copies {
		in.checkDriver(p, loaded)
	}
	in.checkLinking(c, p, mark{})
	for _, o := range p.Objects {
		in.visited[o.Object] = true
	}
	for _, loaded := range copies {
		l := in.copies[loaded.Object]
		j := job{inspection: in, consumer: c, process: p, nccl: loaded, library: l, settings: in.settingsOf(l)}
		in.addLoad(l, Load{c.name, l.Path, loaded.Found, reason(loaded), j.checkNetwork()})
	}
	return p
}

// loadLibrary loads a consumer that is a library. Only Python is known to do so with dlopen.
func (in *inspection) loadLibrary(c consumer, p *ldso.Process) *ldso.Loaded {
	open := p.Link
	if c.python {
		open = func(name string) (*ldso.Loaded, ldso.Miss) { return p.Dlopen(name, nil) }
	}
	self, miss := open(c.object.Path)
	in.failRejected(p, miss)
	return self
}

// A loadKey is what makes two loads the same.
type loadKey struct{ consumer, found, reason string }

func (in *inspection) addLoad(l *Library, load Load) {
	if key := (loadKey{load.Consumer, load.Found, load.Reason}); !in.loads[key] {
		in.loads[key] = true
		in.report.Loads = append(in.report.Loads, load)
	}
	if !slices.Contains(in.used, l) {
		in.used = append(in.used, l)
	}
}

func (in *inspection) dlopenNCCL(c consumer, p *ldso.Process, caller *ldso.Loaded) {
	var misses []ldso.Miss
	for _, product := range ncclinfo.Products() {
		if found, miss := p.Dlopen(product.Soname(), caller); found == nil {
			misses = append(misses, miss)
		}
	}
	for _, miss := range misses {
		hasCopy := slices.ContainsFunc(in.report.Libraries, func(l *Library) bool { return l.Product == productOf(miss.Name) })
		if len(miss.Rejected) > 0 && !in.partial || c.named && hasCopy && len(misses) == len(ncclinfo.Products()) {
			in.failMiss(c, p, miss)
		}
	}
}

func (in *inspection) loadedCopies(p *ldso.Process) []*ldso.Loaded {
	return slices.DeleteFunc(slices.Clone(p.Objects), func(o *ldso.Loaded) bool {
		// A search can lead into a folder that the scan left out.
		return !isNCCLName(o.Soname) && !isNCCLName(o.Found) && in.copies[o.Object] == nil || in.addCopy(o.Object) == nil
	})
}

func reason(o *ldso.Loaded) string {
	text := string(o.Via)
	if o.Owner != nil {
		text = fmt.Sprintf("the %s of %s", o.Via, o.Owner.Path)
	}
	if _, after, ok := strings.Cut(o.Found, "/glibc-hwcaps/"); ok {
		text += " on an " + path.Dir(after) + " processor"
	}
	return text
}
