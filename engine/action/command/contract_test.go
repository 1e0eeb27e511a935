package command

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"forge/engine/digest"
	"forge/engine/label"
	"forge/engine/rule"
	"forge/engine/sandbox/gpu"
	"forge/engine/sandbox/gpu/gputest"
	"forge/engine/sandbox/host"
	"forge/engine/step"
	"forge/engine/tree"
)

// lookAround prints what is the same on every machine.
const lookAround = `
echo "shell: ${0##*/} $SHELLOPTS"
env | grep -vE '^(_|PWD|OLDPWD|SHLVL)=' | sort
echo "umask $(umask); input $(cat | wc -c)"
find . -mindepth 1 ! -path './forge-out*' -printf '%p %y %m %T@ %l\n' | sort
find forge-out -printf '%p %y %m\n' | sort
cd forge-out/p/t
echo a >plain; echo b >program; echo c >undeclared; chmod 600 plain; chmod 4710 program; ln -s /abs link; mkdir -m 700 dir/sub; ln plain dir/same
`

// lookAtSandbox adds what only a sandbox fixes.
const lookAtSandbox = `
cd /forge/work
echo "$(pwd) $(uname -n) $(id -u):$(id -g)"
echo descriptors $(ls /proc/self/fd)
grep -E '^(CapEff|CapAmb|CapBnd|SigBlk|Seccomp):' /proc/self/status
echo network $(sed -n 's/:.*//p' /proc/net/dev | grep -w lo)
for dir in /dev /forge /tmp; do echo $dir: $(ls -A $dir); done
for path in / /forge /tmp /dev/shm . top p p/in forge-out forge-out/p/dep forge-out/p/t; do test ! -w $path || echo writable $path; done
for path in /sys /run /home /root /var; do test ! -e $path || echo visible $path; done
`

// surroundings describes all that the contract stands for: what commands see, how their outputs are taken, and their key.
func surroundings(t *testing.T) string {
	var text strings.Builder
	command := Command{
		Script: lookAround, Env: map[string]string{"OWN": "own", "TZ": "own"}, Program: "p/tool", Epoch: 1000,
		OutDir: "forge-out/p/t", Outs: []string{"plain", "program", "link", "dir/", "dir/sub"},
	}
	for _, place := range []string{"on the host", "in a root", "with a compiler cache", "with a GPU", "without a sandbox", "on a worker"} {
		fmt.Fprintf(&text, "== %s\n", place)
		b := newBench(t, place == "without a sandbox")
		j := &Job{Command: command, Verbose: true, Inputs: []tree.Part{
			b.part(".", "top", ""), b.part("p", "in", "", "tool", ""), b.part("forge-out/p/dep", "made", ""),
			{At: "p", Tree: must(tree.Of(tree.NewSymlink("link", "in")))},
		}}
		j.Host, j.HostTools = must(hostStep().Action.Run(t.Context(), b.Exec)), tree.Empty()
		switch place {
		case "on the host":
			j.HostTools = must(probe{Tools: []string{"/bin/sh"}}.Run(t.Context(), b.Exec))
			j.Script += lookAtSandbox + "cat /etc/passwd /etc/group /etc/hosts /etc/hostname"
			fmt.Fprintln(&text, "system folders", host.SystemFolders)
		case "in a root":
			root, system := borrowSystem()
			must(0, root.Put(tree.NewFile("usr/sbin/bash", digest.Of(nil), true))) // the host's is mounted over it
			must(b.Store.PutBytes(nil))
			j.Root, j.Attached, j.Host, j.HostTools = root.Tree(), system, nil, nil
			j.Script += lookAtSandbox
		case "with a compiler cache":
			j.CompilerCache = "name"
		case "with a GPU":
			t.Setenv(gpu.RootVariable, gputest.New(t, "580.1", "/usr/lib64", "H100", "H100").Root)
			t.Setenv(gpu.VisibleVariable, "0,1")
			j.GPUs, j.Folders = 1, []tree.Part{b.part("/opt/env", "tool", "")}
			j.Script += lookAtSandbox + "find /forge/driver /opt/env ! -writable | sort"
		case "without a sandbox":
			j.Script = strings.Replace(j.Script, "| sort", `| sed 's,[^=: ]*/sandbox-[^/]*,SCRATCH,g' | sort`, 1)
		case "on a worker":
			remote := must(j.onWorkerTools(b.Services, newWorker("", []string{"/opt/bin/tool"}).Path))
			fmt.Fprintln(&text, strings.Join(remote.Argv[:len(remote.Argv)-1], "\n"), remote.Env, remote.Dir, remote.OutDir, remote.Inputs.Blob())
			continue
		}
		outputs, err := j.Run(t.Context(), b.Exec)
		if err != nil {
			t.Fatalf("%s: %v\n%s", place, err, &b.log)
		}
		text.WriteString(b.log.String())
		for _, e := range outputs.Entries() {
			fmt.Fprintf(&text, "output %s: %s %o %d:%d %d %q %q %v\n", e.Path, e.Kind, e.Mode, e.UID, e.GID, e.Content.Size, e.Target, e.LinkGroup, e.Xattrs)
		}
	}
	command.Script, command.Timeout, command.MemoryPerJob = "true", time.Minute, 1<<30
	c := &rule.Context{Label: label.Label{Package: "p", Name: "t"}}
	s := must(New(c, "run", Spec{Command: command, HostTools: []string{"cc"}, Inputs: []Input{{Name: "//p:in", Dir: "p", Tree: &step.Step{}}}}))
	key := s.KeyText("the hash of forge's sources", func(*step.Step) digest.Blob { return tree.Empty().Blob() })
	return text.String() + "== key\n" + strings.Replace(key, contract, "CONTRACT", 1)
}

// The results of commands outlive an upgrade, which is only right while commands are run in the same way.
func TestContractChangesWithWhatCommandsSee(t *testing.T) {
	gputest.NeedSysfs(t)
	const record = "testdata/contract.txt"
	got := surroundings(t)
	if want, _ := os.ReadFile(record); got != string(want) {
		f := must(os.CreateTemp("", "contract"))
		must(f.WriteString(got))
		must(0, f.Close())
		t.Fatalf("commands see something else now; compare %s with %s, and if that is meant, copy it there", f.Name(), record)
	}
	if sum := digest.Of([]byte(got)).Digest.Short(); !strings.HasSuffix(contract, " "+sum) {
		t.Errorf("%s has changed, so the constant contract must end in %s; that reruns every user's commands", record, sum)
	}
}
