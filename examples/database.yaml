# A pod whose data outlives it: a directory of the node, reached through a claim.
# The directory must exist. `npm start` makes it inside its own mount namespace.
apiVersion: v1
kind: Pod
metadata:
  name: database
spec:
  containers:
    - name: postgres
      image: postgres
      volumeMounts:
        - { name: data, mountPath: /var/lib/postgresql/data }
  volumes:
    - name: data
      persistentVolumeClaim: { claimName: database }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: database
spec:
  volumeName: database-disk
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: database-disk
spec:
  local: { path: /mnt/database }
