"""A rule in Starlark alone: checksum lists that `sha256sum -c` takes on a machine with no network."""

ChecksumsInfo = provider(doc = "The lists of a target and its dependencies.", fields = ["lists"])

def _checksums(ctx):
    # One step for each tree, so that a change to one does not hash the others again.
    lists = [
        ctx.actions.run_shell(
            name = "hash " + prefix,
            inputs = [src],
            arguments = [src.dir, prefix, ctx.attr.algorithm, ctx.out_dir + "/list"],
            outs = ["list"],
            command = """
                mkdir -p "/tmp/view/$(dirname "./$2")"
                ln -s "$PWD/$1" "/tmp/view/$2"
                (cd /tmp/view && find -H "./$2" -type f -print0 | sort -z | xargs -0r "$3sum") >"$4"
            """,
        )
        for prefix, src in ctx.attr.trees.items()
    ]
    for dep in ctx.attr.deps:
        lists += dep[ChecksumsInfo].lists

    out = ctx.attr.algorithm.upper() + "SUMS"
    joined = ctx.actions.run_shell(
        name = "join",
        arguments = lists,
        env = {"OUT": ctx.out_dir + "/" + out},
        outs = [out],
        command = 'sort -k2 /dev/null "$@" | uniq >"$OUT"',
    )
    return [joined, ChecksumsInfo(lists = lists)]

checksums = rule(
    implementation = _checksums,
    doc = "Lists the checksum of every file of some trees, by the path that it will be installed at.",
    attrs = {
        "trees": attr.string_keyed_label_dict(doc = "Each folder, relative to /, with the tree that goes there."),
        "deps": attr.label_list(providers = [ChecksumsInfo], doc = "Other checksums targets to include."),
        "algorithm": attr.string(default = "sha256", values = ["sha256", "sha512"], doc = "The hash."),
    },
)
