// Package check finds what would break a GPU stack, without a GPU and without running anything from it.
package check

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"forge/rules/format/elf"
	"forge/rules/format/elf/ldso"
	"forge/rules/format/elf/sysroot"
	"forge/rules/nccl/ncclinfo"
)

// A Subject is something to inspect.
type Subject struct {
	Root *sysroot.Root
	// File, if set, is the one file of Root to report on.
	File string
	// Env and Dir are what an image or the running system gives its programs.
	Env map[string]string
	Dir string
	// Strict takes Root for a whole system that must have NCCL, and assumes no library beyond Options.HostLibs.
	Strict bool
}

// An inspection is the state of one call of Inspect.
type inspection struct {
	Subject
	ctx      context.Context
	options  Options
	required requirements
	loader   *ldso.Loader
	report   Report
	files    inventory

	// partial is true for a package or a folder of libraries, whose dependencies lie elsewhere.
	partial  bool
	arch     elf.Arch
	copies   map[*ldso.Object]*Library
	settings map[*Library]settings
	// used are the copies that some consumer loads; visited are all the objects that one does.
	used    []*Library
	visited map[*ldso.Object]bool
	loads   map[loadKey]bool
	drivers map[*ldso.Object]ncclinfo.Version
	// libcudas are those that each copy gets in some process. The zero Component stands for none.
	libcudas        map[*Library][]Component
	winningLibcudas []*ldso.Loaded
	assumed         map[string]bool
}

// Inspect reports on s. The error is for bad options or a subject that cannot be read, never for a finding.
func Inspect(ctx context.Context, s Subject, options Options) (*Report, error) {
	required, err := options.parse()
	if err != nil {
		return nil, err
	}
	s.Env = overlay(s.Env, options.Env)
	in := &inspection{
		Subject: s, ctx: ctx, options: options, required: required, arch: required.arch, loader: ldso.New(s.Root),
		copies: map[*ldso.Object]*Library{}, visited: map[*ldso.Object]bool{},
		drivers: map[*ldso.Object]ncclinfo.Version{}, libcudas: map[*Library][]Component{}, assumed: map[string]bool{},
		settings: map[*Library]settings{}, loads: map[loadKey]bool{},
		// Scripts get empty lists, not nulls.
		report: Report{Libraries: []*Library{}, Loads: []Load{}, Driver: []Component{}, Configs: []Config{},
			Findings: []Finding{}, Warnings: []string{}, Notes: []string{}},
	}
	if s.File != "" {
		err = in.inspectFile()
	} else {
		err = in.inspectRoot()
	}
	if err != nil {
		return nil, err
	}
	if len(in.copies) == 0 && len(in.report.Findings) == 0 && (s.Strict || options.demandsNCCL()) {
		in.fail(NoNCCL, nil, "there is no NCCL or RCCL library", "add libnccl.so.2 or librccl.so.1 to the root")
	}
	in.report.OK = len(in.report.Findings) == 0
	return &in.report, ctx.Err()
}

func (in *inspection) inspectRoot() error {
	in.recognise()
	if err := in.scan(); err != nil {
		return err
	}
	for _, o := range in.files.objects {
		if err := in.ctx.Err(); err != nil {
			return err
		}
		in.addCopy(o)
	}
	in.checkLinks()
	in.checkRecords()
	in.checkSettings()
	for _, c := range in.consumers() {
		if err := in.ctx.Err(); err != nil {
			return err
		}
		in.checkConsumer(c)
	}
	if len(in.used) == 0 && len(in.copies) > 0 {
		if !in.partial && len(in.report.Findings) == 0 {
			first := in.report.Libraries[0]
			in.fail(NoNCCL, []string{first.Path}, fmt.Sprintf("nothing can load %s: no search path has %s", first, first.Soname),
				in.howToReach(first.Path, first.Soname))
		}
		in.used = in.report.Libraries
	}
	in.checkDriverStack()
	in.checkRequirements()
	if len(in.assumed) > 0 {
		in.note("taken to come from the host: %s", strings.Join(slices.Sorted(maps.Keys(in.assumed)), " "))
	}
	return nil
}

// recognise works out the root's processor, and whether it is a whole system.
func (in *inspection) recognise() {
	var own elf.Arch
	if shell, err := in.loader.Open("/bin/sh"); err == nil {
		own = shell.Arch
	} else if i := slices.IndexFunc(architectures(), func(a elf.Arch) bool { return in.loader.Libc(a) != nil }); i >= 0 {
		own = architectures()[i]
	}
	in.partial = !in.Strict && in.loader.Libc(own) == nil && !in.Root.IsSystem("/")
	if in.arch == (elf.Arch{}) {
		in.arch = own
	}
}

// fail records a finding, unless another consumer has already met the same.
func (in *inspection) fail(kind Kind, files []string, message, fix string) {
	if !slices.ContainsFunc(in.report.Findings, func(f Finding) bool { return f.Message == message }) {
		in.report.Findings = append(in.report.Findings, Finding{kind, message, fix, append([]string{}, files...)})
	}
}

func (in *inspection) warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(in.report.Warnings, warning) {
		in.report.Warnings = append(in.report.Warnings, warning)
	}
}

func (in *inspection) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(in.report.Notes, note) {
		in.report.Notes = append(in.report.Notes, note)
	}
}

// list joins up to a few items, and counts the rest.
func list(items []string) string {
	const shown = 6
	if len(items) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], ", "), len(items)-shown)
	}
	return strings.Join(items, ", ")
}
