{{/* It takes the root, a suffix, a namespace or "" for the cluster, and either rules or the name of an existing role. */}}
{{- define "farhub.grant" }}
{{- $root := index . 0 }}{{ $namespace := index . 2 }}{{ $role := index . 3 }}
{{- $name := printf "%s:%s:%s" $root.Release.Namespace (include "farhub.name" $root) (index . 1) }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $metadata := dict "name" $name "labels" (include "farhub.labels" (list $root "dispatcher") | fromYaml) }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
{{- if kindIs "slice" $role }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml $role | nindent 2 }}
{{- $role = $name }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "farhub.name" $root }}-dispatcher, namespace: {{ quote $root.Release.Namespace }}}
{{- end }}

{{- if .Values.dispatcher.kubernetes }}
{{- $rules := .Files.Get "files/bridge-rules.yaml" | fromYaml }}
{{- include "farhub.grant" (list . "bridge" "" $rules.cluster) }}
{{- include "farhub.grant" (list . "node-leases" "kube-node-lease" $rules.nodeLeases) }}

{{- if .Values.dispatcher.aggregatedAPI }}
{{- $names := list }}
{{- range $i, $version := list "v1" "v1alpha1" }}
{{- $names = append $names (print $version ".farhub.io") }}
---
# The dispatchers add the CA. The chart makes the rest, so that they need not create APIServices and none outlives it.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: {{ last $names }}
  labels: {{- include "farhub.labels" (list $ "dispatcher") | nindent 4 }}
spec:
  group: farhub.io
  version: {{ $version }}
  groupPriorityMinimum: 1000
  versionPriority: {{ sub 100 $i }}
  service: {namespace: {{ quote $.Release.Namespace }}, name: {{ include "farhub.name" $ }}-dispatcher, port: 443}
{{- end }}
{{- $patch := dict "apiGroups" (list "apiregistration.k8s.io") "resources" (list "apiservices") "resourceNames" $names "verbs" (list "patch") }}
{{- include "farhub.grant" (list . "api-services" "" (list $patch)) }}
{{- include "farhub.grant" (list . "auth-delegator" "" "system:auth-delegator") }}
{{- include "farhub.grant" (list . "auth-reader" "kube-system" "extension-apiserver-authentication-reader") }}
{{- end }}
{{- end }}
