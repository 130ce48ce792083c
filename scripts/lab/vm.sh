#!/bin/bash
# vm.sh WORKDIR CMD [ARG...]
#
# Runs CMD as root in a throwaway VM: a kernel of Debian 12 under QEMU
# software emulation, no network device, no udev. Prints CMD's stdout and stderr
# (merged) and exits with its status; 124 on timeout, 125 if the VM failed.
#
# The guest sees, read-only: this machine's /usr, the current directory (same
# path), and the kernel modules and NFS server tools (/opt/vm; tools on PATH).
# It has three blank 1 GiB disks: virtio-blk, virtio-scsi and NVMe. /var/tmp is
# an ext4 on a fourth.
#
# Needs Debian 12 amd64, apt package lists and busybox-static. Nothing is
# installed: packages are unpacked into WORKDIR once (delete it to refresh).
# One run at a time per WORKDIR; a second waits. While the VM runs,
# WORKDIR/run/qmp.sock takes QMP commands (hot-plug); the kernel's log is
# WORKDIR/run/console.log.
#
# Environment: VM_KERNEL (6.1, or 6.12), VM_TIMEOUT (seconds, 300), VM_MEM (MiB,
# 1024), VM_CPUS (2). A WORKDIR holds one kernel, so give each its own.
set -euo pipefail

BLK_UUID=11111111-2222-4333-8444-555555555555  # Cinder, virtio-blk: cut to 20
SCSI_UUID=aaaaaaaa-bbbb-4ccc-8ddd-eeeeeeeeeeee # Cinder, virtio-scsi: whole
NVME_SERIAL=vol0123456789abcdef0               # EBS volume id without its dash

die() { echo "vm.sh: $*" >&2; exit 125; }
set -E; trap 'die "setup failed at line $LINENO"' ERR
[ $# -ge 2 ] || die "usage: vm.sh WORKDIR CMD [ARG...]"
series=${VM_KERNEL:-6.1}
# The generic kernels, which have 9p as well as NVMe, SCSI and NFS.
case $series in
  6.1) package=linux-image-amd64 ;;
  6.12) package=linux-image-6.12-amd64 ;;
  *) die "VM_KERNEL must be 6.1 or 6.12, not $series" ;;
esac
busybox=$(type -P busybox) || die "install busybox-static"
! ldd "$busybox" >/dev/null 2>&1 || die "$busybox is not static: install busybox-static"
mkdir -p "$1"; work=$(realpath "$1"); shift
run=$work/run
case $work$PWD in *,*) die "paths must not contain commas" ;; esac
[ "$PWD" != / ] || die "run from the directory to share, not from /"
[ ${#run} -le 95 ] || die "WORKDIR is too long for a unix socket path"
exec 9>"$work/lock"; flock 9

# --- Once: fetch and unpack ---------------------------------------------------

# unpack DIR PACKAGE...: no maintainer script runs, so no service starts.
unpack() {
  local dir=$1 deb; shift
  mkdir -p "$dir" "$work/debs"
  (cd "$work/debs" && apt-get -q download "$@") >>"$work/apt.log" 2>&1 ||
    die "download failed (stale package lists?); see $work/apt.log"
  for deb in "$work"/debs/*.deb; do dpkg -x "$deb" "$dir"; rm "$deb"; done
}
# with_deps PACKAGE...: those, plus the dependencies this machine lacks.
with_deps() {
  { printf '%s\n' "$@"
    apt-get -s install --no-install-recommends "$@" | awk '/^Inst/ { print $2 }'
  } | sort -u
}

if ! grep -qsxF "$series" "$work/ready"; then
  rm -rf "$work"/{ready,debs,qemu,kernel,guest}
  kernel=$(apt-cache depends "$package" | awk '/Depends: linux-image/ { print $2 }') || true
  [ -n "$kernel" ] || die "apt does not know $package: it is in bookworm-security"
  unpack "$work/kernel" "$kernel"
  # depmod would take long over hardware that the guest lacks.
  rm -rf "$work"/kernel/lib/modules/*/kernel/{sound,drivers/{gpu,media,net}}
  unpack "$work/qemu" $(with_deps qemu-system-x86 qemu-system-data seabios)
  unpack "$work/guest/nfs" $(with_deps nfs-kernel-server nfs-common rpcbind)
  "$busybox" depmod -b "$work/kernel" "${kernel#linux-image-}"
  mv "$work/kernel/lib/modules" "$work/guest/modules"
  mv "$work"/kernel/boot/vmlinuz-* "$work/vmlinuz"
  rm -rf "$work"/{debs,kernel}
  echo "$series" >"$work/ready"
fi

# --- Every run: initramfs and blank disks -------------------------------------

root=$run/initramfs
rm -rf "$run"
mkdir -p "$root"/{bb,boot,dev,etc,lib,opt/vm,proc,root,run,sys,tmp,usr,var/lib/nfs,var/tmp}
cp "$busybox" "$root/bb/busybox"
for applet in $("$busybox" --list); do
  [ "$applet" = busybox ] || ln -s busybox "$root/bb/$applet"
done
for dir in bin sbin lib64; do ln -s "usr/$dir" "$root/$dir"; done
ln -s /run "$root/var/run"
ln -s /proc/self/mounts "$root/etc/mtab"
ln -s /opt/vm/modules "$root/lib/modules"
echo 'root:x:0:0:root:/root:/bin/sh' >"$root/etc/passwd"
echo 'root:x:0:' >"$root/etc/group"
echo '127.0.0.1 localhost' >"$root/etc/hosts"
# Symlinks such as awk and cc; and the tables the RPC tools read.
for file in alternatives netconfig protocols rpc services mke2fs.conf; do
  [ ! -e "/etc/$file" ] || cp -a "/etc/$file" "$root/etc/"
done
printf '%s\n' /opt/vm/nfs/{,usr/}lib/x86_64-linux-gnu >"$root/etc/nfs-libs"

# Just enough modules to mount 9p, in load order. The rest load over 9p.
# 6.12 has some of them built in, and compresses the others.
for module in virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev \
  virtio_pci netfs fscache 9pnet 9pnet_virtio 9p; do
  find "$work/guest/modules" -name "$module.ko*" -printf '%f\n' -exec cp {} "$root/boot/" \;
done >"$root/boot/order"

printf '%s' "$PWD" >"$root/cwd"
{ printf 'exec'; printf ' %q' "$@"; echo; } >"$root/cmd"

cat >"$root/init" <<'INIT'
#!/bb/sh
# A failure here ends init; the kernel panics and QEMU exits with no status.
set -e
export PATH=/bb
# pivot_root, which containers use, refuses to leave the initramfs.
if [ $# = 0 ]; then
  files=$(echo /*)
  mkdir /new
  mount -t tmpfs -o mode=755 root /new
  cp -a $files /new
  exec switch_root /new /init switched
fi
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
ln -s /proc/self/fd /dev/fd
mkdir /dev/shm
for dir in /tmp /run /dev/shm; do mount -t tmpfs tmpfs $dir; done
for module in $(cat /boot/order); do insmod /boot/$module; done

share() {
  mkdir -p "$2"
  mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose "$1" "$2"
}
share usr /usr
share vm /opt/vm
share project "$(cat /cwd)"
# /lib is /usr/lib, except that it has the guest kernel's modules.
ln -s $(ls -d /usr/lib/* | grep -v '/modules$') /lib/

echo /bb/modprobe >/proc/sys/kernel/modprobe # filesystems load on demand
for module in virtio_console virtio_blk virtio_scsi sd_mod nvme loop fuse; do modprobe $module; done
ip link set lo up
# Probing is asynchronous: wait up to 20 s for each device.
for node in vda vdb sda nvme0n1 vport*p1; do
  for _ in $(seq 200); do [ -e /dev/$node ] && break; sleep 0.1; done
  [ -e /dev/$node ]
done

mount -t ext4 /dev/vdb /var/tmp

cd "$(cat /cwd)"
status=0
env -i HOME=/root \
  PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/bb:/opt/vm/nfs/usr/sbin:/opt/vm/nfs/sbin \
  LD_LIBRARY_PATH="$(paste -sd: /etc/nfs-libs)" \
  /usr/bin/bash /cmd </dev/null >"$(echo /dev/vport*p1)" 2>&1 || status=$?
echo $status >/dev/ttyS1
# Power off without syncing, which a dead NFS mount would block.
echo o >/proc/sysrq-trigger
sleep 60
INIT
chmod +x "$root/init"
(cd "$root" && find . | "$busybox" cpio -o -H newc 2>/dev/null) >"$run/initrd"
truncate -s 1G "$run"/{blk,scsi,nvme,scratch}.img
PATH=$PATH:/usr/sbin:/sbin mkfs.ext4 -q "$run/scratch.img"

# --- Boot ---------------------------------------------------------------------

ro=security_model=none,readonly=on,multidevs=remap
qemu=(
  -accel tcg -machine pc -cpu qemu64 -smp "${VM_CPUS:-2}" -m "${VM_MEM:-1024}"
  -nodefaults -no-user-config -nic none -display none -no-reboot
  -L "$work/qemu/usr/share/qemu" -L "$work/qemu/usr/share/seabios"
  -kernel "$work/vmlinuz" -initrd "$run/initrd"
  # At fixed addresses, QEMU reuses its translation of the libraries for each new process.
  -append 'console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests norandmaps'
  -serial "file:$run/console.log" -serial "file:$run/status"
  -chardev stdio,id=out,signal=off -device virtio-serial-pci -device virtserialport,chardev=out
  -qmp "unix:$run/qmp.sock,server=on,wait=off"
  -virtfs "local,mount_tag=usr,path=/usr,$ro"
  -virtfs "local,mount_tag=vm,path=$work/guest,$ro"
  -virtfs "local,mount_tag=project,path=$PWD,$ro"
  -drive "if=none,id=blk,format=raw,cache=unsafe,file=$run/blk.img"
  -device "virtio-blk-pci,id=blk0,drive=blk,serial=${BLK_UUID:0:20}"
  -drive "if=none,id=scratch,format=raw,cache=unsafe,file=$run/scratch.img"
  -device virtio-blk-pci,drive=scratch
  -drive "if=none,id=scsi,format=raw,cache=unsafe,file=$run/scsi.img"
  -device virtio-scsi-pci,id=hba0
  -device "scsi-hd,id=scsi0,bus=hba0.0,drive=scsi,serial=$SCSI_UUID"
  -drive "if=none,id=nvme,format=raw,cache=unsafe,file=$run/nvme.img"
  -device "nvme,id=nvme0,drive=nvme,serial=$NVME_SERIAL"
)
libs=$work/qemu/usr/lib/x86_64-linux-gnu
rc=0
# The idle pipe on stdin keeps QEMU from seeing EOF and closing the output port.
mkfifo "$run/stdin"
LD_LIBRARY_PATH=$libs:$work/qemu/lib/x86_64-linux-gnu QEMU_MODULE_DIR=$libs/qemu \
  timeout --foreground -k 5 "${VM_TIMEOUT:-300}" \
  "$work/qemu/usr/bin/qemu-system-x86_64" "${qemu[@]}" <>"$run/stdin" | cat || rc=$?

if [ -s "$run/status" ]; then exit "$(tr -cd 0-9 <"$run/status")"; fi
if [ $rc = 124 ] || [ $rc = 137 ]; then echo "vm.sh: timed out" >&2; exit 124; fi
grep -m 1 -B 20 'Kernel panic' "$run/console.log" >&2 || true
die "the guest reported no status; see $run/console.log"
