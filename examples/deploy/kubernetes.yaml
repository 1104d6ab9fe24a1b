# stockgate as a sidecar in each of a shop's pods, for Kubernetes 1.29 or later. docs/operations.md has the steps.
apiVersion: v1
kind: ConfigMap
metadata:
  name: stockgate
data:
  config.yaml: |
    backend:
      address: ${STOCKGATE_DB_ADDRESS}
      password: ${STOCKGATE_DB_PASSWORD}
    audit:
      path: /dev/stdout     # for the cluster's log collector; a pod's files go with the pod
    admin:
      listen: 0.0.0.0:9307  # the kubelet probes the pod's address
    protect:
      - table: shop.stock
        column: qty
        mode: observe
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      terminationGracePeriodSeconds: 70 # the app's own 30 s, then limits.drain, and a margin
      initContainers:
        # With restartPolicy, an init container is a sidecar: it is ready before the app starts, and stops after it.
        - name: stockgate
          restartPolicy: Always
          image: stockgate:v1.2.3 # build it from the Dockerfile, and tag it with its version
          env:
            - name: STOCKGATE_DB_ADDRESS
              valueFrom:
                secretKeyRef: {name: stockgate, key: address}
            - name: STOCKGATE_DB_PASSWORD
              valueFrom:
                secretKeyRef: {name: stockgate, key: password}
          ports:
            - {name: stockgate, containerPort: 9307}
          startupProbe:
            httpGet: {path: /readyz, port: 9307}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: 9307}
          livenessProbe:
            httpGet: {path: /healthz, port: 9307}
          resources:
            requests: {cpu: 250m, memory: 128Mi} # no CPU limit: a throttled proxy holds its locks longer
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: stockgate, mountPath: /etc/stockgate, readOnly: true}
      containers:
        - name: shop
          image: shop:1.0
          env: # or however the app is told where its database is
            - {name: DB_HOST, value: 127.0.0.1}
            - {name: DB_PORT, value: "3307"}
      volumes:
        - name: stockgate
          configMap: {name: stockgate}
