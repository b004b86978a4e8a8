{{- $it := list . "dispatcher" }}{{ $dispatcher := .Values.dispatcher }}
{{- $name := print (include "farhub.name" .) "-dispatcher" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "farhub.metadata" $it | nindent 2 }}
spec:
  replicas: {{ $dispatcher.replicas }}
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  selector:
    matchLabels: {{- include "farhub.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "farhub.labels" $it | nindent 8 }}
        farhub.io/metrics: "true"
    spec:
      {{- include "farhub.pod" $it | nindent 6 }}
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ $dispatcher.kubernetes }}
      containers:
        - {{- include "farhub.container" $it | nindent 10 }}
          args:
            - serve
            - --metrics-addr=:9092
            - --api-addr=:9443
            - --api-advertise={{ $name }}.{{ .Release.Namespace }}.svc
            {{- if $dispatcher.kubernetes }}
            - --in-cluster
            {{- if $dispatcher.aggregatedAPI }}
            - --api-service={{ .Release.Namespace }}/{{ $name }}:443
            {{- end }}
            {{- end }}
            {{- range $dispatcher.args }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: api, containerPort: 9443}
            - {name: metrics, containerPort: 9092}
      volumes:
        {{- include "farhub.tlsVolume" $it | nindent 8 }}
        - {name: data, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {{- include "farhub.metadata" $it | nindent 2 }}
spec:
  selector: {{- include "farhub.selector" $it | nindent 4 }}
  ports: [{name: api, port: 443, targetPort: api}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "farhub.metadata" $it | nindent 2 }}
---
{{ include "farhub.budget" $it }}
