{{- $name := include "parleymq.name" . -}}
# The configuration is a Secret, since it may hold passwords.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-config
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "parleymq.labels" . | nindent 4 }}
data:
  parleymq.toml: {{ include "parleymq.config" . | b64enc | quote }}
  metrics-username: {{ b64enc "prometheus" }}
{{- if not .Values.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "parleymq.labels" . | nindent 4 }}
  annotations:
    # The volumes outlive the release, so the passwords do too.
    helm.sh/resource-policy: keep
data:
  {{- range list "admin-password" "ha-secret" "metrics-password" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 32 | b64enc) | quote }}
  {{- end }}
{{- end }}
