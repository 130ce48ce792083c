apiVersion: v1
kind: Namespace
metadata:
  name: mountwarden
  labels:
    pod-security.kubernetes.io/enforce: privileged
