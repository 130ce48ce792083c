apiVersion: v1
kind: ServiceAccount
metadata:
  name: mountwarden-guard
  namespace: mountwarden
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mountwarden-guard
rules:
  # Which pods exist. guard asks only for its own node's, which RBAC can't express.
  - apiGroups: ['']
    resources: [pods]
    verbs: [list, watch]
  # That the node's name is known, and is this machine's.
  - apiGroups: ['']
    resources: [nodes]
    verbs: [get]
  - apiGroups: ['']
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mountwarden-guard
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: mountwarden-guard
subjects:
  - kind: ServiceAccount
    name: mountwarden-guard
    namespace: mountwarden
