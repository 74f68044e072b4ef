# Prometheus alert rules. docs/monitoring.md says what to do about each.
#
# They expect a scrape job named parleymq, in which the instances of one HA group share the label
# `router_name`. The Helm chart's ServiceMonitor sets both.
groups:
  - name: parleymq-router
    rules:
      - alert: RouterDown
        expr: max by (job, namespace, router_name) (up{job="parleymq"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No instance of {{ $labels.router_name }} answers"}
      - alert: PublishersBlocked
        expr: parleymq_publishers_blocked == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.router_name }} takes no messages"}
      - alert: DiskFillsUp
        expr: predict_linear(parleymq_disk_free_bytes[30m], 4 * 3600) < 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The disk of {{ $labels.instance }} is full within four hours"}
      - alert: SlowSyncs
        expr: histogram_quantile(0.9, rate(parleymq_store_sync_seconds_bucket[5m])) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Confirms wait for the slow disk of {{ $labels.instance }}"}
      - alert: FilesRunOut
        expr: parleymq_open_files / parleymq_max_files > 0.7
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} will soon refuse connections"}
      - alert: LinkDown
        expr: parleymq_link_up == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "The link {{ $labels.link }} of {{ $labels.router_name }} is down"}

  - name: parleymq-messages
    rules:
      - alert: QueueWithoutConsumer
        expr: parleymq_queue_messages_ready > 0 and parleymq_queue_consumers == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Nothing consumes {{ $labels.queue }} in {{ $labels.vhost }}"}
      - alert: MessagesWaitLong
        # The second half covers the queues that have no series of their own.
        expr: >-
          parleymq_queue_oldest_message_age_seconds > 30 * 60
          or on (job, instance, vhost) parleymq_oldest_message_age_seconds > 30 * 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            A message has waited {{ $value | humanizeDuration }}
            in {{ or $labels.queue "a queue" }} in {{ $labels.vhost }}
      - alert: NothingAcknowledged
        expr: >-
          min_over_time(parleymq_queue_messages_unacknowledged[10m]) > 0
          and increase(parleymq_queue_acknowledged_total[10m]) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The consumers of {{ $labels.queue }} hold messages, and finish none"}
      - alert: ManyRedeliveries
        expr: >-
          rate(parleymq_messages_redelivered_total[5m])
          > 0.25 * rate(parleymq_messages_delivered_total[5m])
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Over a quarter of the deliveries in {{ $labels.vhost }} are repeats"}
      - alert: MessagesUnroutable
        expr: increase(parleymq_messages_unroutable_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Messages in {{ $labels.vhost }} keep matching no queue"}
      - alert: MessagesDropped
        expr: increase(parleymq_messages_dropped_total[5m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Queues in {{ $labels.vhost }} give up messages"}

  - name: parleymq-security
    rules:
      - alert: LoginsFail
        expr: increase(parleymq_logins_failed_total[5m]) > 10
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.router_name }} keeps refusing logins"}
      - alert: CertificateExpiring
        expr: parleymq_certificates_expiring > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A certificate of {{ $labels.instance }} is due for renewal"}
      - alert: CertificateExpired
        expr: parleymq_certificate_expiry_timestamp_seconds < time()
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.use }} {{ $labels.kind }} of {{ $labels.instance }} has expired"
      - alert: ReloadFails
        expr: parleymq_reloads_failing > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use a new certificate or secret, nor restart with it"

  - name: parleymq-backups
    rules:
      - alert: BackupFails
        expr: parleymq_backup_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The scheduled backup of {{ $labels.router_name }} fails"}
      - alert: BackupOverdue
        # Backups that a tool takes have no interval, and are expected daily.
        expr: >-
          time() - parleymq_backup_last_timestamp_seconds > 2 * parleymq_backup_interval_seconds
          or (time() - parleymq_backup_last_timestamp_seconds > 48 * 3600
              unless parleymq_backup_interval_seconds)
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.router_name }} has no recent backup"}

  - name: parleymq-ha
    rules:
      - alert: NoActiveInstance
        expr: max by (job, namespace, router_name) (parleymq_ha_active) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.router_name }} has only standbys"}
      - alert: InstanceDown
        expr: parleymq_ha_instance_up == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The instance {{ $labels.id }} at {{ $labels.address }} is down"}
      - alert: NoStandbyInSync
        expr: parleymq_ha_copies < 2
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No standby could take over from {{ $labels.instance }}"}
      - alert: StandbyOutOfSync
        expr: parleymq_ha_in_sync == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} runs, but could not take over"}
      - alert: ReplicationLags
        expr: parleymq_ha_lag_bytes > 32 * 1024 * 1024
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The standby {{ $labels.id }} is {{ $value | humanize1024 }}B behind"}
      - alert: MessagesSetAside
        expr: parleymq_ha_set_aside_files > 0
        labels: {severity: critical}
        annotations: {summary: "The instance {{ $labels.id }} holds messages that the active lacks"}
      - alert: CopyDamaged
        expr: increase(parleymq_ha_damage_found_total[1d]) > 0
        labels: {severity: warning}
        annotations: {summary: "The disk of the instance {{ $labels.id }} may be failing"}
