load(":defs.star", "checksums")

nccl_config(name = "conf", settings = {"NCCL_DEBUG": "INFO"})

relocate(name = "etc", src = ":conf", strip_prefix = "etc")

checksums(name = "config_sums", trees = {"etc": ":etc"})

write_file(name = "launcher", out = "bin/gpu-check", content = "#!/bin/sh\nexec nvidia-smi\n", executable = True)

checksums(name = "sums", trees = {"opt/acceptance": ":launcher"}, deps = [":config_sums"])
