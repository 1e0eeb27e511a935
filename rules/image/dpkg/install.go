package dpkg

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"forge/engine/action/command"
	"forge/engine/sandbox"
	"forge/engine/step"
	"forge/engine/tree"
	"forge/rules/image/guest"
)

// Install runs dpkg on uncompressed packages, and returns the whole root. It makes no initramfs and no module index, which
// dpkg would make again for each package that has a part in them, and drops any initramfs that the base can make anew.
type Install struct {
	Base    *step.Step
	Debs    []*step.Step
	Done    *step.Step // those of Debs that Base has, because they were installed first
	InBase  []string   // further packages that are wanted, and that an earlier install brought
	Last    []string   // packages to unpack after the others, so that dpkg counts shared files as theirs
	Debconf []string
	Remove  []string
	Timeout time.Duration `key:"-"` // for each run of dpkg
	Epoch   int64
}

// Traits implements the optional part of step.Action.
func (Install) Traits() step.Traits { return step.Traits{Cost: 10 * time.Second} }

// Run implements step.Action.
func (a Install) Run(ctx context.Context, x *step.Exec) (*tree.Tree, error) {
	todo, err := readPackages(ctx, x, a.Debs)
	if err != nil {
		return nil, err
	}
	if len(todo) == 0 && a.Base == nil {
		return tree.Empty(), nil
	}
	todo = slices.DeleteFunc(todo, func(p *pkg) bool { return x.Tree(a.Done).Has(p.fileName()) })
	root := WithoutInitramfs(x.Tree(a.Base))
	done, err := installedIn(ctx, x, root, nil)
	if err != nil {
		return nil, err
	}
	for _, name := range a.InBase {
		// With no database, the base was stripped of it and cannot tell.
		if len(done) > 0 && named(done, name) == nil && named(todo, name) == nil {
			return nil, fmt.Errorf("the base has had %s removed, and packages wants it; keep it in the base, or list it in provided", name)
		}
	}
	for _, name := range a.Last {
		if p := named(todo, name); p != nil {
			todo = append(without(todo, []*pkg{p}), p)
		}
	}
	var first []*pkg
	if !root.Has("usr/bin/dpkg") {
		if named(todo, "dpkg") == nil {
			return nil, errors.New("neither the packages nor a base hold dpkg; use apt_packages with essential = True, or give a base")
		}
		first = bootstrap(todo)
		if root, err = extract(ctx, x, root, first); err != nil {
			return nil, err
		}
	}
	jobs, err := a.jobs(x, first, order(slices.Concat(done, first), without(todo, first)))
	if err != nil {
		return nil, err
	}
	stubs := Stubs(x, named(slices.Concat(done, todo), "dkms") != nil)
	stubs["usr/local/sbin/depmod"] = "#!/bin/sh\n"
	return guest.Edit{Root: root, Jobs: jobs, Timeout: a.Timeout, Epoch: a.Epoch, Stubs: stubs, Remove: a.Remove}.Apply(ctx, x)
}

// Stubs returns the files that keep packages from acting as they would on a running system.
func Stubs(x *step.Exec, dkms bool) map[string]string {
	files := map[string]string{"usr/sbin/policy-rc.d": "#!/bin/sh\nexit 101\n"} // start no service
	if dkms {
		// DKMS would sign with a key that it makes up, and that no firmware trusts.
		files["etc/dkms/framework.conf.d/zz-forge.conf"] = fmt.Sprintf("sign_file=/nonexistent\nparallel_jobs=%d\n", x.Jobs.Size())
	}
	return files
}

// jobs installs the packages that dpkg itself needs, answers the questions, and installs the rest.
func (a Install) jobs(x *step.Exec, first []*pkg, rest []batch) (jobs []*command.Job, err error) {
	for i, b := range append([]batch{{first, true}}, rest...) {
		if len(b.pkgs) > 0 {
			job, err := b.job()
			if err != nil {
				return nil, err
			}
			jobs = append(jobs, job)
		}
		if i == 0 && len(a.Debconf) > 0 {
			const program, file = "debconf-set-selections", sandbox.Base + "/debconf"
			job := guest.NewJob(program, program, file)
			if job.Files, err = guest.OneFile(x.Store, file, []byte(strings.Join(a.Debconf, "\n")+"\n")); err != nil {
				return nil, err
			}
			jobs = append(jobs, job)
		}
	}
	// A package that was not built with Debian's helpers may not ask for this.
	return append(jobs, guest.NewJob("ldconfig", "/bin/sh", "-ec", "if command -v ldconfig; then ldconfig; fi")), nil
}

func (b batch) job() (job *command.Job, err error) {
	// Settle judges the files that packages share, because dpkg refuses even equal ones.
	force := "--force-unsafe-io,overwrite,confdef,confold"
	if b.circular {
		force += ",depends"
	}
	job = guest.NewJob("dpkg", "dpkg", force, "--abort-after=1", "--install")
	job.Env = map[string]string{"INITRD": "No"}
	var debs []tree.Entry
	for _, p := range b.pkgs {
		name := sandbox.Base + "/debs/" + p.Name + ".deb"
		job.Argv = append(job.Argv, name)
		debs = append(debs, tree.NewFile(name, p.deb.Content, false))
	}
	job.Files, err = tree.Of(debs...)
	return job, err
}
