# A pod with a disk of its own, and no cloud: an image file on a loop device. As root:
#
#   truncate --size 1G /var/tmp/ledger.img
#   mountwarden run --once --root /var/lib/ledger --manifests examples/disk-image
#
# The blank image is formatted once, and keeps its data when the pod goes.
apiVersion: v1
kind: Pod
metadata:
  name: ledger
spec:
  containers:
    - name: ledger
      image: postgres
      volumeMounts:
        - { name: data, mountPath: /var/lib/postgresql/data, subPath: data }
  volumes:
    - name: data
      persistentVolumeClaim: { claimName: ledger }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ledger
spec:
  volumeName: ledger-disk
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: ledger-disk
spec:
  local: { path: /var/tmp/ledger.img, fsType: ext4 }
