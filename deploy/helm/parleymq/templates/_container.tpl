{{/* What the router's container and the one that restores a backup have in common. */}}
{{- define "parleymq.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- with .Values.resources }}
resources: {{- toYaml . | nindent 2 }}
{{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: data, mountPath: /var/lib/parleymq}
  - {name: secrets, mountPath: /etc/parleymq, readOnly: true}
  - {name: tmp, mountPath: /tmp}
  {{- if .Values.backups.claimName }}
  - {name: backups, mountPath: /var/backups/parleymq}
  {{- end }}
  {{- with .Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* A pod may start again, so this remembers what it has restored. It never replaces data. */}}
{{- define "parleymq.restore" -}}
{{- if or (not .Values.backups.claimName) (gt (int .Values.replicas) 1) -}}
{{- fail "backups.restoreFrom needs backups.claimName and replicas=1" -}}
{{- end -}}
name: restore
{{ include "parleymq.container" . }}
command:
  - sh
  - -ec
  - |
    cd /var/lib/parleymq
    if [ ! -e data ]; then
      rm -rf restoring
      parleymq restore "$0" --data restoring
      echo "$0" > restored-from
      mv restoring data
    fi
    grep -qsxF "$0" restored-from || { echo "nothing was restored: the volume has data"; exit 1; }
  - {{ printf "/var/backups/parleymq/%s" .Values.backups.restoreFrom | quote }}
{{- end }}
