#!/bin/bash
# sandbox.sh [--cgroups] CMD...
# Runs CMD in fresh mount, network, PID, cgroup, UTS and IPC namespaces. Everything dies with CMD.
# Cgroups and sysctls are read-only there: outside, a kubelet would change the machine's.
# --cgroups lends CMD a temporary subtree of cgroup v1, which podman needs.
set -euo pipefail
lent='pids blkio freezer devices cpuset cpuacct cpu'

enter() {
  # The last variable tells the test helpers that they need no namespace of their own.
  exec env -i PATH="$PATH" LAB="${LAB:-}" HOME=/run/home \
    MOUNTWARDEN_OUTER_NAMESPACE="$(readlink /proc/self/ns/mnt)" \
    unshare --mount --net --pid --cgroup --uts --ipc --fork --kill-child --mount-proc \
    --propagation private "$(readlink -f "$0")" --inner "$@"
}

lend_cgroups() {
  for controller in $lent; do
    grep -q ":$controller:" /proc/self/cgroup ||
      { echo "sandbox.sh: --cgroups needs cgroup v1, with $controller mounted alone" >&2; exit 2; }
  done
  name=lab-$$
  trap 'for controller in $lent; do find "/sys/fs/cgroup/$controller/$name" -depth -type d -delete; done' EXIT
  for controller in $lent; do mkdir "/sys/fs/cgroup/$controller/$name"; done
  for file in cpuset.cpus cpuset.mems; do
    cat /sys/fs/cgroup/cpuset/$file >"/sys/fs/cgroup/cpuset/$name/$file"
  done
}

if [ "${1:-}" != --inner ]; then
  [ "$(id -u)" = 0 ] || { echo "sandbox.sh: needs root" >&2; exit 2; }
  [ "${1:-}" = --cgroups ] || enter ro "$@"
  shift
  lend_cgroups
  (
    for controller in $lent; do echo $BASHPID >"/sys/fs/cgroup/$controller/$name/cgroup.procs"; done
    enter rw "$@"
  )
  exit
fi
cgroups=$2
shift 2
[ $$ = 1 ] || { echo "sandbox.sh: --inner is not for direct use" >&2; exit 2; }

hostname node1
ip link set lo up

# Private copies of the places that the kubelet, containerd and podman write to.
for dir in /run /var/log /var/tmp /var/cache /dev/shm; do mount -t tmpfs tmpfs $dir; done
mkdir -p /run/home /run/sysctl
for dir in /var/lib /etc /usr/libexec /opt; do
  layer=/run/overlay/${dir//\//_}
  mkdir -p "$layer/upper" "$layer/work"
  mount -t overlay overlay -o "lowerdir=$dir,upperdir=$layer/upper,workdir=$layer/work" $dir
done
echo '127.0.0.1 localhost node1' >/run/hosts
mount --bind /run/hosts /etc/hosts
echo 'nameserver 127.0.0.1' >/run/resolv
mount --bind /run/resolv /etc/resolv.conf

umount -R /sys
mount -t sysfs -o ro sysfs /sys
if controllers=$(cut -d: -f2 /proc/self/cgroup | grep -v -e '^$' -e name=); then
  [ "$cgroups" = ro ] || controllers=$lent
  mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  for controller in $controllers; do
    mkdir "/sys/fs/cgroup/$controller"
    mount -t cgroup -o "$controller" cgroup "/sys/fs/cgroup/$controller"
    mount -o "remount,bind,$cgroups" "/sys/fs/cgroup/$controller"
  done
else
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  mount -o remount,bind,ro /sys/fs/cgroup
fi

# The six sysctls that the kubelet insists on are plain files.
mount --bind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=/run/sysctl/$(basename "${setting%=*}")
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done

# The kubelet's OOM watcher opens /dev/kmsg, and hangs unless the fifo is held open.
mkfifo /run/kmsg
exec 9<>/run/kmsg
mount --bind /run/kmsg /dev/kmsg

# New peer groups: the tree was made private first, so nothing reaches the machine.
mount --make-rshared /
exec "$@"
