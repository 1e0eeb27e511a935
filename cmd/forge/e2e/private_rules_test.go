package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"forge/engine/label"
	"forge/engine/lock"
	"forge/engine/plan/graph"
	"forge/engine/plan/load"
	"forge/engine/plan/userrule"
	folder "forge/engine/plan/workspace"
	"forge/engine/remote/remotetest"
	"forge/engine/rule"
	"forge/engine/step"
	"forge/engine/store/stamp"
	"forge/rules"
	"forge/rules/package/apt/apttest"
)

// ruleSamples holds the attributes of one target of each rule and macro. They may name the targets of samplesNeed.
var ruleSamples = map[string]string{
	"filegroup":       `srcs = ["f"]`,
	"write_file":      `content = "x"`,
	"symlinks":        `links = {"a": "b"}`,
	"relocate":        `src = "f"`,
	"merge":           `srcs = ["f"]`,
	"genrule":         `outs = ["o"], cmd = "true"`,
	"sh_test":         `src = "f"`,
	"go_modules":      `mod = "f", sum = "f"`,
	"tar":             `srcs = ["f"]`,
	"deb":             `package = "pkg", srcs = ["f"], version = "1", maintainer = "A <a@example.invalid>", description = "d"`,
	"http_file":       `urls = ["file:///f"], sha256 = SUM`,
	"unpack":          `src = ":package"`,
	"nccl_deb":        `version = "2.28.9", cuda = "13.0", sha256 = SUM`,
	"nccl_wheel":      `version = "2.28.9", cuda = "13", sha256 = SUM`,
	"nccl_conda":      `version = "2.25.1.1", build = "h_0", sha256 = SUM`,
	"nccl_tarball":    `version = "2.27.7", cuda = "12.9", sha256 = SUM`,
	"rccl_deb":        `version = "2.27.7.70202-86~22.04", sha256 = SUM`,
	"extract_libs":    `src = ":package"`,
	"extract_headers": `src = ":package"`,
	"symlink_soname":  `src = "f"`,
	"nccl_config":     `settings = {"NCCL_DEBUG": "INFO"}`,
	"nccl_check":      `root = ":root"`,
	"apt_repo":        `url = "mirror://test", suite = "/", keyring = "key.asc"`,
	"debian_repos":    `suite = "trixie"`,
	"ubuntu_repos":    `suite = "noble"`,
	"nvidia_driver":   `repos = [":repo"], branch = "590", kernel_modules = "none"`,
	"user":            `login = "ops"`,
	"apt_packages":    `repos = [":repo"], packages = ["dash"]`,
	"conda_env":       `lock = "explicit.txt"`,
	"python_env":      `root = ":root", wheels = ["f"]`,
	"rootfs":          `base = ":root"`,
	"image_tools":     `repos = [":repo"]`,
	"squashfs":        `src = ":root"`,
	"live_iso":        `root = ":root", tools = ":tools"`,
	"netboot":         `root = ":root"`,
	"boot_entry":      `title = "x", src = "f", uefi = "f"`,
	"signed_modules":  `root = ":root", key = "key", certificate = "f"`,
	"boot_test":       `iso = ":iso", cmd = "true"`,
	"nccl_source":     `src = "f", gpus = ["sm_90"], toolkit = "f", compiler = "f"`,
	"oci_image":       `root = ":root"`,
	"oci_index":       `images = [":image"]`,
	"oci_pull":        `image = "registry.invalid/x@sha256:" + SUM`,
	"sbom":            `root = ":root"`,
	"nccl":            `version = "2.28.9", cuda = "13.0", sha256 = SUM, headers = True, headers_sha256 = SUM`,
}

const samplesNeed = `
SUM = "0" * 64
nccl_deb(name = "package", version = "2.28.9", cuda = "13.0", sha256 = SUM)
rootfs(name = "root", base = "f")
oci_image(name = "image", root = ":root")
image_tools(name = "tools", repos = [":repo"])
live_iso(name = "iso", root = ":root", tools = ":tools")
# It reads none of its dependency's trees, as a rule that copies text from a provider would not.
reader = rule(lambda ctx: ctx.actions.write("o", ""), attrs = {"dep": attr.label()})
`

func TestEveryRuleObeysNoRemoteCache(t *testing.T) {
	language, err := load.NewLanguage(rules.All(), userrule.Functions(rules.All()))
	check(t, err)
	var names []string
	for _, r := range language.Rules {
		names = append(names, r.Name)
	}
	for _, macro := range language.Macros {
		names = append(names, macro.Name())
	}
	targets := samplesNeed
	for _, name := range names {
		attrs, ok := ruleSamples[name]
		if !ok {
			t.Fatalf("add a target of %s to ruleSamples", name)
		}
		for _, tag := range []string{"no-remote-cache", "no-remote"} {
			targets += fmt.Sprintf("%[1]s(name = 'private_%[1]s_%[2]s', tags = [%[2]q], %[3]s)\n", name, tag, attrs)
			targets += fmt.Sprintf("reader(name = 'private_reader_%[1]s_%[2]s', dep = ':private_%[1]s_%[2]s')\n", name, tag)
		}
	}
	w := newAptWorkspace(t, apttest.Repo{Packages: apttest.Packages(imageToolsIndex + "nvidia-driver-cuda 590.1")}, targets)
	w.write("f", "")
	w.write("explicit.txt", "@EXPLICIT\nfile:///noarch/python-3-0.conda#"+strings.Repeat("0", 64))
	w.ok("lock")

	ws := &folder.Workspace{Root: w.root, Files: stamp.NewObserver(nil)}
	loader, err := load.New(t.Context(), ws, language, load.Options{Limits: load.DefaultLimits()})
	check(t, err)
	all, err := label.ParsePattern("//:all", "")
	check(t, err)
	g, err := graph.Load(loader, []label.Pattern{all}, graph.Options{})
	check(t, err)
	check(t, g.Analyze(rule.Settings{}, func() (*lock.File, error) { return lock.Parse(w.read(lock.FileName)) }))
	for _, n := range g.Requested {
		check(t, n.Unpinned)
		if !strings.HasPrefix(n.Label.Name, "private_") {
			if n.Tree.Private {
				t.Errorf("%s is private, though only its users are tagged", n.Label)
			}
			continue
		}
		if !n.Tree.Private {
			t.Errorf("the tree of %s may be shared", n.Label)
		}
		// Through the inputs, to meet a step that the rule made without its context.
		for todo, seen := slices.Clone(n.Steps), map[*step.Step]bool{}; len(todo) > 0; todo = todo[1:] {
			s := todo[0]
			if _, source := s.Action.(folder.Source); seen[s] || source || s.Owner != n.Label {
				continue
			}
			if !s.Private {
				t.Errorf("%s may be shared", s)
			}
			seen[s], todo = true, append(todo, s.Inputs...)
		}
	}
}

func TestWhatAPrivateRuleForwardsStaysHere(t *testing.T) {
	t.Parallel()
	fake := remotetest.NewFake()
	w := newWorkspace(t, map[string]string{"tree/key": "secret tree", "provided/key": "secret provider", "BUILD.star": `
Info = provider()
forward = rule(lambda ctx: ctx.attr.src, attrs = {"src": attr.label()})
offer = rule(lambda ctx: Info(tree = ctx.attr.src, text = "secret text"), attrs = {"src": attr.label()})
relay = rule(lambda ctx: ctx.attr.src[Info], attrs = {"src": attr.label()})
def _take(ctx):
    info = ctx.attr.src[Info]
    return ctx.actions.merge([ctx.actions.relocate(info.tree, to = "x"), ctx.actions.write("text", info.text)])
take = rule(_take, attrs = {"src": attr.label()})

forward(name = "forwarded", src = "tree", tags = ["no-remote-cache"])
tar(name = "packed", srcs = [":forwarded"])
offer(name = "offered", src = "provided", tags = ["no-remote"])
relay(name = "relayed", src = ":offered")
take(name = "taken", src = ":relayed")
write_file(name = "open", content = "for everyone")
`})
	w.build("--remote-cache="+fake.Serve(t, "http"), "//:all")
	w.wantListing("forge-out/forwarded", "key")
	w.wantListing("forge-out/taken", "text, x/key")
	if serverHolds(fake, "secret") || !serverHolds(fake, "for everyone") || fake.Requests()["PUT ac"] != 1 {
		t.Error("the server should hold //:open alone")
	}
}

func TestAnswersAboutBuildFilesHoldNoPassword(t *testing.T) {
	t.Parallel()
	const address = `URL = "http://me:hunter2@127.0.0.1:1/x?token=hunter2" + option("more", "")` + "\n"
	w := newWorkspace(t, map[string]string{"BUILD.star": address + `
print(URL)
http_file(name = "file", urls = [URL])
write_file(name = "text", content = "x" * 300 + " " + URL + "\nmore")
symlinks(name = "link", links = {"a": URL})
mine = rule(lambda ctx: [], doc = URL, attrs = {"a": attr.string(default = URL, values = [URL], doc = URL), "b": attr.string_dict()})
mine(name = "mine", b = {URL: URL})
`})
	hidden := func(o outcome, want string) {
		t.Helper()
		if out := o.stdout + o.stderr; strings.Contains(out, "hunter2") || !strings.Contains(out, want) {
			t.Errorf("want %q and no password in:\n%s", want, out)
		}
	}
	hidden(w.ok("query", "--json"), `"http://127.0.0.1:1/x"`)
	hidden(w.ok("graph", "--json"), `"http://127.0.0.1:1/x"`)
	hidden(w.ok("doc", "//:mine"), `= "http://127.0.0.1:1/x"`)
	w.ok("build", "//:text", "//:link")
	hidden(w.ok("explain", "--define", "more=x", "//:text", "//:link"), "the same but for")
	w.write("one/f", "http://me:hunter2-a@127.0.0.1/")
	w.write("two/f", "http://me:hunter2-b@127.0.0.1/")
	hidden(w.run("diff", "one", "two"), "first at line 1")
	for _, mistake := range []string{"fail(URL)", "{}[URL]", "int(URL)", "read_env(URL)", "glob([URL])", "filegroup(name = 'x', srcs = [URL])", "write_file(name = URL)"} {
		w.write("BUILD.star", address+mistake)
		hidden(w.fails(2, nil, "build", "--json", "//:x"), "http://127.0.0.1:1/x")
	}
}
