#!/bin/sh
# Copies the conda-forge packages that BUILD.star pins into a folder, with micromamba.
# Usage: conda-mirror.sh FOLDER; then set FORGE_MIRROR_CONDA_FORGE=file://FOLDER
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

grep -oE '[a-z0-9-]+/[^/"]+\.conda' "$(dirname "$0")/BUILD.star" >"$scratch/addresses"
sed -E 's|.*/(.*)-([^-]*)-([^-]*)\.conda|\1=\2=\3|' "$scratch/addresses" |
	xargs micromamba create -qy -r "$scratch" -p "$scratch/env" -c conda-forge --no-deps
while read -r address; do
	install -D -m 644 "$(find "$scratch/pkgs" -name "${address#*/}")" "$1/$address"
done <"$scratch/addresses"
