# CuPy's release check died with "undefined symbol: ncclCommSplit": the base image's NCCL was found before the newer
# one that had been installed. The cure was NVIDIA's wheel, which cuda-pathfinder tries before the loader's search.
load("//failures:defs.star", "stand_in")

SITE = "usr/local/lib/python3.12/site-packages/"

stand_in(name = "base", out = "usr/lib/libnccl.so.2", version = "NCCL version 2.17.1+cuda12.1")
stand_in(name = "newer", out = "libnccl.so.2", version = "NCCL version 2.27.7+cuda12.9", exports = ["ncclCommSplit"])
stand_in(name = "cupy", out = SITE + "cupy/nccl.so", imports = ["ncclCommSplit"], needs = ":newer")

relocate(name = "installed", src = ":newer", to = "opt/nccl/lib")
merge(name = "broken_root", srcs = [":base", ":cupy", ":installed"])
nccl_check(name = "broken", root = ":broken_root", env = {"LD_LIBRARY_PATH": "/usr/lib:/opt/nccl/lib"}, tags = ["manual"])

relocate(name = "wheel", src = ":newer", to = SITE + "nvidia/nccl/lib")
write_file(name = "pathfinder", out = SITE + "cuda/pathfinder/__init__.py")
merge(name = "fixed_root", srcs = [":base", ":cupy", ":wheel", ":pathfinder"])
nccl_check(name = "fixed", root = ":fixed_root")
