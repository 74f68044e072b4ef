apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "parleymq.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "parleymq.labels" . | nindent 4 }}
spec:
  # A pod is ready while it is in sync, so a drain waits until the last one moved has caught up.
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "parleymq.selector" . | nindent 6 }}
