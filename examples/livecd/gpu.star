MANUAL = ["manual"]

def _image(suffix, repos, packages, nccl, cmdline):
    apt_packages(
        name = "packages_" + suffix,
        repos = repos,
        # DKMS compiles the driver for the kernel whose headers it finds.
        packages = packages + ["linux-headers-amd64"],
        provided = ["libnccl2"],
        tags = MANUAL,
    )
    rootfs(
        name = "rootfs_" + suffix,
        packages = ":packages_" + suffix,
        overlays = {nccl: "/usr", ":conf": "/", "overlay": "/"},
        tags = MANUAL,
    )
    nccl_check(name = "check_" + suffix, root = ":rootfs_" + suffix, tags = MANUAL)
    live_iso(
        name = "iso_" + suffix,
        root = ":rootfs_" + suffix,
        tools = ":tools",
        checks = [":check_" + suffix],
        cmdline = cmdline,
        tags = MANUAL,
    )

def gpu_images(versions, system, cmdline):
    """The live system with a GPU driver, from Debian and from NVIDIA."""

    # Debian 13, with Debian's driver and NCCL.
    apt_repo(
        name = "debian_non_free",
        url = "mirror://debian",
        suite = "trixie",
        components = ["main", "contrib", "non-free", "non-free-firmware"],
        keyring = ":keys",
        tags = MANUAL,
    )
    _image("gpu", [":debian_non_free"], system + ["libcuda1", "nvidia-kernel-dkms", "nvidia-smi"], ":nccl", cmdline)

    # Debian 12, with NVIDIA's driver and NCCL. `forge lock //livecd:iso_nvidia` pins both from NVIDIA's signed index.
    repo = option("nvidia_repo", "https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64")
    http_file(name = "nvidia_key", urls = [repo + "/3bf863cc.pub"], tags = MANUAL)
    apt_repo(
        name = "nvidia",
        url = repo,
        suite = "/",
        keyring = ":nvidia_key",
        fingerprints = [versions["NVIDIA_FINGERPRINT"]],
        tags = MANUAL,
    )
    apt_repo(name = "debian12", url = "mirror://debian", suite = "bookworm", keyring = ":keys", tags = MANUAL)
    nccl(
        name = "nccl_nvidia",
        version = versions["NVIDIA_NCCL_VERSION"],
        cuda = versions["NVIDIA_CUDA_VERSION"],
        index = ":nvidia",
        tags = MANUAL,
    )
    driver = ["nvidia-driver-cuda", "nvidia-kernel-open-dkms"]
    _image("nvidia", [":nvidia", ":debian12"], system + driver + ["usr-is-merged"], ":nccl_nvidia", cmdline)
