//go:build system

package e2e

import (
	"strings"
	"testing"
)

// guestScript boots Debian's kernel with forge, make and busybox. The test then owns a kernel whose memory it may
// exhaust.
const guestScript = `
apt-get download -qq $(apt-cache depends linux-image-cloud-amd64 | awk '/Depends/ { print $2 }') busybox-static
for deb in *.deb; do dpkg-deb -x $deb packages; done
mkdir -p guest/bin guest/dev guest/proc guest/sys guest/new
cp $(find packages -name busybox -type f -perm -100) $(command -v forge) $(command -v make) guest/bin
ldd guest/bin/forge guest/bin/make | grep -o '[[:space:]]/[^ ]*' | sort -u | xargs cp -L --parents -t guest
chmod +x guest/init guest/test
(cd guest && find . | bin/busybox cpio -o -H newc) >initrd
timeout 600 qemu-system-x86_64 -smp 2 -m 1536 -nographic -no-reboot -nic none -kernel packages/boot/vmlinuz-* -initrd initrd \
	-append 'console=ttyS0 loglevel=0 panic=-1' </dev/null
`

// TestSystemContainerMemory needs the package qemu-system-x86.
func TestSystemContainerMemory(t *testing.T) {
	needLong(t)
	w := newWorkspace(t, map[string]string{
		// The sandbox cannot leave the kernel's initial root.
		"guest/init": `#!/bin/busybox sh
/bin/busybox --install -s /bin; mount -t tmpfs root /new
for file in /*; do [ $file = /new ] || cp -a $file /new; done
exec switch_root /new /test`,
		"guest/test": `#!/bin/sh
export PATH=/bin HOME=/home; mount -t proc proc /proc; mount -t devtmpfs dev /dev; mount -t sysfs sys /sys
mount -t cgroup2 groups /sys/fs/cgroup; cd /sys/fs/cgroup
echo +memory >cgroup.subtree_control; mkdir box; echo 300M >box/memory.max; echo $$ >box/cgroup.procs; cd /work
forge build -j 3 //:greedy; echo "greedy: $?"
forge build -j 3 //:declared; echo "declared: $?"
forge build //:greedy; echo "default: $?"`,
		"guest/work/Makefile": "all: a b c\na b c: ; dd if=/dev/zero of=/dev/null bs=150M count=20",
		"guest/work/BUILD.star": `[
    genrule(name = name, srcs = ["Makefile"], outs = ["x"], cmd = "make -s; : >$@", host_tools = ["make"], memory_per_job = memory)
    for name, memory in [("greedy", ""), ("declared", "200MB")]
]`,
	})
	console := toolOutput(t, w.root, "sh", "-ec", guestScript)
	for _, want := range []string{"out of memory", "memory_per_job", "greedy: 1", "declared: 0", "default: 0"} {
		if !strings.Contains(console, want) {
			t.Fatalf("no %q in:\n%s", want, console)
		}
	}
}
