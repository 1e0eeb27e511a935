package archive

import (
	"slices"
	"strings"
	"testing"

	"forge/engine/tree"
)

// What getfattr shows of a file of mode 0600 after setfacl -m u:1234:rw.
const kernelACL = "\x02\x00\x00\x00" + "\x01\x00\x06\x00\xff\xff\xff\xff" + "\x02\x00\x06\x00\xd2\x04\x00\x00" +
	"\x04\x00\x00\x00\xff\xff\xff\xff" + "\x10\x00\x06\x00\xff\xff\xff\xff" + "\x20\x00\x00\x00\xff\xff\xff\xff"

func TestACLAsText(t *testing.T) {
	const gnu = "user::rw-\nuser:1234:rw-\ngroup::---\nmask::rw-\nother::---\n"
	acl := []tree.Xattr{{Name: AccessACL, Value: kernelACL}}
	if got := Records(acl)["SCHILY.acl.access"]; got != gnu {
		t.Errorf("wrote %q", got)
	}
	for text, want := range map[string][]tree.Xattr{
		gnu: acl, "user::rw-,group::---,other::---,user:alice:rw-:1234,mask::rw-": acl, "user::rw-\ngroup::r--\nother::r--\n": nil,
	} {
		if got, err := xattrsOf(map[string]string{"SCHILY.acl.access": text}); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
	if _, err := xattrsOf(map[string]string{"SCHILY.acl.default": "user:alice:rw-"}); err == nil || !strings.Contains(err.Error(), "alice") {
		t.Errorf("a name alone gave %v", err)
	}
	// Only a user or a group has a number. One on the mask must not make it the entry for everyone.
	for _, entry := range []string{"mask:1:rwx", "other:1:rwx"} {
		if got, err := parseACL(entry); err == nil || !strings.Contains(err.Error(), "not an entry") {
			t.Errorf("%s gave %v, %v", entry, got, err)
		}
	}
}

// FuzzACL reads its input as the text of an ACL, and as the kernel's xattr.
func FuzzACL(f *testing.F) {
	f.Add("user::rw-,group::---,other::---,user:alice:rw-:1234 #effective:r--\nmask::rw-")
	f.Add(kernelACL)
	f.Fuzz(func(t *testing.T, input string) {
		const record = "SCHILY.acl.default"
		if _, err := parseACL(aclText(input)); err != nil {
			t.Errorf("forge cannot read what it wrote: %v", err)
		}
		xattrs, err := xattrsOf(map[string]string{record: input})
		if err != nil || len(xattrs) == 0 || xattrs[0].Value == aclVersion {
			return
		}
		text := Records(xattrs)[record]
		if again, err := xattrsOf(map[string]string{record: text}); err != nil || len(again) != 1 || Records(again)[record] != text {
			t.Errorf("%q is written as %q, which reads as %q, %v", input, text, again, err)
		}
	})
}
