def debian_keys(name, versions):
    """The keys that sign Debian's archive, out of the package that ships them."""
    file = "debian-archive-keyring_%s_all.deb" % versions["KEYRING_VERSION"]
    http_file(
        name = name + "_deb",
        urls = ["mirror://debian/pool/main/d/debian-archive-keyring/" + file],
        sha256 = versions["KEYRING_SHA256"],
        snapshot = versions["KEYRING_SNAPSHOT"],
    )
    unpack(name = name, src = ":%s_deb" % name, include = ["usr/share/keyrings/debian-archive-keyring.pgp"])

def c_program(name, src, repos):
    """A small C program, compiled against the C library of repos."""
    apt_packages(name = name + "_packages", repos = repos, packages = ["libc6-dev", "tcc"])
    rootfs(name = name + "_root", packages = ":%s_packages" % name)
    genrule(name = name, srcs = [src], outs = [name], root = ":%s_root" % name, cmd = "tcc -o $@ $<")
