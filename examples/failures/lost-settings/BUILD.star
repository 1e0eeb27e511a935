# Megatron-LM set two variables in one launch script, so tests that were started any other way lost them.
sh_test(name = "broken", src = "expect.sh", args = ["1", "0"], tags = ["manual"])

# A config holds under every launcher: as the environment of a command, and as /etc/nccl.conf in an image.
nccl_config(name = "defaults", settings = {"NCCL_MAX_NCHANNELS": 1, "NCCL_NVLS_ENABLE": 0})
sh_test(name = "fixed", src = "expect.sh", args = ["1", "0"], data = [":defaults"])

# One group of tests needs NCCL's own choices.
nccl_config(name = "untuned", extends = [":defaults"], unset = ["NCCL_MAX_NCHANNELS", "NCCL_NVLS_ENABLE"])
sh_test(name = "untuned_test", src = "expect.sh", args = ["unset", "unset"], data = [":untuned"])
