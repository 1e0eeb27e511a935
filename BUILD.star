workspace(name = "forge", package_paths = ["examples"])

load(".ci/release.star", "GO_SETUP", "go_command", "release")

go_modules(name = "modules", mod = "go.mod", sum = "go.sum")

SOURCES = glob(["cmd/forge/**", "engine/**", "rules/**"], exclude = ["**/*_test.go", "**/testdata/**"])

go_command(
    name = "forge",
    srcs = SOURCES,
    outs = ["forge"],
    cmd = "go build -ldflags=-s -o $@ ./cmd/forge",
    executable = True,
)

release(name = "release", version = read_env("cmd/forge/cli/RELEASE")["VERSION"], host_forge = ":forge", sources = SOURCES)

write_file(name = "go_test", content = "set -e" + GO_SETUP + 'exec go test "$@"\n')

sh_test(
    name = "test",
    src = ":go_test",
    args = ["./..."],
    # The tests also check the examples and the manual.
    data = [":modules", "cmd", "engine", "rules"] + glob(
        ["go.*", "*.md", "BUILD.star", "forge.lock", ".ci", "docs", "examples"],
        exclude_directories = False,
    ),
    host_tools = ["go"],
    timeout = 1500,
)
