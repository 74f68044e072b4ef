{{- $name := include "parleymq.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "parleymq.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "parleymq.labels" . | nindent 4 }}
rules:
  # The instances create the Lease themselves, so that it outlives the release as their volumes do.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}-election]
    verbs: [get, create, update, patch]
  # The active labels its own pod, and takes the label from any other.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods]
    # The further names are for pods that `kubectl scale` adds, since any of them may be elected.
    resourceNames:
      {{- range until (max 16 .Values.replicas | int) }}
      - {{ $name }}-{{ . }}
      {{- end }}
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "parleymq.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ quote .Release.Namespace }}
