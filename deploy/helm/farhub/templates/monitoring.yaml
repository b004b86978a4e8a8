{{- $it := list . "metrics" }}
apiVersion: v1
kind: Service
metadata: {{- include "farhub.metadata" $it | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/instance: {{ quote .Release.Name }}
    farhub.io/metrics: "true"
  ports: [{name: metrics, port: 9091, targetPort: metrics}]
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "farhub.metadata" $it | nindent 2 }}
  {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "farhub.selector" $it | nindent 6 }}
  endpoints: [{port: metrics, interval: 15s}]
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "farhub.metadata" (list . "alerts") | nindent 2 }}
  {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "farhub.metadata" (list . "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  farhub.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
