{{- $name := include "parleymq.name" . -}}
# This leads to the active, which labels its own pod.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "parleymq.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "parleymq.selector" . | nindent 4 }}
    parleymq/active: {{ $name }}
  ports:
    - {name: amqp, port: {{ .Values.service.port }}, targetPort: amqp}
    - {name: http, port: {{ .Values.service.httpPort }}, targetPort: http}
---
# This names each pod. The instances must find each other before any of them is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-pods
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "parleymq.labels" . | nindent 4 }}
    app.kubernetes.io/component: pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "parleymq.selector" . | nindent 4 }}
  ports:
    - {name: amqp, port: 5672, targetPort: amqp}
    - {name: http, port: 15672, targetPort: http}
