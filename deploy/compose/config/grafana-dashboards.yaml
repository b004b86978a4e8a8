apiVersion: 1
providers:
  - name: farhub
    type: file
    options: {path: /etc/grafana/dashboards}
