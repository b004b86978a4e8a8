{{- $it := list . "hub" }}{{ $hub := .Values.hub }}
{{- if not (or $hub.persistence.enabled .Values.installID) }}
{{- fail "without hub.persistence a new pod would take a lost store for a first start; set installID" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "farhub.metadata" $it | nindent 2 }}
spec:
  replicas: {{ $hub.replicas }}
  serviceName: {{ include "farhub.name" . }}-metrics
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels: {{- include "farhub.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "farhub.labels" $it | nindent 8 }}
        farhub.io/metrics: "true"
    spec:
      {{- include "farhub.pod" $it | nindent 6 }}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45
      containers:
        - {{- include "farhub.container" $it | nindent 10 }}
          args:
            - serve
            - --metrics-addr=:9091
            {{- range append $hub.advertise (printf "%s-hub.%s.svc" (include "farhub.name" .) .Release.Namespace) }}
            - {{ print "--advertise=" . | quote }}
            {{- end }}
            {{- range $hub.trustedProxies }}
            - {{ print "--trusted-proxies=" . | quote }}
            {{- end }}
            {{- if .Values.nats.external.url }}
            {{- range .Values.nats.external.monitors }}
            - {{ print "--nats-monitor=" . | quote }}
            {{- end }}
            {{- else }}
            - --nats-monitor={{ include "farhub.natsURLs" (list . "http://%s:8222") }}
            - --replicas={{ .Values.nats.replicas }}
            {{- end }}
            {{- range $hub.args }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: websocket, containerPort: 10000}
            - {name: quic, containerPort: 10001, protocol: UDP}
            - {name: enrol, containerPort: 10002}
            - {name: metrics, containerPort: 9091}
      volumes:
        {{- include "farhub.tlsVolume" $it | nindent 8 }}
        {{- if not $hub.persistence.enabled }}
        - {name: data, emptyDir: {}}
        {{- end }}
  {{- if $hub.persistence.enabled }}
  {{- include "farhub.claim" $it | nindent 2 }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "farhub.metadata" $it | nindent 2 }}
  annotations: {{ toJson $hub.service.annotations }}
spec:
  type: {{ $hub.service.type }}
  {{- if ne $hub.service.type "ClusterIP" }}
  externalTrafficPolicy: Local # keeps the edge's address
  {{- end }}
  selector: {{- include "farhub.selector" $it | nindent 4 }}
  ports:
    - {name: websocket, port: 10000, targetPort: websocket}
    - {name: enrol, port: 10002, targetPort: enrol}
    {{- if $hub.service.quic }}
    - {name: quic, port: 10001, targetPort: quic, protocol: UDP}
    {{- end }}
---
{{ include "farhub.budget" $it }}
