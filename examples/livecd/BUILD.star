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

# The same three rules in one call, from NVIDIA's repository for Debian 12.
nccl(
    name = "nccl_nvidia",
    cuda = V["NVIDIA_CUDA_VERSION"],
    tags = ["manual"],
    version = V["NVIDIA_NCCL_VERSION"],
)
