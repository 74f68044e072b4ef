{{/* The settings that the chart decides, by section and key. Each becomes a variable. */}}
{{- define "parleymq.settings" -}}
{{- $name := include "parleymq.name" . -}}
{{- $service := printf "%s.%s" $name .Release.Namespace -}}
{{- $hosts := list $name $service (printf "%s.svc" $service) (printf "%s.svc.cluster.local" $service) -}}
{{- $replicas := int .Values.replicas -}}
{{- if and $replicas (gt (int .Values.ha.minCopies) $replicas) -}}
{{- fail "ha.minCopies is more than replicas, so no message would ever be confirmed" -}}
{{- end -}}
router:
  name: {{ include "parleymq.routerName" . | quote }}
store:
  data: /var/lib/parleymq/data
net:
  bind: {{ quote .Values.bind }}
  port: "5672"
  {{- if .Values.tls.secretName }}
  tls_certificate: /etc/parleymq/tls.crt
  tls_key: /etc/parleymq/tls.key
  {{- end }}
web:
  port: "15672"
  hosts: {{ concat $hosts (.Values.httpHosts | default list) | join " " | quote }}
auth:
  admin_password_file: /etc/parleymq/admin-password
{{- if .Values.backups.claimName }}
backup:
  folder: /var/backups/parleymq
{{- end }}
ha:
  group: {{ $name }}
  kubernetes: "true"
  kubernetes_account: /var/run/secrets/kubernetes.io/serviceaccount
  kubernetes_pod: $(POD_NAME)
  advertise: $(POD_NAME).{{ $name }}-pods.{{ .Release.Namespace }}.svc:5672
  secret_file: /etc/parleymq/ha-secret
  min_copies: {{ .Values.ha.minCopies | default (ternary 1 2 (eq $replicas 1)) | quote }}
  lease_seconds: {{ quote .Values.ha.leaseSeconds }}
  force: {{ quote .Values.ha.force }}
  {{- if .Values.tls.secretName }}
  tls_ca: /etc/parleymq/ca.crt
  {{- end }}
{{- end }}

{{/* The configuration file. A variable would override its setting, so that is refused. */}}
{{- define "parleymq.config" -}}
{{- $text := .Values.config | default "" | trimPrefix "\ufeff" -}}
{{- if .Values.serviceMonitor.enabled -}}
{{- $user := "name = 'prometheus'\ntags = ['monitoring']\npassword_file = '/etc/parleymq/metrics-password'" -}}
{{- $text = printf "%s\n\n[[auth.users]]\n%s\n" $text $user -}}
{{- end -}}
{{- $given := fromToml $text -}}
{{- with $given.Error }}{{ fail (printf "config is not valid TOML: %s" .) }}{{ end -}}
{{- if and $given.backup (not .Values.backups.claimName) (not (dig "backup" "folder" "" $given)) -}}
{{- fail "[backup] in config needs backups.claimName" -}}
{{- end -}}
{{- range $section, $settings := include "parleymq.settings" . | fromYaml -}}
{{- range $key, $_ := $settings -}}
{{- if hasKey (get $given $section | default dict) $key -}}
{{- fail (printf "config sets %s.%s, which the chart sets from its own values" $section $key) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{ $text }}
{{- end }}
