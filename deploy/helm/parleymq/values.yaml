# docs/kubernetes.md explains how to install and run this chart.

image:
  # Build it from deploy/Dockerfile, and push it to a registry that the cluster reaches.
  repository: parleymq
  # The default is the chart's appVersion. A digest may follow it, as in 1.0@sha256:...
  tag: ""
  pullPolicy: IfNotPresent
  # The names of Secrets for the registry.
  pullSecrets: []

# With three instances, any one can be away and nobody waits.
replicas: 3

# The router's name in a network. The default is the Service's name. It cannot change later.
routerName: ""

# The router's configuration file, as TOML text. See docs/settings.md.
config: ""

# The name of your own Secret, with the keys admin-password, ha-secret and, for the ServiceMonitor,
# metrics-password. Without one the chart makes random values, and keeps them across upgrades.
# A tool that only renders the chart, such as Argo CD, cannot keep them, so it needs this.
existingSecret: ""

ha:
  # How many instances must have a message before it is confirmed. 0 is two, or one if it is alone.
  minCopies: 0
  # How long the active may go without reaching the API server.
  leaseSeconds: 10
  # The id of an instance to make active though it is not in sync. Messages may be lost.
  force: ""

tls:
  # The name of a Secret with tls.crt and tls.key. It turns TLS on.
  secretName: ""
  # The key in that Secret with the authority by which instances verify each other.
  caKey: ca.crt

# The address to listen on. A cluster with IPv6 addresses needs "::".
bind: 0.0.0.0

# Further names by which the HTTP port is reached, such as that of an Ingress.
httpHosts: []

# This Service leads to the active instance.
service:
  type: ClusterIP
  port: 5672
  httpPort: 15672
  annotations: {}

# Kubernetes lets neither of these change after the first install.
storage:
  size: 10Gi
  # The default is the cluster's default class.
  className: ""

backups:
  # The name of a ReadWriteMany claim for scheduled backups. It turns them on.
  claimName: ""
  # The name of a backup in that claim, with which an instance with an empty volume starts.
  restoreFrom: ""

# The router's memory budget follows the memory limit. It uses one core for messages.
resources:
  requests:
    cpu: 500m
    memory: 512Mi
  limits:
    memory: 1Gi

# This needs the Prometheus Operator. It adds the user `prometheus`, who can only look.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

# The rest goes into the pod as it is.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# By default the instances prefer different nodes and zones.
affinity: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
