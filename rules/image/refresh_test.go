package image

import (
	"slices"
	"strings"
	"testing"

	"forge/engine/digest"
	"forge/engine/step"
	"forge/engine/tree"
)

func TestWhatTheInitramfsIsMadeFrom(t *testing.T) {
	root := func(changed []string) *tree.Tree {
		var entries []tree.Entry
		for _, name := range []string{"etc/kernel/postinst.d/initramfs-tools", "boot/vmlinuz-1", "boot/initrd.img-1"} {
			entries = append(entries, tree.NewFile(name, digest.Of([]byte("old")), false))
		}
		for _, name := range changed {
			entries = append(entries, tree.NewFile(name, digest.Of([]byte("new")), false))
		}
		made, err := tree.Of(entries...)
		if err != nil {
			t.Fatal(err)
		}
		return made
	}
	// From the files that changed to those of them that the new initramfs sees; none if it is not made again.
	for changed, want := range map[string]string{
		"etc/nccl.conf":                                    "",
		"boot/initrd.img-1 etc/nccl.conf":                  "",
		"etc/modprobe.d/a.conf etc/nccl.conf":              "etc/modprobe.d/a.conf",
		"etc/mdadm/mdadm.conf etc/nccl.conf":               "etc/mdadm/mdadm.conf",
		"etc/initramfs-tools/hooks/a etc/nccl.conf":        "etc/initramfs-tools/hooks/a etc/nccl.conf",
		"boot/initrd.img-1 etc/modprobe.d/a.conf usr/logo": "boot/initrd.img-1 etc/modprobe.d/a.conf usr/logo",
	} {
		a := refreshInput{initramfs, &step.Step{}, &step.Step{}}
		x := &step.Exec{Inputs: map[*step.Step]*tree.Tree{a.Settled: root(nil), a.Root: root(strings.Fields(changed))}}
		input, err := a.Run(t.Context(), x)
		if err != nil {
			t.Fatal(err)
		}
		seen := slices.DeleteFunc(strings.Fields(changed), func(name string) bool {
			e, _ := input.Lookup(name)
			return e.Content != digest.Of([]byte("new"))
		})
		if got := strings.Join(seen, " "); got != want || want == "" && len(input.Entries()) > 0 {
			t.Errorf("after a change to %s: got %q, want %q", changed, got, want)
		}
	}
}
