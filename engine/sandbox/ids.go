package sandbox

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// idCount is how many ids the superuser can use: up to nobody, 65534, and one more.
	idCount = 65536
	// subordinateCount is how many of them are not the user's own.
	subordinateCount = idCount - 1
)

// superuserCapabilities are enough to install packages. They leave out
// CAP_SYS_ADMIN, which could make an input writable, and CAP_SYS_PTRACE, which
// could make the worker do so.
var superuserCapabilities = []uintptr{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_KILL,
	unix.CAP_SETGID, unix.CAP_SETUID, unix.CAP_SETPCAP, unix.CAP_SETFCAP, unix.CAP_MKNOD,
	unix.CAP_SYS_CHROOT, unix.CAP_NET_BIND_SERVICE, unix.CAP_AUDIT_WRITE,
}

func workerCapabilities() []uintptr {
	return append([]uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_DAC_READ_SEARCH}, superuserCapabilities...)
}

// limitChildren keeps this thread's capabilities from the programs it starts.
func limitChildren() error {
	for c := uintptr(0); ; c++ {
		if slices.Contains(superuserCapabilities, c) {
			continue
		}
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, c, 0, 0, 0); err == unix.EINVAL {
			break // past the last one that this kernel knows
		} else if err != nil {
			return os.NewSyscallError("drop capability", err)
		}
	}
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return os.NewSyscallError("capget", err)
	}
	// This empties the ambient set too.
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	return os.NewSyscallError("capset", unix.Capset(&header, &sets[0]))
}

// mapOwnIDs asks for the id maps that this process may write itself. That is
// none for an ordinary user who needs the superuser.
func mapOwnIDs(attr *syscall.SysProcAttr, superuser bool) {
	switch {
	case !superuser:
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: UserID, HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: UserID, HostID: os.Getegid(), Size: 1}}
		// Capabilities reach only the files of mapped ids, and under sudo the
		// cache may lie in another user's private folder.
		if isMachineRoot() {
			attr.UidMappings = append(attr.UidMappings, syscall.SysProcIDMap{ContainerID: UserID + 1, HostID: 1, Size: math.MaxInt32})
			attr.GidMappings = attr.UidMappings
		}
	case os.Geteuid() == 0:
		attr.UidMappings = []syscall.SysProcIDMap{{Size: idCount}}
		attr.GidMappings = attr.UidMappings
		attr.GidMappingsEnableSetgroups = true
	}
}

// IDMap describes which ids of this machine stand for the owners of files in a Machine.
func IDMap() string {
	users, _ := os.ReadFile("/etc/subuid")
	groups, _ := os.ReadFile("/etc/subgid")
	return fmt.Sprintln(os.Geteuid(), os.Getegid(), string(users), string(groups))
}

// isMachineRoot reports whether we are root outside any user namespace that has fewer ids.
func isMachineRoot() bool {
	ids, _ := os.ReadFile("/proc/self/uid_map")
	return os.Geteuid() == 0 && os.Getegid() == 0 && strings.Contains(string(ids), strconv.Itoa(math.MaxUint32))
}

// mapSubordinateIDs makes us id 0 in the namespace of pid, and our subordinate
// ids the rest.
func mapSubordinateIDs(pid int) error {
	me, err := user.LookupId(strconv.Itoa(os.Geteuid()))
	if err != nil {
		return fmt.Errorf("map subordinate ids: %w", err)
	}
	for _, m := range []struct {
		tool, table string
		own         int
	}{{"newuidmap", "/etc/subuid", os.Geteuid()}, {"newgidmap", "/etc/subgid", os.Getegid()}} {
		table, _ := os.ReadFile(m.table) // a missing table grants nothing
		first, ok := subordinateRange(string(table), me)
		if !ok {
			return fmt.Errorf("map subordinate ids: %s gives %s no range of %d ids, which files with owners need; "+
				"as root, run usermod --add-subuids FIRST-LAST --add-subgids FIRST-LAST %[2]s with an unused range", m.table, me.Username, subordinateCount)
		}
		tool, err := exec.LookPath(m.tool)
		if err != nil {
			return fmt.Errorf("map subordinate ids: %s is not on PATH; install the package uidmap (shadow-utils on some systems)", m.tool)
		}
		args := strings.Fields(fmt.Sprintln(pid, 0, m.own, 1, 1, first, subordinateCount))
		if out, err := exec.Command(tool, args...).CombinedOutput(); err != nil {
			return fmt.Errorf("map subordinate ids: %s: %w", bytes.TrimSpace(out), err)
		}
	}
	return nil
}

// subordinateRange returns the start of the first range in a subuid(5) table
// that belongs to u and is large enough.
func subordinateRange(table string, u *user.User) (first int, ok bool) {
	for line := range strings.Lines(table) {
		owner, span, _ := strings.Cut(strings.TrimSpace(line), ":")
		var count int
		_, err := fmt.Sscanf(span, "%d:%d", &first, &count)
		if err == nil && (owner == u.Username || owner == u.Uid) && count >= subordinateCount {
			return first, true
		}
	}
	return 0, false
}
