{{/* The templates that take a list are given the root and a component: hub, dispatcher or nats. */}}

{{/* It leaves room for a suffix, and for the hash in a StatefulSet's labels. */}}
{{- define "farhub.name" -}}
{{ ternary .Release.Name (print .Release.Name "-farhub") (contains "farhub" .Release.Name) | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "farhub.selector" -}}
app.kubernetes.io/name: farhub
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "farhub.labels" -}}
{{ include "farhub.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* It ends with the labels, so that more may follow. */}}
{{- define "farhub.metadata" -}}
name: {{ include "farhub.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "farhub.labels" . | nindent 2 }}
{{- end }}

{{- define "farhub.pod" -}}
{{- $values := get (first .).Values (last .) -}}
{{/* A Service named farhub-... would otherwise set FARHUB_ variables, which are flags. */ -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: node-role.kubernetes.io/edge, operator: DoesNotExist}]
topologySpreadConstraints:
  {{- range $key := list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ $key }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "farhub.selector" $ | nindent 8 }}
  {{- end }}
{{- end }}

{{- define "farhub.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources: {{ toJson (get (first .).Values (last .)).resources }}
{{- end }}

{{/* The included servers' host names, separated by spaces. */}}
{{- define "farhub.natsHosts" -}}
{{- $name := print (include "farhub.name" .) "-nats" -}}
{{- range until (int .Values.nats.replicas) }}{{ if . }} {{ end }}{{ $name }}-{{ . }}.{{ $name }}.{{ $.Release.Namespace }}.svc{{ end }}
{{- end }}

{{/* Their URLs, separated by commas. It takes the root and a format. */}}
{{- define "farhub.natsURLs" -}}
{{- range $i, $host := include "farhub.natsHosts" (first .) | splitList " " }}{{ if $i }},{{ end }}{{ printf (last $) $host }}{{ end }}
{{- end }}

{{/* What a hub's and a dispatcher's containers share. The store's flags are variables, so that `kubectl exec` has them. */}}
{{- define "farhub.container" -}}
{{- $root := first . }}{{ $values := $root.Values }}{{ $external := $values.nats.external -}}
name: {{ last . }}
image: {{ print (required "set image.repository to where you pushed Farhub's image" $values.image.repository) ":" ($values.image.tag | default $root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
command: [{{ last . }}]
env:
  - {name: FARHUB_DATA_DIR, value: /data}
  {{- $keys := $external.keys }}
  {{- if $external.url }}
  - {name: FARHUB_NATS, value: {{ quote $external.url }}}
  {{- else }}
  {{- $keys = dict "ca" "ca.crt" "cert" "tls.crt" "key" "tls.key" }}
  - {name: FARHUB_NATS, value: {{ include "farhub.natsURLs" (list $root "tls://%s:4222") | quote }}}
  {{- end }}
  - {name: FARHUB_NATS_INBOX, value: _{{ upper (last .) }}}
  {{- range $flag, $key := $keys }}{{ if $key }}
  - {name: FARHUB_NATS_{{ upper $flag }}, value: {{ print "/tls/" $key | quote }}}
  {{- end }}{{ end }}
  {{- with $values.installID }}
  - {name: FARHUB_INSTALL_ID, value: {{ quote . }}}
  {{- end }}
volumeMounts:
  - {name: data, mountPath: /data}
  - {name: tls, mountPath: /tls, readOnly: true}
livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5, failureThreshold: 6}
readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 5, periodSeconds: 5, failureThreshold: 3}
# The Service stops sending new connections before SIGTERM starts the drain.
lifecycle: {preStop: {sleep: {seconds: 5}}}
{{ include "farhub.confined" . }}
{{- end }}

{{- define "farhub.tlsVolume" -}}
{{- $external := (first .).Values.nats.external -}}
{{- $secret := ternary (print (include "farhub.name" (first .)) "-tls-" (last .)) (get $external.secrets (last .)) (empty $external.url) -}}
{{- if $secret -}}
- {name: tls, secret: {secretName: {{ quote $secret }}, defaultMode: 288}}
{{- else -}}
- {name: tls, emptyDir: {}}
{{- end }}
{{- end }}

{{- define "farhub.claim" -}}
{{- $persistence := (get (first .).Values (last .)).persistence -}}
volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: {{ quote $persistence.size }}}}
      {{- with $persistence.storageClass }}
      storageClassName: {{ quote . }}
      {{- end }}
{{- end }}

{{- define "farhub.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "farhub.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "farhub.selector" . | nindent 6 }}
{{- end }}
