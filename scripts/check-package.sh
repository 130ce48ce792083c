#!/bin/bash
# Installs mountwarden the ways that users do, and calls the library and the command each time.
# Usage: check-package.sh [WAY…]. The git ways install the last commit, and compile the addon.
#   tarball  no-scripts  (the default)   git  git-global
set -euo pipefail
repo=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
(($#)) || set -- tarball no-scripts

(cd "$repo" && npm pack --pack-destination "$work" >/dev/null)
tarball=$(echo "$work"/*.tgz)
install=(npm install --no-audit --no-fund --prefer-offline --loglevel=error)

for way in "$@"; do
  mkdir "$work/$way"
  cd "$work/$way"
  echo '{}' >package.json
  command=node_modules/.bin/mountwarden
  case $way in
    tarball) "${install[@]}" "$tarball" ;;
    no-scripts) "${install[@]}" --ignore-scripts "$tarball" ;;
    git) "${install[@]}" "git+file://$repo" ;;
    git-global)
      "${install[@]}" --global --prefix "$PWD" --install-links "git+file://$repo"
      command=$PWD/bin/mountwarden
      cd lib
      ;;
    *) echo "Unknown way: $way" >&2 && exit 2 ;;
  esac >/dev/null

  if [[ $way != git* && -e node_modules/mountwarden/build ]]; then
    echo "$way: the addon was compiled, though the tarball has a prebuilt one" >&2
    exit 1
  fi
  node -e '
    assert(require("mountwarden").isMountPointSync("/proc"));
    import("mountwarden/volumes").then(({ VolumeManager }) => assert(VolumeManager.open));
  '
  "$command" check /proc >/dev/null
  echo "$way: ok"
done
