def conda_packages(name, packages, tags = []):
    """Yields the files of conda-forge packages, given as a dict from address to SHA-256, in one tree."""
    parts = []
    for address, sha256 in packages.items():
        part = name + "_" + address.split("/")[1].rsplit("-", 2)[0]
        http_file(name = part + "_package", urls = ["mirror://conda-forge/" + address], sha256 = sha256, tags = tags)
        unpack(name = part, src = ":" + part + "_package", exclude = ["info"], tags = tags)
        parts.append(":" + part)
    merge(name = name, srcs = parts, tags = tags)
