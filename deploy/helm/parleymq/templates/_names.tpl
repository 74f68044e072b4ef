{{/*
The name of the Service, the StatefulSet and the HA group. A release's name may have dots or begin
with a digit, which a Service's may not, and a StatefulSet's may have only 52 characters.
*/}}
{{- define "parleymq.name" -}}
{{- $name := .Release.Name -}}
{{- if not (contains "parleymq" $name) }}{{ $name = printf "%s-parleymq" $name }}{{ end -}}
{{- if regexMatch "^[a-z][a-z0-9-]{0,51}$" $name -}}
{{ $name }}
{{- else -}}
parleymq-{{ .Release.Name | replace "." "-" | trunc 34 }}-{{ sha256sum .Release.Name | trunc 8 }}
{{- end -}}
{{- end }}

{{- define "parleymq.routerName" -}}
{{ .Values.routerName | default (include "parleymq.name" .) }}
{{- end }}

{{- define "parleymq.secretName" -}}
{{ .Values.existingSecret | default (include "parleymq.name" .) }}
{{- end }}

{{- define "parleymq.selector" -}}
app.kubernetes.io/name: parleymq
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "parleymq.labels" -}}
{{ include "parleymq.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
