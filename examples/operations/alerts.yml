# Prometheus alert rules. They expect a scrape job named parleymq: see docs/monitoring.md.
groups:
  - name: parleymq
    rules:
      - alert: RouterDown
        # A standby answers 503, so give the instances of one HA group one `router_name` label.
        expr: max by (router_name) (up{job="parleymq"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No instance of {{ $labels.router_name }} serves"}
      - alert: PublishersBlocked
        expr: parleymq_publishers_blocked == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} takes no messages"}
      - alert: DiskFillsUp
        expr: predict_linear(parleymq_disk_free_bytes[30m], 4 * 3600) < 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The disk of {{ $labels.instance }} is full within four hours"}
      - alert: QueueWithoutConsumer
        expr: parleymq_queue_messages_ready > 0 and parleymq_queue_consumers == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Nothing consumes {{ $labels.queue }}"}
      - alert: MessagesDropped
        expr: increase(parleymq_queue_dropped_total[5m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.queue }} gives up messages"}
      - alert: LinkDown
        expr: parleymq_link_up == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "The link {{ $labels.link }} is down"}
      - alert: NoStandbyInSync
        expr: parleymq_ha_copies < 2
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "No standby could take over from {{ $labels.instance }}"}
      - alert: MessagesSetAside
        expr: parleymq_ha_set_aside_files > 0
        labels: {severity: critical}
        annotations: {summary: "The HA instance {{ $labels.id }} holds messages that the active lacks"}
      - alert: CopyDamaged
        expr: increase(parleymq_ha_damage_found_total[1d]) > 0
        labels: {severity: warning}
        annotations: {summary: "The disk of the HA instance {{ $labels.id }} may be failing"}
