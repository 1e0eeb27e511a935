V = read_env("VERSIONS")

# Debian 13's build of NCCL. For NVIDIA's, drop repo and snapshot and add cuda: see `forge doc nccl_deb`.
nccl_deb(
    name = "deb",
    version = V["NCCL_VERSION"],
    sha256 = V["NCCL_SHA256"],
    repo = "mirror://debian/pool/contrib/n/nvidia-nccl",
    snapshot = V["NCCL_SNAPSHOT"],
)

extract_libs(name = "libs", src = ":deb")

symlink_soname(name = "nccl", src = ":libs")
