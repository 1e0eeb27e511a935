# Patches NCCL and runs its makefiles with the compilers replaced by record.sh.
# Usage: plan.sh SOURCE PLAN RECORDERS [PATCH...] -- MAKE-ARGUMENT...
set -eu
source=$1 plan=$2 recorders=$3
shift 3

cp -R "$source/." "$plan"
cd "$plan"
# An archive made on another system has lost the generators' modes.
chmod -R u+wx .

while [[ $1 != -- ]]; do
	# Fuzz could put a change in the wrong place; --force keeps patch from reversing one.
	if ! report=$(patch -p1 --fuzz=0 --force --no-backup-if-mismatch --reject-file=- --input="$1" 2>&1); then
		printf 'patch %s does not apply:\n%s\n' "${1##*/}" "$report" >&2
		exit 1
	fi
	shift
done
shift

mkdir build
nvcc --help >build/nvcc-help
: >/tmp/empty-sources
FORGE_TOOL_PATH=$PATH PATH=$recorders:$PATH make -s src.build "$@" >/dev/null
if [[ -e /tmp/failed-generators ]]; then
	echo "NCCL's generator failed: $(head -1 /tmp/failed-generators)" >&2
	exit 1
fi
while read -r file; do : >"$file"; done </tmp/empty-sources
