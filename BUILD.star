workspace(name = "forge", package_paths = ["examples"])
