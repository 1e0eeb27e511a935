package archive

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io/fs"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"forge/engine/tree"
)

// A tree holds a POSIX ACL as the kernel does, in one of these xattrs. A tar file may hold it so too, or as text in a
// record of its own. GNU tar reads the first with --xattrs and the second with --acls.
const (
	AccessACL  = "system.posix_acl_access"
	DefaultACL = "system.posix_acl_default"
)

const xattrRecord = "SCHILY.xattr."

var aclRecords = [...]struct{ xattr, record string }{{AccessACL, "SCHILY.acl.access"}, {DefaultACL, "SCHILY.acl.default"}}

// An aclEntry is Linux's posix_acl_xattr_entry. The xattr is aclVersion and then the entries, in little-endian order.
type aclEntry struct {
	Tag, Permissions uint16
	ID               uint32
}

const (
	aclVersion = "\x02\x00\x00\x00"
	noID       = ^uint32(0)
	namedUser  = 0x02
	namedGroup = 0x08
)

// aclTags names each tag, at the position of its bit.
var aclTags = [...]string{"user", "user", "group", "group", "mask", "other"}

// Records returns the PAX records that hold xattrs.
func Records(xattrs []tree.Xattr) map[string]string {
	if len(xattrs) == 0 {
		return nil
	}
	records := map[string]string{}
	for _, x := range xattrs {
		records[xattrRecord+x.Name] = x.Value
	}
	for _, acl := range aclRecords {
		if text := aclText(records[xattrRecord+acl.xattr]); text != "" {
			records[acl.record] = text
		}
	}
	return records
}

// xattrsOf undoes Records.
func xattrsOf(records map[string]string) (xattrs []tree.Xattr, err error) {
	for key, value := range records {
		if name, ok := strings.CutPrefix(key, xattrRecord); ok {
			xattrs = append(xattrs, tree.Xattr{Name: name, Value: value})
		}
	}
	for _, acl := range aclRecords {
		if records[acl.record] == "" || records[xattrRecord+acl.xattr] != "" {
			continue
		}
		entries, err := parseACL(records[acl.record])
		if err != nil {
			return nil, err
		}
		// Three entries for access only repeat the mode.
		if len(entries) > 3 || acl.xattr == DefaultACL {
			value, _ := binary.Append([]byte(aclVersion), binary.LittleEndian, entries) // entries have a fixed size
			xattrs = append(xattrs, tree.Xattr{Name: acl.xattr, Value: string(value)})
		}
	}
	return xattrs, nil
}

// aclText spells an ACL's xattr as getfacl --numeric does. It returns "" for any other value.
func aclText(value string) string {
	body, ok := strings.CutPrefix(value, aclVersion)
	entries := make([]aclEntry, len(body)/binary.Size(aclEntry{}))
	if _, err := binary.Decode([]byte(body), binary.LittleEndian, entries); !ok || err != nil {
		return ""
	}
	var text strings.Builder
	for _, e := range entries {
		bit := bits.TrailingZeros16(e.Tag)
		if bit >= len(aclTags) {
			return ""
		}
		id := ""
		if e.Tag == namedUser || e.Tag == namedGroup {
			id = fmt.Sprint(e.ID)
		}
		fmt.Fprintf(&text, "%s:%s:%s\n", aclTags[bit], id, fs.FileMode(e.Permissions & 7).String()[7:])
	}
	return text.String()
}

// parseACL reads entries of the form tag:who:rwx, to which star and bsdtar add a number if who is a name.
func parseACL(text string) (entries []aclEntry, err error) {
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == ',' }) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Split(strings.TrimSpace(line), ":")
		bit := slices.Index(aclTags[:], fields[0])
		if bit < 0 || len(fields) < 3 || fields[1] != "" && fields[0] != "user" && fields[0] != "group" {
			return nil, fmt.Errorf("%q is not an entry of a POSIX ACL", line)
		}
		e := aclEntry{Tag: 1 << bit, ID: noID}
		if who := fields[1]; who != "" {
			if len(fields) > 3 {
				who = fields[3]
			}
			id, err := strconv.ParseUint(who, 10, 32)
			if err != nil {
				return nil, fmt.Errorf("its ACL has %q with no number, and names differ between systems; make the archive with tar --xattrs", line)
			}
			e.Tag, e.ID = e.Tag<<1, uint32(id)
		}
		for i, letter := range "xwr" {
			if strings.ContainsRune(fields[2], letter) {
				e.Permissions |= 1 << i
			}
		}
		entries = append(entries, e)
	}
	slices.SortFunc(entries, func(a, b aclEntry) int { return cmp.Or(cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.ID, b.ID)) })
	return entries, nil
}
