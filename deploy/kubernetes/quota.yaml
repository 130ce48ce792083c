# Outside kube-system, GKE admits a pod of a critical priority only if a quota covers it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: mountwarden-guard
  namespace: mountwarden
spec:
  hard:
    # There is one for each node, so this is meant never to be reached.
    pods: 1M
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-node-critical]
