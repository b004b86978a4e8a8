{{- define "farhub.natsConf" -}}
server_name: $SERVER_NAME
http_port: 8222

jetstream {
  store_dir: /data
  sync_interval: always
}

tls {
  ca_file: /tls/ca.crt
  cert_file: /tls/tls.crt
  key_file: /tls/tls.key
  verify_and_map: true
  timeout: 5
}
include users.conf
{{- if gt (int .Values.nats.replicas) 1 }}

cluster {
  name: farhub
  port: 6222
  routes: [{{ include "farhub.natsURLs" (list . "\"nats://%s:6222\"") }}]
  no_advertise: true
  ping_interval: 2s
  ping_max: 3
  tls {
    ca_file: /tls/ca.crt
    cert_file: /tls/tls.crt
    key_file: /tls/tls.key
    # Otherwise a hub's certificate, from the same CA, could join as a server.
    verify_cert_and_check_known_urls: true
    timeout: 5
  }
}
{{- end }}
{{- end }}

{{- if not .Values.nats.external.url }}
{{- $it := list . "nats" }}{{ $name := print (include "farhub.name" .) "-nats" }}
{{- $files := dict "nats.conf" (include "farhub.natsConf" .) "users.conf" (.Files.Get "files/nats-users.conf") }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "farhub.metadata" $it | nindent 2 }}
data: {{- toYaml $files | nindent 2 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "farhub.metadata" $it | nindent 2 }}
spec:
  replicas: {{ .Values.nats.replicas }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel # none is ready until a majority is up
  minReadySeconds: 10
  selector:
    matchLabels: {{- include "farhub.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "farhub.labels" $it | nindent 8 }}
      annotations: {farhub.io/config: {{ toJson $files | sha256sum | quote }}}
    spec:
      {{- include "farhub.pod" $it | nindent 6 }}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      containers:
        - name: nats
          image: {{ quote .Values.nats.image }}
          command: [nats-server]
          args: [--config, /etc/nats/nats.conf]
          env: [{name: SERVER_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
          ports:
            - {name: client, containerPort: 4222}
            - {name: route, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: config, mountPath: /etc/nats, readOnly: true}
          # Recovering a large store takes a while, and ready means that its streams have caught up.
          startupProbe: {httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}, timeoutSeconds: 5, failureThreshold: 90}
          livenessProbe: {httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /healthz, port: monitor}, timeoutSeconds: 5, periodSeconds: 5}
          {{- include "farhub.confined" $it | nindent 10 }}
      volumes:
        {{- include "farhub.tlsVolume" $it | nindent 8 }}
        - {name: config, configMap: {name: {{ $name }}}}
  {{- include "farhub.claim" $it | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "farhub.metadata" $it | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "farhub.selector" $it | nindent 4 }}
  ports: [{name: client, port: 4222}, {name: route, port: 6222}, {name: monitor, port: 8222}]
---
# The monitor asks for no certificate, and lists the nodes' names.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "farhub.metadata" $it | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "farhub.selector" $it | nindent 6 }}
  ingress:
    - ports: [{port: client}]
    {{- range $port, $from := dict "route" "nats" "monitor" "hub" }}
    - ports: [{port: {{ $port }}}]
      from:
        - podSelector:
            matchLabels: {{- include "farhub.selector" (list $ $from) | nindent 14 }}
    {{- end }}
---
{{ include "farhub.budget" $it }}
{{- end }}
