# Each case is healthy until minute 5, goes wrong, and recovers by minute 85. It checks all that fires: nothing just
# before the rule's time is up, its alert alone once it is, and nothing at the end.
rule_files: [../../../../deploy/helm/farhub/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: FarhubReplicaNotReady
    interval: 1m
    input_series:
      - &a {series: 'farhub_ready{program="hub",instance="a"}', values: 1x130}
      - &b {series: 'farhub_ready{program="hub",instance="b"}', values: 1x130}
      - &dispatcher {series: 'farhub_ready{program="dispatcher"}', values: 1x130}
      - &fleet {series: 'farhub_fleet_hubs', values: 2x130}
      - {series: 'farhub_ready{program="hub",instance="c"}', values: 1x4 0x79 1x40}
    promql_expr_test:
      - {eval_time: 9m, expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})'}
      - {eval_time: 10m, expr: *firing, exp_samples: [{labels: '{alertname="FarhubReplicaNotReady"}', value: 1}]}
      - {eval_time: 100m, expr: *firing}

  - name: FarhubStoreUnreachable
    interval: 1m
    input_series:
      - *a
      - *b
      - *dispatcher
      - *fleet
      - {series: 'farhub_store_silence_seconds{instance="a"}', values: 60x130}
      - {series: 'farhub_store_silence_seconds{instance="b"}', values: 1x4 60x79 1x40}
    promql_expr_test:
      - {eval_time: 5m, expr: *firing}
      - {eval_time: 6m, expr: *firing, exp_samples: [{labels: '{alertname="FarhubStoreUnreachable"}', value: 1}]}
      - {eval_time: 100m, expr: *firing}

  - name: FarhubStoreDegraded
    interval: 1m
    input_series:
      - *a
      - *b
      - *dispatcher
      - *fleet
      - {series: 'farhub_fleet_store_copies{stream="a"}', values: 3x130}
      - {series: 'farhub_fleet_store_copies{stream="b"}', values: 3x4 2x79 3x40}
      - {series: 'farhub_fleet_store_wanted_copies', values: 3x130}
    promql_expr_test:
      - {eval_time: 5m, expr: *firing}
      - {eval_time: 6m, expr: *firing, exp_samples: [{labels: '{alertname="FarhubStoreDegraded"}', value: 1}]}
      - {eval_time: 100m, expr: *firing}

  - name: FarhubStoreFilling
    interval: 1m
    input_series:
      - *a
      - *b
      - *dispatcher
      - *fleet
      - {series: 'farhub_fleet_store_bytes{stream="a"}', values: 79x4 81x79 79x40}
      - {series: 'farhub_fleet_store_limit_bytes{stream="a"}', values: 100x130}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing}
      - {eval_time: 10m, expr: *firing, exp_samples: [{labels: '{alertname="FarhubStoreFilling"}', value: 1}]}
      - {eval_time: 100m, expr: *firing}

  - name: FarhubSyncUnverified
    interval: 1m
    input_series:
      - *a
      - *b
      - *dispatcher
      - *fleet
      - {series: 'farhub_store_sync_verified{instance="a"}', values: 0x130}
      - {series: 'farhub_store_sync_verified{instance="b"}', values: 1x4 0x79 1x40}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing}
      - {eval_time: 15m, expr: *firing, exp_samples: [{labels: '{alertname="FarhubSyncUnverified"}', value: 1}]}
      - {eval_time: 100m, expr: *firing}

  - name: FarhubSendsRefused
    interval: 1m
    input_series:
      - *a
      - *b
      - *dispatcher
      - *fleet
      - {series: 'farhub_fleet_refused_total{reason="stale_version"}', values: 0+60x130}
      - {series: 'farhub_fleet_refused_total{reason="queue_full"}', values: 0x4 60+60x79 4800x40}
    promql_expr_test:
      - {eval_time: 5m, expr: *firing}
      - {eval_time: 6m, expr: *firing, exp_samples: [{labels: '{alertname="FarhubSendsRefused"}', value: 1}]}
      - {eval_time: 100m, expr: *firing}

  - name: FarhubEventsRefused
    interval: 1m
    input_series:
      - *a
      - *b
      - *dispatcher
      - *fleet
      - {series: 'farhub_events_total{result="stored"}', values: 0+60x130}
      - {series: 'farhub_events_total{result="quota"}', values: 0x4 60+60x79 4800x40}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing}
      - {eval_time: 15m, expr: *firing, exp_samples: [{labels: '{alertname="FarhubEventsRefused"}', value: 1}]}
      - {eval_time: 100m, expr: *firing}

  - name: FarhubDeliveryStalled
    interval: 1m
    input_series:
      - *a
      - *b
      - *dispatcher
      - *fleet
      - {series: 'farhub_fleet_oldest_pending_seconds{status="offline"}', values: 9000x130}
      - {series: 'farhub_fleet_oldest_pending_seconds{status="online"}', values: 2x4 400x79 2x40}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing}
      - {eval_time: 15m, expr: *firing, exp_samples: [{labels: '{alertname="FarhubDeliveryStalled"}', value: 1}]}
      - {eval_time: 100m, expr: *firing}

  - name: FarhubMessagesSetAside
    interval: 1m
    input_series:
      - *a
      - *b
      - *dispatcher
      - *fleet
      - {series: 'farhub_fleet_backlog_entries{status="pending"}', values: 50x130}
      - {series: 'farhub_fleet_backlog_entries{status="set_aside"}', values: 0x4 1x79 0x40}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing}
      - {eval_time: 10m, expr: *firing, exp_samples: [{labels: '{alertname="FarhubMessagesSetAside"}', value: 1}]}
      - {eval_time: 100m, expr: *firing}

  - name: FarhubNodesDropped
    interval: 1m
    input_series:
      - *a
      - *b
      - *dispatcher
      - *fleet
      - {series: 'farhub_fleet_nodes{status="online"}', values: 100x4 70x30 85x90}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing}
      - {eval_time: 10m, expr: *firing, exp_samples: [{labels: '{alertname="FarhubNodesDropped"}', value: 1}]}
      - {eval_time: 100m, expr: *firing}

  - name: FarhubHubNearLimit
    interval: 1m
    input_series:
      - *a
      - *b
      - *dispatcher
      - *fleet
      - {series: 'farhub_connected_nodes{instance="a"}', values: 89x4 91x79 89x40}
      - {series: 'farhub_node_limit{instance="a"}', values: 100x130}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing}
      - {eval_time: 10m, expr: *firing, exp_samples: [{labels: '{alertname="FarhubHubNearLimit"}', value: 1}]}
      - {eval_time: 100m, expr: *firing}

  - name: FarhubNameConflict
    interval: 1m
    input_series:
      - *a
      - *b
      - *dispatcher
      - *fleet
      - {series: 'farhub_fleet_name_conflicts', values: 0x4 1x79 0x40}
    promql_expr_test:
      - {eval_time: 6m, expr: *firing}
      - {eval_time: 7m, expr: *firing, exp_samples: [{labels: '{alertname="FarhubNameConflict"}', value: 1}]}
      - {eval_time: 100m, expr: *firing}

  - name: FarhubRequestsFailing
    interval: 1m
    input_series:
      - *a
      - *b
      - *dispatcher
      - *fleet
      - {series: 'farhub_requests_total{result="answered"}', values: 0+100x130}
      - {series: 'farhub_requests_total{result="timeout"}', values: 0x4 60+60x79 4800x40}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing}
      - {eval_time: 15m, expr: *firing, exp_samples: [{labels: '{alertname="FarhubRequestsFailing"}', value: 1}]}
      - {eval_time: 100m, expr: *firing}

  - name: FarhubReconcilerBehind
    interval: 1m
    input_series:
      - *a
      - *b
      - *dispatcher
      - *fleet
      - {series: 'farhub_reconcile_lag_seconds{source="kube"}', values: 1x4 45x79 1x40}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing}
      - {eval_time: 10m, expr: *firing, exp_samples: [{labels: '{alertname="FarhubReconcilerBehind"}', value: 1}]}
      - {eval_time: 100m, expr: *firing}

  - name: FarhubReconcilerFailing
    interval: 1m
    input_series:
      - *a
      - *b
      - *dispatcher
      - *fleet
      - {series: 'farhub_reconcile_failures_total{source="kube"}', values: 0x4 60+60x79 4800x40}
    promql_expr_test:
      - {eval_time: 19m, expr: *firing}
      - {eval_time: 20m, expr: *firing, exp_samples: [{labels: '{alertname="FarhubReconcilerFailing"}', value: 1}]}
      - {eval_time: 100m, expr: *firing}

  - name: FarhubNodeCertificateExpiring
    interval: 1m
    input_series:
      - *a
      - *b
      - *dispatcher
      - *fleet
      - {series: 'farhub_fleet_certificate_expiry_timestamp_seconds', values: 3000000x4 1000000x79 3000000x40}
    promql_expr_test:
      - {eval_time: 64m, expr: *firing}
      - {eval_time: 65m, expr: *firing, exp_samples: [{labels: '{alertname="FarhubNodeCertificateExpiring"}', value: 1}]}
      - {eval_time: 100m, expr: *firing}

  - name: FarhubCAExpiring
    interval: 1m
    input_series:
      - *a
      - *b
      - *dispatcher
      - *fleet
      - {series: 'farhub_ca_expiry_timestamp_seconds', values: 9000000x4 7000000x79 9000000x40}
    promql_expr_test:
      - {eval_time: 64m, expr: *firing}
      - {eval_time: 65m, expr: *firing, exp_samples: [{labels: '{alertname="FarhubCAExpiring"}', value: 1}]}
      - {eval_time: 100m, expr: *firing}

  - name: FarhubSingleHub
    interval: 1m
    input_series:
      - *a
      - *dispatcher
      - *fleet
      - {series: 'farhub_ready{program="hub",instance="b"}', values: 1x4 stale _x79 1x40}
    promql_expr_test:
      - {eval_time: 5m, expr: *firing}
      - {eval_time: 6m, expr: *firing, exp_samples: [{labels: '{alertname="FarhubSingleHub"}', value: 1}]}
      - {eval_time: 100m, expr: *firing}

  - name: FarhubNoHubs
    interval: 1m
    input_series:
      - *dispatcher
      - *fleet
      - {series: 'farhub_ready{program="hub",instance="a"}', values: 1x4 stale _x79 1x40}
      - {series: 'farhub_ready{program="hub",instance="b"}', values: 1x4 stale _x79 1x40}
    promql_expr_test:
      - {eval_time: 5m, expr: *firing}
      - {eval_time: 6m, expr: *firing, exp_samples: [{labels: '{alertname="FarhubNoHubs"}', value: 1}]}
      - {eval_time: 100m, expr: *firing}

  - name: FarhubNoDispatchers
    interval: 1m
    input_series:
      - *a
      - *b
      - *fleet
      - {series: 'farhub_ready{program="dispatcher"}', values: 1x4 stale _x79 1x40}
    promql_expr_test:
      - {eval_time: 6m, expr: *firing}
      - {eval_time: 7m, expr: *firing, exp_samples: [{labels: '{alertname="FarhubNoDispatchers"}', value: 1}]}
      - {eval_time: 100m, expr: *firing}

  - name: FarhubFleetMetricsMissing
    interval: 1m
    input_series:
      - *a
      - *b
      - *dispatcher
      - {series: 'farhub_fleet_hubs', values: 2x4 stale _x79 2x40}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing}
      - {eval_time: 10m, expr: *firing, exp_samples: [{labels: '{alertname="FarhubFleetMetricsMissing"}', value: 1}]}
      - {eval_time: 100m, expr: *firing}
