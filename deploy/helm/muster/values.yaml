image:
  # Build deploy/Dockerfile, and push it to where your nodes pull from.
  repository: muster
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Any source of a volume with checkpoints, such as {persistentVolumeClaim: {claimName: models}}.
# It is mounted read-only at /models. Workers that lack it fetch their experts into their caches.
models:
  volume: {}
  onWorkers: true

coordinator:
  storage:
    size: 10Gi
    className: ""
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
  service:
    type: ClusterIP
    # For XGBoost's or Flower's clients, such as [{name: flower, port: 8080}].
    extraPorts: []
  # Further names by which clients reach it, for its certificate and for tokens.
  sans: []
  # Runs no coordinator in its pod, so that `muster restore` can.
  maintenance: false
  # Training runs write a checkpoint in this time.
  terminationGracePeriodSeconds: 120
  extraArgs: []
  nodeSelector: {}
  tolerations: []
  affinity: {}

worker:
  replicas: 2
  # For its key and its cache of experts. Without, each new pod is a new member.
  storage:
    enabled: true
    size: 20Gi
    className: ""
  # Experts may take 80% of the memory limit, and there is a thread for each CPU of the limit.
  resources:
    requests: {cpu: "2", memory: 8Gi}
    limits: {cpu: "2", memory: 8Gi}
  # How long a worker that is stopping serves on while its experts' only copies move.
  drainSeconds: 15
  # Lets admins run any program in the workers' pods. Python's functions need the image with Python.
  allowRun: false
  maxUnavailable: 1
  extraArgs: []
  nodeSelector: {}
  tolerations: []
  affinity: {}

networkPolicy:
  enabled: true
  # Who may reach the gRPC ports, beside the release's own pods. Default: this namespace's pods.
  clients:
    - podSelector: {}
  # Who may reach the metrics and the status page, which ask for no identity.
  watchers:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring

# Certificates from cert-manager, in place of Muster's own CA. It needs cert-manager's CSI driver,
# which gives each worker an identity of its own, and an issuer that supplies ca.crt.
certManager:
  enabled: false
  issuer:
    name: ""
    kind: Issuer

serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
