# install ROOT           unpack buildbox from Debian unstable, with a worker's basic tools
# serve ROOT DATA ADDR   run buildbox-casd in ROOT; needs mount and pid namespaces of its own
set -eu
PATH=$PATH:/usr/sbin:/sbin
root=$2

case $1 in
install)
	[ -d "$root" ] && exit
	mkdir -p "$(dirname "$root")"
	work=$(mktemp -d "$root.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	cd "$work"
	mkdir -p lists/partial cache/archives/partial root
	: >status
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | head -n 1)
	[ -n "$mirror" ] || { echo "apt knows no Debian mirror: run apt-get update"; exit 1; }
	echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg target=Packages] $mirror sid main" >sources.list
	set -- -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=- -o Dir::Cache="$work/cache" \
		-o Dir::State::Lists="$work/lists" -o Dir::State::status="$work/status" -o APT::Sandbox::User="$(id -un)"
	apt-get "$@" update
	apt-get "$@" install --download-only --no-install-recommends buildbox base-files dash coreutils sed grep mawk findutils
	# None of them needs its install script, which makes this a matter of seconds.
	for deb in cache/archives/*.deb; do dpkg-deb -x "$deb" root; done
	ln -sf mawk root/usr/bin/awk
	mkdir -p root/srv root/mnt
	mv -T root "$root" || [ -d "$root" ]
	;;
serve)
	# pivot_root, since the kernel refuses user namespaces to a process in a chroot.
	mount --bind "$root" "$root"
	mount --bind "$3" "$root/srv"
	mount --rbind /dev "$root/dev"
	mount -t proc proc "$root/proc"
	cd "$root"
	pivot_root . mnt
	exec /usr/bin/env -i PATH=/usr/bin BUILDBOX_STAGER=copy-or-link \
		buildbox-casd --bind="$4" --reserved=0 --buildbox-run=/usr/bin/buildbox-run-hosttools /srv
	;;
esac
