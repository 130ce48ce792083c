apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: mountwarden-guard
  namespace: mountwarden
  labels: &labels
    app.kubernetes.io/name: mountwarden
    app.kubernetes.io/component: guard
spec:
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: 'true'
        prometheus.io/port: '9810'
    spec:
      serviceAccountName: mountwarden-guard
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      # To see which pods have a live process, and who holds a mount.
      hostPID: true
      containers:
        - name: guard
          image: mountwarden
          args:
            - guard
            - --metrics-address=:9810
          # In the environment, so that doctor and sweep get them under `kubectl exec`.
          env:
            - name: MOUNTWARDEN_NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # It works in the host's namespace. A hostPath of the kubelet's root would copy every
            # pod's mounts into this container, and could keep their disks in use.
            - name: MOUNTWARDEN_MOUNT_NAMESPACE
              value: /proc/1/ns/mnt
          securityContext:
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          ports:
            - name: metrics
              containerPort: 9810
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 15
            timeoutSeconds: 10
          resources:
            requests: { cpu: 10m, memory: 160Mi }
            limits: { memory: 512Mi }
