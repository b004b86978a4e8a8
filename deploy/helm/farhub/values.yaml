image:
  # Required: where you pushed the image of deploy/compose/Dockerfile.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# If set, every replica refuses any store but this install's. A hub logs the ID as it starts.
installID: ""

hub:
  replicas: 3
  # The names and addresses that edges dial.
  advertise: []
  # Balancers that send the PROXY protocol, as addresses or CIDR ranges.
  trustedProxies: []
  # More flags of `hub serve`.
  args: []
  service:
    type: LoadBalancer
    annotations: {}
    # Some balancers cannot serve UDP beside TCP.
    quic: true
  # A hub keeps nothing but the install's ID, by which it notices a lost store. Without a volume, set installID.
  persistence:
    enabled: true
    storageClass: ""
    size: 16Mi
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  nodeSelector: {}
  tolerations: []

dispatcher:
  replicas: 2
  # Join edges to this cluster as its nodes, with the rights in files/bridge-rules.yaml.
  kubernetes: true
  # Serve farhub.io through the cluster's API server, under its RBAC. It needs `kubernetes`.
  aggregatedAPI: true
  # More flags of `dispatcher serve`.
  args: []
  resources:
    requests: {cpu: 250m, memory: 512Mi}
  nodeSelector: {}
  tolerations: []

nats:
  # With a URL here the chart runs no NATS of its own.
  external:
    url: ""
    # Each server's HTTP monitor, for the hubs to check that it syncs every write.
    monitors: []
    # The Secret that has each role's credentials.
    secrets: {hub: "", dispatcher: ""}
    # Which key of those Secrets is given to --nats-ca, -cert, -key, -creds and -nkey.
    keys: {ca: "", cert: "", key: "", creds: "", nkey: ""}
  # 1, 3 or 5. It cannot be changed later, except by a backup and a restore.
  replicas: 3
  image: nats:2.15.3-alpine
  # Set this to false where charts are rendered without a cluster, which would make new certificates each time,
  # and provide the Secrets that docs/operations.md describes.
  generateCertificates: true
  persistence:
    storageClass: ""
    # Leave room above the hubs' --store-bytes, which is 16 GiB.
    size: 32Gi
  resources:
    requests: {cpu: 500m, memory: 1Gi}
  nodeSelector: {}
  tolerations: []

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  rules: false
  # A ConfigMap that Grafana's sidecar finds.
  dashboard: false
  # Labels by which your Prometheus selects them.
  labels: {}
