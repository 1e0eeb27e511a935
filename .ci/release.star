"""The steps that make a release of forge."""

# The go command finds its modules in the tree of //:modules, and needs no network.
GO_SETUP = """
export GOPROXY="file://$PWD/forge-out/modules" GOFLAGS="-trimpath -buildvcs=false -modcacherw" GOTOOLCHAIN=local CGO_ENABLED=0
"""

def go_command(name, srcs, outs, cmd, **kwargs):
    """A genrule that can run the machine's go on this module."""
    genrule(
        name = name,
        srcs = ["go.mod", "go.sum", ":modules"] + srcs,
        outs = outs,
        cmd = GO_SETUP.replace("$", "$$") + cmd,
        host_tools = ["go"],
        **kwargs
    )

def release(name, version, host_forge, sources):
    """Static archives and Debian packages for amd64 and arm64, with their checksums. Only built when named."""
    manual = {"tags": ["manual"]}
    go_command(
        name = name + "_share",
        srcs = [host_forge, "README.md", "CHANGELOG.md", "docs"],
        outs = ["share/"],
        cmd = """
            forge=$$PWD/$(location %s) work=$$PWD share=$$PWD/$@
            cd "$$share"
            mkdir -p bash-completion/completions zsh/vendor-completions fish/vendor_completions.d man/man1 doc/forge
            "$$forge" completion bash >bash-completion/completions/forge
            "$$forge" completion zsh >zsh/vendor-completions/_forge
            "$$forge" completion fish >fish/vendor_completions.d/forge.fish
            cd "$$work"
            cp -r README.md CHANGELOG.md docs "$$share/doc/forge"
            {
                printf '%%%% FORGE 1 "" "forge %s"\\n# NAME\\nforge - a declarative build engine, with NCCL as a first-class rule\\n'
                "$$forge" doc --markdown | sed '1d; s/^## \\(.*\\)/# \\U\\1/; s/^### /## /'
            } | go tool go-md2man >"$$share/man/man1/forge.1"
        """ % (host_forge, version),
        **manual
    )
    files = []
    for arch in ["amd64", "arm64"]:
        stem = "%s_%s" % (name, arch)
        go_command(
            name = stem + "_bin",
            srcs = sources,
            outs = ["bin/forge"],
            cmd = "GOARCH=%s go build -ldflags=-s -o $@ ./cmd/forge" % arch,
            **manual
        )
        contents = [":%s_bin" % stem, ":%s_share" % name]
        folder = "forge-%s-linux-%s" % (version, arch)
        tar(name = stem + "_tar", srcs = contents, prefix = folder, out = folder + ".tar.gz", **manual)
        deb(
            name = stem + "_deb",
            srcs = contents,
            prefix = "usr",
            package = "forge",
            version = version,
            arch = arch,
            maintainer = "The forge project <forge@localhost>",
            description = "declarative build engine with NCCL as a first-class rule\n" +
                          "Builds libraries, live ISOs and OCI images from BUILD.star files, bit for bit.",
            fields = {"Section": "devel", "Priority": "optional", "Recommends": "ca-certificates, uidmap"},
            **manual
        )
        files += [":%s_tar" % stem, ":%s_deb" % stem]
    merge(name = name + "_files", srcs = files, **manual)
    genrule(
        name = name + "_sums",
        srcs = [":%s_files" % name],
        outs = ["SHA256SUMS"],
        cmd = "(cd $(folder :%s_files) && sha256sum *) >$@" % name,
        **manual
    )
    merge(name = name, srcs = [":%s_files" % name, ":%s_sums" % name], **manual)
