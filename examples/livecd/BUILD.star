load(":debian.star", "c_program", "debian_keys")
load(":gpu.star", "gpu_images")

V = read_env("VERSIONS")

# NCCL: the package, its libraries, and the links that the loader needs.
nccl_deb(
    name = "deb",
    repo = "mirror://debian/pool/contrib/n/nvidia-nccl",
    sha256 = V["NCCL_SHA256"],
    snapshot = V["NCCL_SNAPSHOT"],
    version = V["NCCL_VERSION"],
)

extract_libs(name = "libs", src = ":deb")

symlink_soname(name = "nccl", src = ":libs")

nccl_config(name = "conf", settings = {"NCCL_DEBUG": "WARN"})

# Debian, as forge.lock pins it.
debian_keys(name = "keys", versions = V)

apt_repo(name = "debian", keyring = ":keys", suite = "trixie", url = "mirror://debian")

image_tools(name = "tools", repos = [":debian"])

SYSTEM = ["apt", "libstdc++6", "linux-image-amd64", "live-boot", "login", "pciutils", "systemd-sysv"]

apt_packages(name = "packages", packages = SYSTEM, provided = ["libnccl2"], repos = [":debian"])

rootfs(name = "base", packages = ":packages")

# Each overlay is a layer of its own, so a new NCCL or setting installs no package again.
rootfs(name = "rootfs", base = ":base", overlays = {":nccl": "/usr", ":conf": "/", "overlay": "/"})

nccl_check(name = "check", root = ":rootfs")

CMDLINE = "console=ttyS0,115200 console=tty0"

live_iso(name = "iso", checks = [":check"], cmdline = CMDLINE, root = ":rootfs", tools = ":tools")

oci_image(name = "oci", checks = [":check"], cmd = ["/bin/bash"], root = ":rootfs")

sbom(name = "sbom", root = ":rootfs")

c_program(name = "nccl_version", src = "nccl_version.c", repos = [":debian"])

boot_test(
    name = "boot_test",
    cmd = "./nccl_version",
    data = [":nccl_version"],
    expect = "22203",
    firmware = ["bios", "uefi"],
    iso = ":iso",
)

# :iso_gpu, :iso_nvidia and :nccl_nvidia, which are only built when named.
gpu_images(cmdline = CMDLINE, system = SYSTEM, versions = V)
