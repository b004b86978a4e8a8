# Keep both intervals well under --query.lookback-delta in compose.yaml, or series will come and go.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yaml]

# Docker answers with the address of every replica, so scaling needs no change here.
scrape_configs:
  - job_name: hub
    dns_sd_configs: [{names: [hub], type: A, port: 9091, refresh_interval: 5s}]
  - job_name: dispatcher
    dns_sd_configs: [{names: [dispatcher], type: A, port: 9092, refresh_interval: 5s}]
