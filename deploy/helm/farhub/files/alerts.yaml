# Prometheus rules. Installs that share a Prometheus are told apart by their namespace label, if they have one.
groups:
  - name: farhub
    rules:
      - alert: FarhubNoHubs
        expr: absent(farhub_ready{program="hub"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No hub is ready, so no node can connect."
          action: "Read a hub's log and its /readyz. If it says that the store was lost, restore a backup."
      - alert: FarhubSingleHub
        expr: sum by (namespace) (farhub_ready{program="hub"}) < 2
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Fewer than two hubs are ready."
          action: "Start the missing hubs, or find in their logs why they stopped."
      - alert: FarhubNoDispatchers
        expr: absent(farhub_ready{program="dispatcher"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No dispatcher is ready, so the API, rollouts and Kubernetes updates have stopped."
          action: "Read a dispatcher's log and its /readyz. What is queued is still delivered."
      - alert: FarhubReplicaNotReady
        expr: farhub_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.program }} {{ $labels.instance }} is running but not ready."
          action: "Its /readyz gives the reason. Restart a hub that was drained."
      - alert: FarhubFleetMetricsMissing
        expr: count by (namespace) (farhub_ready{program="hub"} == 1) unless count by (namespace) (farhub_fleet_hubs)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No hub reports on the fleet, so most of these alerts cannot fire."
          action: "Check that every hub is scraped, and look for \"housekeeping failed\" in the oldest hub's log."
      - alert: FarhubStoreUnreachable
        expr: min by (namespace) (farhub_store_silence_seconds) > 15
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "No hub gets an answer from NATS, so nothing is accepted or delivered."
          action: "Bring a majority of the NATS servers back. Do not delete their volumes."
      - alert: FarhubStoreDegraded
        expr: min by (namespace) (farhub_fleet_store_copies) < max by (namespace) (farhub_fleet_store_wanted_copies)
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A stream is down to {{ $value }} up-to-date copies."
          action: "Bring the missing NATS server back, and restart no other until this clears."
      - alert: FarhubStoreFilling
        expr: max by (namespace, stream) (farhub_fleet_store_bytes / farhub_fleet_store_limit_bytes) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} is at {{ $value | humanizePercentage }} of the size at which it refuses."
          action: "Find the long queues with `dispatcher nodes`, and delete nodes that are gone. For FARHUB_EVENTS, run a reader. For FARHUB_API, delete Messages and Rollouts."
      - alert: FarhubSyncUnverified
        expr: max by (namespace) (farhub_store_sync_verified) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No hub has seen that NATS syncs every write, so a power cut may lose accepted messages."
          action: "Set `sync_interval: always` in NATS, and restart the hubs with --nats-monitor."
      - alert: FarhubSendsRefused
        expr: max by (namespace, reason) (rate(farhub_fleet_refused_total{reason!="stale_version"}[5m])) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Sends are being refused: {{ $labels.reason }}."
          action: "`dispatcher queue NODE` shows what fills a queue. Bring the node back, drop entries, or raise the quota."
      - alert: FarhubEventsRefused
        expr: sum by (namespace, result) (rate(farhub_events_total{result!="stored"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nodes' events are being refused: {{ $labels.result }}."
          action: "Start the reader of the group that has stopped reading."
      - alert: FarhubDeliveryStalled
        expr: max by (namespace) (farhub_fleet_oldest_pending_seconds{status="online"}) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "An online node has an entry that is {{ $value | humanizeDuration }} old."
          action: "Find the node with `dispatcher nodes`. `dispatcher queue NODE` says why it does not ack."
      - alert: FarhubMessagesSetAside
        expr: max by (namespace) (farhub_fleet_backlog_entries{status="set_aside"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} messages were set aside after too many failed tries."
          action: "Read the reason in `dispatcher queue NODE`, and then retry or drop them."
      - alert: FarhubNodesDropped
        expr: >-
          max by (namespace) (farhub_fleet_nodes{status="online"})
          < 0.8 * max by (namespace) (max_over_time(farhub_fleet_nodes{status="online"}[1h])) - 2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over a fifth of the nodes have gone offline within the hour."
          action: "Check the balancer and the network, and the reasons in farhub_closes_total and farhub_connections_total."
      - alert: FarhubHubNearLimit
        expr: farhub_connected_nodes / farhub_node_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Hub {{ $labels.instance }} is at {{ $value | humanizePercentage }} of its node limit."
          action: "Add hubs, or raise --node-limit if there is memory for it."
      - alert: FarhubNameConflict
        expr: max by (namespace) (farhub_fleet_name_conflicts) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Two edges are using one node's certificate."
          action: "Find the node with `dispatcher nodes`, revoke it, and enrol each machine under its own name."
      - alert: FarhubRequestsFailing
        expr: >-
          sum by (namespace) (rate(farhub_requests_total{result!="answered"}[5m]))
          / sum by (namespace) (rate(farhub_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of nodes' requests get no answer from a dispatcher."
          action: "For no_handler, start a dispatcher with a cluster or your own handler. Otherwise add dispatchers, or check the Kubernetes API."
      - alert: FarhubReconcilerBehind
        expr: max by (namespace, source) (farhub_reconcile_lag_seconds) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Changes from {{ $labels.source }} wait {{ $value | humanizeDuration }} to be queued."
          action: "Add dispatchers. If their CPUs are idle, NATS's disks are the limit."
      - alert: FarhubReconcilerFailing
        expr: sum by (namespace, source) (rate(farhub_reconcile_failures_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Some nodes cannot be brought up to date with {{ $labels.source }}."
          action: "The dispatchers log the node and the cause as \"node is not up to date\"."
      - alert: FarhubNodeCertificateExpiring
        expr: min by (namespace) (farhub_fleet_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A node's certificate has expired, or will within two weeks."
          action: "Find it in `dispatcher nodes -o json`. Bring it online to renew, enrol it again, or delete it."
      - alert: FarhubCAExpiring
        expr: min by (namespace) (farhub_ca_expiry_timestamp_seconds) - time() < 90 * 86400
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "The CA expires within 90 days, and every node's certificate with it."
          action: "Plan a new install with a new CA, and enrol the nodes there."
