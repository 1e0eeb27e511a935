package system

import (
	"slices"
	"strings"
	"testing"

	"forge/engine/step"
	"forge/engine/store"
	"forge/engine/tree"
)

// FuzzAccounts adds a user to a base whose files of accounts hold anything.
func FuzzAccounts(f *testing.F) {
	f.Add("root:x:0:0:root:/root:/bin/bash\n# note\n", "root:*:1:0:99999:7:::\n", "root:x:0:\nvideo:x:44:a,b\r\n", "video:*::\n")
	f.Add("ops:secret:1000:1000::/home/ops:\n+::::::", "", "video:x:1000:\nshadow:x:42:", "")
	s, err := store.Open(f.Context(), store.Dir(f.TempDir()))
	if err != nil {
		f.Fatal(err)
	}
	defer s.Close()
	x := &step.Exec{Services: &step.Services{Store: s}}
	f.Fuzz(func(t *testing.T, passwd, shadow, groups, gshadow string) {
		edit := func(root *tree.Tree) *editor { return newEditor(t.Context(), x, root) }
		e := edit(tree.Empty())
		for name, text := range map[string]string{"etc/passwd": passwd, "etc/shadow": shadow, "etc/group": groups, "etc/gshadow": gshadow, "bin/bash": "#"} {
			if text != "" {
				e.put(e.file(name, []byte(text)))
			}
		}
		base, err := e.result(nil)
		if err != nil {
			t.Fatal(err)
		}
		e = edit(base)
		ops := user{Account: Account{Login: "ops", Groups: []string{"video"}, PasswordHash: "$6$hash"}, UID: anyID, Sudo: noSudo}
		root, err := e.result(addAccounts(e, nil, []user{ops}))
		if err != nil {
			t.Log(err)
			return
		}
		before, after := readAccounts(edit(base)), readAccounts(edit(root))
		if after.passwd.named("ops") == nil || after.shadow.named("ops")[passwordColumn] != ops.PasswordHash {
			t.Errorf("the user or the password is missing: %q, %q", after.passwd.rows, after.shadow.rows)
		}
		if members := after.group.named("video")[membersColumn]; !slices.Contains(strings.Split(members, ","), "ops") {
			t.Errorf("the group has the members %q", members)
		}
		if len(after.passwd.rows) < len(before.passwd.rows) {
			t.Errorf("%q became %q", before.passwd.rows, after.passwd.rows)
		}
	})
}
