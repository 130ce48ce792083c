#!/bin/bash
# container.sh WORKDIR CMD...
# Runs CMD in sandbox.sh, with a `podman` of its own and two images that come from no registry:
#   localhost/base:1   Debian, e2fsprogs, xfsprogs and this machine's node
#   localhost/build:1  Debian, g++, make, cmake, and this machine's node and npm
# WORKDIR keeps the images and podman's layers. The first run downloads Debian's packages.
# Needs root, cgroup v1, apt, and from Debian: podman, runc, iproute2.
set -euo pipefail
common=(base-files bash coreutils dash findutils grep libc-bin libstdc++6 sed util-linux)
declare -A packages=([base]='e2fsprogs xfsprogs' [build]='g++ make cmake')
self=$(readlink -f "$0")

if [ "${1:-}" != --inner ]; then
  (($# >= 2)) || { echo "Usage: container.sh WORKDIR CMD..." >&2; exit 2; }
  [ "$(id -u)" = 0 ] || { echo "container.sh: needs root" >&2; exit 2; }
  for program in podman runc apt-get ip; do
    command -v $program >/dev/null || { echo "container.sh: needs $program" >&2; exit 2; }
  done
  mkdir -p "$1"
  work=$(readlink -f "$1")
  shift
  for image in base build; do
    debs=$work/$image
    [ -e "$debs/complete" ] && continue
    echo "Downloading the packages of the $image image…" >&2
    mkdir -p "$debs/partial"
    # With an empty record of what is installed, apt fetches every dependency.
    : >"$debs/status"
    read -ra own <<<"${packages[$image]}"
    apt-get -qq -o Dir::State::status="$debs/status" -o Dir::Cache="$debs" -o Dir::Cache::archives="$debs" \
      install --download-only --no-install-recommends "${common[@]}" "${own[@]}" >/dev/null
    touch "$debs/complete"
  done
  exec "$(dirname "$self")/sandbox.sh" --cgroups "$self" --inner "$work" "$@"
fi
work=$2
shift 2
[ $$ = 1 ] || { echo "container.sh: --inner is not for direct use" >&2; exit 2; }

mkdir /run/bin
printf '#!/bin/bash\nexec %q --root %q %s "$@"\n' "$(command -v podman)" "$work/store" \
  '--runroot /run/podman --storage-driver overlay --cgroup-manager cgroupfs --events-backend none --runtime runc' \
  >/run/bin/podman
chmod +x /run/bin/podman
PATH=/run/bin:$PATH

node=$(readlink -f "$(command -v node)")
npm=$(dirname "$(dirname "$(readlink -f "$(command -v npm)")")")
for image in base build; do
  podman image exists localhost/$image:1 && continue
  echo "Making the $image image…" >&2
  tree=/var/tmp/$image
  mkdir -p $tree/usr/{bin,sbin,lib,lib64,local/bin,local/lib} $tree/etc
  ln -s usr/{bin,sbin,lib,lib64} $tree
  # These programs work without their packages' install scripts, which are slow.
  for deb in "$work/$image"/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" |
      tar -C $tree -x --keep-directory-symlink --exclude='./usr/share/doc' --exclude='./usr/share/locale'
  done
  echo 'root:x:0:0::/root:/bin/sh' >$tree/etc/passwd
  echo 'root:x:0:' >$tree/etc/group
  cp "$node" $tree/usr/local/bin/node
  if [ $image = build ]; then
    cp -r "$npm" $tree/usr/local/lib/npm
    ln -s ../lib/npm/bin/npm-cli.js $tree/usr/local/bin/npm
  fi
  tar -C $tree -cf $tree.tar .
  podman import -q -c 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' $tree.tar localhost/$image:1 >/dev/null
  rm -r --one-file-system $tree $tree.tar
done
# No exec: this shell is process 1, and reaps what podman leaves behind.
"$@"
exit
