# A Prometheus rule file. For the Prometheus Operator, put `groups` under a PrometheusRule's `spec`.
groups:
  - name: mountwarden-guard
    rules:
      - alert: VolumeMountUnresponsive
        expr: mountwarden_guard_findings{kind="UnresponsiveMount"} > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: A mount on {{ $labels.instance }} hangs, and can keep new pods from starting.
      - alert: VolumeDataAtRisk
        expr: mountwarden_guard_findings{kind=~"DataAtRisk|MissingMount|DeviceStillInUse"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.kind }} on {{ $labels.instance }}. Run mountwarden doctor there.'
      - alert: VolumeTeardownStuck
        expr: mountwarden_guard_findings{kind!~"UnresponsiveMount|DataAtRisk|MissingMount|DeviceStillInUse"} > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.kind }} on {{ $labels.instance }}. Run mountwarden doctor there.'
      - alert: VolumeFilesQuarantined
        expr: increase(mountwarden_guard_interventions_total{reason="Quarantined"}[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: Files from under a mount point on {{ $labels.instance }} wait in quarantine.
      - alert: GuardInDoubt
        expr: mountwarden_guard_in_doubt == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: guard on {{ $labels.instance }} repairs nothing. Its log and /readyz say why.
      - alert: GuardNotScanning
        expr: time() - mountwarden_guard_last_scan_timestamp_seconds > 600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: guard on {{ $labels.instance }} has not finished a scan for ten minutes.
