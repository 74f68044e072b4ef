{{- if .Values.serviceMonitor.enabled }}
{{- $name := include "parleymq.name" . -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (include "parleymq.labels" . | fromYaml) (.Values.serviceMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  # The alerts expect the job `parleymq`.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "parleymq.selector" . | nindent 6 }}
      app.kubernetes.io/component: pods
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      basicAuth:
        username: {name: {{ $name }}-config, key: metrics-username}
        password: {name: {{ include "parleymq.secretName" . | quote }}, key: metrics-password}
      relabelings:
        - {targetLabel: router_name, replacement: {{ include "parleymq.routerName" . | quote }}}
      {{- with .Values.tls.secretName }}
      scheme: https
      tlsConfig:
        serverName: {{ $name }}.{{ $.Release.Namespace }}.svc
        ca:
          secret: {name: {{ quote . }}, key: {{ quote $.Values.tls.caKey }}}
      {{- end }}
{{- end }}
