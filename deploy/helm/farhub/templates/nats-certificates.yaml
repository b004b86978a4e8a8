{{- if and (not .Values.nats.external.url) .Values.nats.generateCertificates }}
{{- $prefix := print (include "farhub.name" .) "-tls-" }}
{{- $hosts := append (include "farhub.natsHosts" . | splitList " ") "localhost" }}
{{- $roles := dict "nats" $hosts "hub" (list "hub") "dispatcher" (list "dispatcher") "admin" (list "admin") }}

{{- /* The CA's key is not kept, so the certificates are made together, and only when there are none. */}}
{{- $kept := dict }}
{{- range $role, $_ := $roles }}
{{- with lookup "v1" "Secret" $.Release.Namespace (print $prefix $role) }}{{ $_ := set $kept $role .data }}{{ end }}
{{- end }}
{{- if and $kept (ne (len $kept) (len $roles)) }}
{{- fail (printf "some of the Secrets %s* are gone; put them back, or delete them all and restart every pod after the upgrade" $prefix) }}
{{- end }}
{{- $ca := genCA "Farhub NATS" 36500 }}
{{- range $role, $names := $roles }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata: {{- include "farhub.metadata" (list $ (print "tls-" $role)) | nindent 2 }}
{{- if $kept }}
data: {{- get $kept $role | toYaml | nindent 2 }}
{{- else }}
{{- $cert := genSignedCert $role nil $names 36500 $ca }}
data:
  ca.crt: {{ b64enc $ca.Cert }}
  tls.crt: {{ b64enc $cert.Cert }}
  tls.key: {{ b64enc $cert.Key }}
{{- end }}
{{- end }}
{{- end }}
