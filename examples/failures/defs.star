"""Small libraries that stand in for NCCL, RCCL and their users, so that the examples download nothing."""

def stand_in(name, out, version = "", exports = [], imports = [], needs = None):
    """Compiles the library `out`, which has a version string, exports functions, and imports others from `needs`."""
    lines = ['const char version[] = "%s";' % version]
    lines += ["void %s(void) {}" % function for function in exports]
    lines += ["void %s(void); void use_%s(void) { %s(); }" % (function, function, function) for function in imports]
    write_file(name = name + "_source", out = name + ".c", content = "\n".join(lines) + "\n")
    genrule(
        name = name,
        srcs = [":" + name + "_source"] + ([needs] if needs else []),
        outs = [out],
        cmd = "cc -shared -fPIC -nostdlib -Wl,--no-as-needed,-soname,$$(basename $@) -o $@ $(SRCS)",
        host_tools = ["cc", "as", "ld"],
    )
