{{- $name := include "parleymq.name" . -}}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tls.secretName) -}}
{{- $checksum := dict "checksum/config" (include "parleymq.config" . | sha256sum) -}}
{{- $running := lookup "apps/v1" "StatefulSet" .Release.Namespace $name -}}
{{- /* Pods that leave together could be the whole in-sync set. */ -}}
{{- $present := dig "spec" "replicas" 0 $running -}}
{{- if and .Values.replicas (gt (sub $present .Values.replicas) 1) -}}
{{- fail (printf "lower replicas by one at a time: there are %d now" (int $present)) -}}
{{- end -}}
{{- /* A pod with TLS cannot copy from one without, so the update would never end. */ -}}
{{- if and $present .Values.replicas (gt (max $present .Values.replicas) 1) -}}
{{- if ne $scheme (first $running.spec.template.spec.containers).readinessProbe.httpGet.scheme -}}
{{- fail "to turn TLS on or off, first stop the group with replicas=0" -}}
{{- end -}}
{{- end -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "parleymq.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-pods
  # After a full stop an election needs a witness, so no pod can become ready alone.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "parleymq.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "parleymq.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations: {{- merge $checksum (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      {{- with .Values.podSecurityContext }}
      securityContext: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
            - weight: 100
              podAffinityTerm:
                topologyKey: {{ . }}
                labelSelector:
                  matchLabels: {{- include "parleymq.selector" $ | nindent 20 }}
            {{- end }}
      {{- end }}
      {{- if .Values.backups.restoreFrom }}
      initContainers:
        - {{ include "parleymq.restore" . | indent 10 | trim }}
      {{- end }}
      containers:
        - name: parleymq
          {{- include "parleymq.container" . | nindent 10 }}
          command: [parleymq, serve]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: PARLEYMQ_CONFIG, value: /etc/parleymq/parleymq.toml}
            {{- range $section, $settings := include "parleymq.settings" . | fromYaml }}
            {{- range $key, $value := $settings }}
            {{- if $value }}
            {{- /* The image sets PARLEYMQ_BIND, and two names for one setting must not differ. */}}
            {{- $variable := printf "PARLEYMQ_%s_%s" $section $key | upper | replace "NET_BIND" "BIND" }}
            - {name: {{ $variable }}, value: {{ quote $value }}}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: amqp, containerPort: 5672}
            - {name: http, containerPort: 15672}
          # A standby is ready once it has caught up. That paces a rolling update.
          readinessProbe:
            httpGet: {path: /health/in-sync, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
          # Opening a large store may take minutes. An active that hangs is replaced without this.
          livenessProbe:
            httpGet: {path: /health/live, port: http, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 60
      volumes:
        - name: secrets
          projected:
            # This is 0440.
            defaultMode: 288
            sources:
              - secret:
                  name: {{ $name }}-config
                  items:
                    - {key: parleymq.toml, path: parleymq.toml}
              - secret:
                  name: {{ include "parleymq.secretName" . | quote }}
                  items:
                    - {key: admin-password, path: admin-password}
                    - {key: ha-secret, path: ha-secret}
                    {{- if .Values.serviceMonitor.enabled }}
                    - {key: metrics-password, path: metrics-password}
                    {{- end }}
              {{- with .Values.tls.secretName }}
              - secret:
                  name: {{ quote . }}
                  items:
                    - {key: tls.crt, path: tls.crt}
                    - {key: tls.key, path: tls.key}
                    - {key: {{ quote $.Values.tls.caKey }}, path: ca.crt}
              {{- end }}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.backups.claimName }}
        - {name: backups, persistentVolumeClaim: {claimName: {{ quote . }}}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.storage.size }}}
