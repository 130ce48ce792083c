# A pod with scratch space on disk, a cache in memory, and its settings and credentials as files.
apiVersion: v1
kind: Pod
metadata:
  name: web
  labels:
    app: web
spec:
  containers:
    - name: server
      image: nginx
      volumeMounts:
        - { name: scratch, mountPath: /tmp }
        - { name: cache, mountPath: /var/cache/nginx }
        - { name: credentials, mountPath: /run/credentials }
        - { name: settings, mountPath: /etc/nginx/conf.d/site.conf, subPath: site.conf }
  volumes:
    - name: scratch
      emptyDir: {}
    - name: cache
      emptyDir: { medium: Memory, sizeLimit: 16Mi }
    - name: credentials
      secret: { secretName: web-credentials, defaultMode: 0400 }
    - name: settings
      configMap: { name: web-settings }
---
apiVersion: v1
kind: Secret
metadata:
  name: web-credentials
stringData:
  password: not-a-real-password
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: web-settings
data:
  site.conf: |
    server { listen 8080; }
