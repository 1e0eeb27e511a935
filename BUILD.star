workspace(name = "forge", package_paths = ["examples"])

go_modules(name = "modules", mod = "go.mod", sum = "go.sum")

# The go command finds its modules in the tree above, and needs no network.
GO_SETUP = """
export GOPROXY="file://$PWD/forge-out/modules" GOFLAGS="-trimpath -buildvcs=false -modcacherw" GOTOOLCHAIN=local CGO_ENABLED=0
"""

genrule(
    name = "forge",
    srcs = ["go.mod", "go.sum", ":modules"] + glob(
        ["cmd/forge/**", "engine/**", "rules/**"],
        exclude = ["**/*_test.go", "**/testdata/**"],
    ),
    outs = ["forge"],
    cmd = GO_SETUP.replace("$", "$$") + "go build -ldflags=-s -o $@ ./cmd/forge 2>&1 | sed '/^go: downloading /d'",
    executable = True,
    host_tools = ["go"],
)

write_file(name = "go_test", content = "set -e" + GO_SETUP + 'exec go test "$@"\n')

sh_test(
    name = "test",
    src = ":go_test",
    args = ["./..."],
    # The tests also check the examples and the manual.
    data = [":modules", "cmd", "engine", "rules"] + glob(
        ["go.*", "*.md", "BUILD.star", "forge.lock", "docs", "examples"],
        exclude_directories = False,
    ),
    host_tools = ["go"],
    timeout = 1500,
)
