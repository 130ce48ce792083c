# doctor, once, on one node. It needs namespace.yaml and rbac.yaml. Set nodeName and the image, then:
#   kubectl create -f one-shot.yaml
#   kubectl -n mountwarden logs -f mountwarden-doctor
#   kubectl delete -f one-shot.yaml
# To repair, change args to [sweep, --apply].
apiVersion: v1
kind: Pod
metadata:
  name: mountwarden-doctor
  namespace: mountwarden
spec:
  nodeName: name-of-the-node
  restartPolicy: Never
  serviceAccountName: mountwarden-guard
  tolerations:
    - operator: Exists
  hostPID: true
  containers:
    - name: doctor
      image: mountwarden:0.1.0
      args: [doctor]
      env:
        - name: MOUNTWARDEN_NODE
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
        - name: MOUNTWARDEN_MOUNT_NAMESPACE
          value: /proc/1/ns/mnt
      securityContext:
        privileged: true
        runAsUser: 0
        readOnlyRootFilesystem: true
