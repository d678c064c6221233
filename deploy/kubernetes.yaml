# tensorside as a native sidecar (Kubernetes 1.29 or newer) of an inference server.
# Each pod has its own copy of the tensors, and follows a bucket.
# It needs two images and two Secrets: see docs/deployment.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  replicas: 3
  selector:
    matchLabels: {app.kubernetes.io/name: inference}
  template:
    metadata:
      labels: {app.kubernetes.io/name: inference}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        # The group of the buffers. Not fsGroup, which opens every file of a volume to its group.
        supplementalGroups: [10000]

      volumes:
        - name: shared-memory
          # capacity < sizeLimit < the sidecar's memory limit, so that a load too many is
          # answered with no_space, not with an eviction or the OOM killer.
          emptyDir: {medium: Memory, sizeLimit: 1280Mi}
        - name: tokens
          # Mounted whole, with no subPath, so that a change to the Secret reaches running pods.
          secret:
            secretName: tensorside
            items: [{key: tokens, path: tokens}]

      initContainers:
        - name: tensorside
          image: tensorside:0.2.0
          restartPolicy: Always  # makes it a sidecar: first to start, last to stop
          env:
            # Probes come to the pod's address, not to loopback. They need no token.
            - {name: TENSORSIDE_HOST, value: 0.0.0.0}
            - {name: TENSORSIDE_PORT, value: "8100"}  # Triton has 8000 to 8002
            - {name: TENSORSIDE_DATA_DIR, value: /dev/shm/tensorside}
            - {name: TENSORSIDE_CAPACITY, value: 1GiB}
            - {name: TENSORSIDE_MAX_MEMORY, value: 512MiB}
            - {name: TENSORSIDE_SHARE_GROUP, value: "10000"}
            - {name: TENSORSIDE_TOKEN_FILE, value: /etc/tensorside/tokens}
            - {name: TENSORSIDE_LOG_FORMAT, value: json}
            - {name: TENSORSIDE_FOLLOW, value: "10"}  # seconds between looks at the bucket
            - name: TENSORSIDE_SOURCE
              valueFrom:
                secretKeyRef: {name: tensorside-source, key: TENSORSIDE_SOURCE}
          envFrom:
            - secretRef: {name: tensorside-source}  # the bucket's AWS_* variables
          ports:
            - {name: tensorside, containerPort: 8100}
          # The inference server starts only after this passes: the first load has 10 minutes.
          startupProbe:
            httpGet: {path: /readyz, port: tensorside}
            periodSeconds: 1
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /readyz, port: tensorside}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: tensorside}
            timeoutSeconds: 5
          resources:
            # The service allocates every buffer, so their pages count as its memory.
            requests: {cpu: 250m, memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            runAsUser: 10001
            runAsGroup: 10001
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shared-memory, mountPath: /dev/shm}
            - {name: tokens, mountPath: /etc/tensorside, readOnly: true}

      containers:
        # Put your own server here. It needs the same mount, and any user.
        - name: server
          image: tensorside-onnx-runtime:0.2.0
          args:
            - /models/resnet18.onnx
            - --service=http://127.0.0.1:8100
            - --host=0.0.0.0
            - --port=8000
          env:
            - name: TENSORSIDE_TOKEN
              valueFrom:
                secretKeyRef: {name: tensorside, key: server-token}  # one of `tokens`
          ports:
            - {name: inference, containerPort: 8000}
          readinessProbe:
            tcpSocket: {port: inference}
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsUser: 10002
            runAsGroup: 10002
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shared-memory, mountPath: /dev/shm}
---
# Headless: each pod has its own tensors, so a load and the read after it must reach the same pod.
apiVersion: v1
kind: Service
metadata:
  name: inference
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: inference}
  ports:
    - {name: inference, port: 8000}
    - {name: tensorside, port: 8100}
