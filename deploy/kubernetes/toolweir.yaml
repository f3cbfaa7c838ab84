# Replicas on a PostgreSQL and a bucket of your own. docs/deployment.md says how to make the Secret and the image.
apiVersion: v1
kind: ConfigMap
metadata:
  name: toolweir-policy
data:
  policy.yaml: |
    version: 1
    hosts: [toolweir, "toolweir.*.svc", "toolweir.*.svc.cluster.local"]  # and the name of any Ingress

    upstreams:
      local: {kind: model, url: "${MODEL_URL}"}

    callers:
      agent:
        key: "${AGENT_KEY}"
        routes:
          local: {capabilities: [infer]}
      operator: {key: "${OPERATOR_KEY}", admin: true}

    storage:
      ledger: "${LEDGER_URL}"
      artifacts: "${ARTIFACTS_URL}"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: toolweir
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: toolweir}
  template:
    metadata:
      labels: {app: toolweir}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # or Kubernetes would set TOOLWEIR_PORT to the Service's URL
      terminationGracePeriodSeconds: 620  # open calls are drained for up to 10 minutes
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: toolweir}
      containers:
        - name: toolweir
          image: toolweir:0.1.0
          envFrom:
            - secretRef: {name: toolweir}
          ports:
            - {name: http, containerPort: 8790}
          # Not /readyz. When PostgreSQL or S3 is away it fails on every replica at once, though calls go on.
          readinessProbe:
            tcpSocket: {port: http}
            periodSeconds: 5
          # From inside the container, since only loopback may ask without a key.
          livenessProbe:
            exec:
              command:
                - python
                - -c
                - import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:8790/healthz', timeout=8)
            periodSeconds: 20
            timeoutSeconds: 10
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]  # until the Service has stopped sending new calls here
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 2Gi}  # three times --max-buffered, and room for one flood's digest
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/toolweir, readOnly: true}  # with no subPath, so that edits arrive
            - {name: temporary, mountPath: /tmp}
      volumes:
        - name: policy
          configMap: {name: toolweir-policy}
        - name: temporary
          emptyDir: {sizeLimit: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: toolweir
spec:
  selector: {app: toolweir}
  ports:
    - {name: http, port: 8790, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: toolweir
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: toolweir}
