#!/bin/bash
# vm-nfs-server.sh DIR
#
# In the guest of vm.sh, exports DIR on loopback as the root of an NFSv4 server.
# `rpc.nfsd 0` stops the server, and `rpc.nfsd 4` starts it again.
set -euo pipefail
[ -d /opt/vm/modules ] || { echo "vm-nfs-server.sh: not inside the VM" >&2; exit 1; }

mkdir -p "$1" /run/rpcbind /var/lib/nfs/v4recovery
touch /var/lib/nfs/{etab,rmtab}
echo '_rpc:x:100:65534::/run/rpcbind:/bin/false' >>/etc/passwd
/bb/modprobe nfsd
mount -t nfsd nfsd /proc/fs/nfsd
rpcbind
exportfs -i -o rw,no_root_squash,no_subtree_check,insecure,fsid=0 "127.0.0.1:$1"
rpc.mountd -p 20048
# Otherwise nothing can be opened for 90 s.
echo 10 >/proc/fs/nfsd/nfsv4gracetime
echo 10 >/proc/sys/fs/nfs/nlm_grace_period
rpc.nfsd 4
echo Y >/proc/fs/nfsd/v4_end_grace
