# A whole Farhub cluster on one machine. Start it with ./up; docs/operations.md lists the variables.

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: json-file, options: {max-size: 10m, max-file: "3"}}

x-farhub: &farhub
  <<: *confined
  image: ${FARHUB_IMAGE:-farhub:local}

x-store: &store
  FARHUB_NATS: tls://nats-1:4222,tls://nats-2:4222,tls://nats-3:4222
  FARHUB_NATS_CA: /tls/ca.crt
  FARHUB_NATS_CERT: /tls/tls.crt
  FARHUB_NATS_KEY: /tls/tls.key

x-health: &health {interval: 3s, timeout: 5s, retries: 10, start_period: 2m}

x-nats: &nats
  <<: *confined
  image: ${NATS_IMAGE:-nats:2.15.3-alpine}
  user: "65532:65532"
  entrypoint: [nats-server, --config, /etc/nats/nats.conf]
  networks: [store]
  stop_grace_period: 30s
  healthcheck: {<<: *health, test: [CMD, wget, -qO/dev/null, "http://127.0.0.1:8222/healthz"]}
  depends_on: {credentials: {condition: service_completed_successfully}}

x-nats-mounts:
  - &nats-conf ./config/nats.conf:/etc/nats/nats.conf:ro
  - &nats-users ../helm/farhub/files/nats-users.conf:/etc/nats/users.conf:ro
  - &nats-tls tls-nats:/tls:ro

x-cli: &cli
  <<: *farhub
  restart: "no"
  environment: *store
  networks: [store]

x-edge: &edge
  <<: *farhub
  command: [hub, edge, --hub, "balancer:10000", --token-file, /data/token]
  volumes: ["edges:/data"]
  networks: [edge]
  depends_on:
    edge-token: {condition: service_completed_successfully}
    balancer: {condition: service_healthy}

services:
  credentials:
    <<: *farhub
    build:
      context: ../..
      dockerfile: deploy/compose/Dockerfile
      args: {GO_IMAGE: "${GO_IMAGE:-golang:1.26-bookworm}"}
    restart: "no"
    user: "0:0" # to hand the volumes to the users that run on them
    cap_add: [CHOWN, DAC_OVERRIDE]
    network_mode: none
    command: [stack, credentials, /volumes]
    volumes:
      - tls-nats:/volumes/tls/nats
      - tls-hub:/volumes/tls/hub
      - tls-dispatcher:/volumes/tls/dispatcher
      - tls-admin:/volumes/tls/admin
      - nats-1:/volumes/data/nats-1
      - nats-2:/volumes/data/nats-2
      - nats-3:/volumes/data/nats-3

  nats-1:
    <<: *nats
    environment: {SERVER_NAME: nats-1}
    volumes: [*nats-conf, *nats-users, *nats-tls, "nats-1:/data"]
  nats-2:
    <<: *nats
    environment: {SERVER_NAME: nats-2}
    volumes: [*nats-conf, *nats-users, *nats-tls, "nats-2:/data"]
  nats-3:
    <<: *nats
    environment: {SERVER_NAME: nats-3}
    volumes: [*nats-conf, *nats-users, *nats-tls, "nats-3:/data"]

  hub:
    <<: *farhub
    deploy: {replicas: "${FARHUB_HUBS:-3}"}
    command:
      - hub
      - serve
      - --metrics-addr=:9091
      - --advertise=balancer,${FARHUB_ADVERTISE:-localhost}
      - --trusted-proxies=${FARHUB_NET:-172.30.77}.2
      - --nats-monitor=http://nats-1:8222,http://nats-2:8222,http://nats-3:8222
    environment: {<<: *store, FARHUB_NATS_INBOX: _HUB}
    # The replicas share /data, which has only the install's ID, so a new one also notices a lost store.
    volumes: ["tls-hub:/tls:ro", "install:/data"]
    networks: [services, store]
    stop_grace_period: 30s
    healthcheck: {<<: *health, test: [CMD, stack, probe, "http://127.0.0.1:9091/readyz"]}
    depends_on:
      nats-1: {condition: service_healthy}
      nats-2: {condition: service_healthy}
      nats-3: {condition: service_healthy}

  dispatcher:
    <<: *farhub
    deploy: {replicas: 2}
    command: [dispatcher, serve, "--metrics-addr=:9092", "--api-addr=:9443"]
    environment: {<<: *store, FARHUB_NATS_INBOX: _DISPATCHER}
    volumes: ["tls-dispatcher:/tls:ro", "install:/data"]
    networks: [services, store]
    healthcheck: {<<: *health, test: [CMD, stack, probe, "http://127.0.0.1:9092/readyz"]}
    depends_on: {hub: {condition: service_healthy}}

  balancer:
    <<: *confined
    image: ${HAPROXY_IMAGE:-haproxy:3.2.4-alpine}
    user: "65532:65532"
    entrypoint: [haproxy, -W, -db, -f, /etc/haproxy/haproxy.cfg]
    stop_signal: SIGTERM # the image's own signal waits for connections, which edges never end
    volumes: ["./config/haproxy.cfg:/etc/haproxy/haproxy.cfg:ro"]
    ports:
      - ${FARHUB_EDGE_BIND:-0.0.0.0}:${FARHUB_WS_PORT:-10000}:10000
      - ${FARHUB_EDGE_BIND:-0.0.0.0}:${FARHUB_ENROL_PORT:-10002}:10002
      - 127.0.0.1:${FARHUB_API_PORT:-9443}:9443
    networks:
      edge: {}
      services: {ipv4_address: "${FARHUB_NET:-172.30.77}.2"}
    healthcheck: {<<: *health, test: [CMD, wget, -qO/dev/null, "http://127.0.0.1:8404/readyz"]}
    depends_on: {dispatcher: {condition: service_healthy}}

  prometheus:
    <<: *confined
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      # Replicas that go while Prometheus is down are never marked stale, and would be counted for five more minutes.
      - --query.lookback-delta=20s
    volumes:
      - ./config/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/farhub/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    networks: [services]
    healthcheck: {<<: *health, test: [CMD, wget, -qO/dev/null, "http://127.0.0.1:9090/-/ready"]}

  grafana:
    <<: *confined
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.0}
    environment: # It has no accounts: whoever is on this machine may look, and nobody may change anything.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./config/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/farhub.yaml:ro
      - ./config/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/farhub.yaml:ro
      - ../helm/farhub/files/dashboard.json:/etc/grafana/dashboards/farhub.json:ro
      - grafana:/var/lib/grafana
    tmpfs: [/tmp]
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    networks: [services]
    depends_on: {prometheus: {condition: service_healthy}}

  # compose run --rm cli nodes
  cli:
    <<: *cli
    profiles: [cli]
    entrypoint: [dispatcher]
    command: [--help]
    volumes: ["tls-admin:/tls:ro", "install:/data"]
    logging: {driver: none} # its output has tokens and backups

  edge-token:
    <<: *cli
    command: [stack, save, /data/token, dispatcher, token, create, --uses=3, --ttl=10m]
    volumes: ["tls-admin:/tls:ro", "edges:/data"]
    depends_on: {hub: {condition: service_healthy}}
  edge-1: {<<: *edge, hostname: edge-1}
  edge-2: {<<: *edge, hostname: edge-2}
  edge-3: {<<: *edge, hostname: edge-3}

networks:
  edge: {}
  store: {internal: true}
  services: # Its subnet is fixed so that the balancer has an address which no other container can get.
    ipam:
      config:
        - subnet: ${FARHUB_NET:-172.30.77}.0/24
          ip_range: ${FARHUB_NET:-172.30.77}.128/25

volumes:
  nats-1: {}
  nats-2: {}
  nats-3: {}
  install: {}
  tls-nats: {}
  tls-hub: {}
  tls-dispatcher: {}
  tls-admin: {}
  edges: {}
  prometheus: {}
  grafana: {}
