V = read_env("VERSIONS")

nccl_deb(
    name = "deb",
    repo = "mirror://debian/pool/contrib/n/nvidia-nccl",
    sha256 = V["NCCL_SHA256"],
    snapshot = V["NCCL_SNAPSHOT"],
    version = V["NCCL_VERSION"],
)

extract_libs(
    name = "libs",
    src = ":deb",
)

symlink_soname(
    name = "nccl",
    src = ":libs",
)

http_file(
    name = "keyring_deb",
    sha256 = V["KEYRING_SHA256"],
    snapshot = V["NCCL_SNAPSHOT"],
    urls = ["mirror://debian/pool/main/d/debian-archive-keyring/debian-archive-keyring_%s_all.deb" % V["KEYRING_VERSION"]],
)
unpack(name = "keys", src = ":keyring_deb", include = ["usr/share/keyrings/debian-archive-keyring.pgp"])
apt_repo(name = "debian", url = "mirror://debian", suite = "trixie", keyring = ":keys")
image_tools(name = "tools", repos = [":debian"])

apt_packages(name = "packages", repos = [":debian"], provided = ["libnccl2"],
             packages = ["apt", "libstdc++6", "linux-image-amd64", "live-boot", "login", "pciutils", "systemd-sysv"])
rootfs(name = "base", packages = ":packages")
rootfs(name = "rootfs", base = ":base", overlays = {":nccl": "/usr", "overlay": "/"})
live_iso(name = "iso", root = ":rootfs", tools = ":tools", cmdline = "console=ttyS0,115200 console=tty0")

apt_packages(name = "compiler_packages", repos = [":debian"], packages = ["libc6-dev", "tcc"])
rootfs(name = "compiler", packages = ":compiler_packages")
genrule(name = "probe", srcs = ["nccl-version.c"], outs = ["nccl-version"], root = ":compiler", cmd = "tcc -o $@ $<")
boot_test(name = "boot_test", iso = ":iso", firmware = ["bios", "uefi"], data = [":probe"],
          cmd = "./nccl-version", expect = "22203")

# The same three rules in one call, from NVIDIA's repository for Debian 12.
nccl(
    name = "nccl_nvidia",
    cuda = V["NVIDIA_CUDA_VERSION"],
    tags = ["manual"],
    version = V["NVIDIA_NCCL_VERSION"],
)
