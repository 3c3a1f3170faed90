# Prometheus alert rules, for a scrape job named "launchtree". The file lives in the chart, which can read no other folder.
# Page on severity="page", which is one alert for each incident: ../alertmanager/alertmanager.yml does.
# severity="critical" is one alert for each critical finding. Links begin with the external label launchtree_url.
groups:
  - name: launchtree-findings
    rules:
      # A rebalance moves a finding to another replica, with a gap or an overlap. Dropping the replica's labels and
      # looking back two minutes keeps it one alert. A finding that gets more severe stops being less so at once.
      - record: launchtree:open_findings
        expr: |
          max by (training_job, kind, severity, id, ranks, nodes, cause) (
            max_over_time(launchtree_finding_info{severity="critical"}[2m])
            or on (training_job, id) max_over_time(launchtree_finding_info{severity="warning"}[2m])
            or on (training_job, id) max_over_time(launchtree_finding_info[2m])
          )

      # Looking back would let a blip sit out a `for`. So a finding that has closed counts only if its alert fires
      # already, or if it tells of damage that its closing does not undo.
      - record: launchtree:alerting_findings
        expr: |
          launchtree:open_findings and on (training_job, id, severity) (
            launchtree_finding_info
            or ALERTS{alertname=~"Launchtree.+", alertstate="firing"}
            or launchtree:open_findings{kind=~"mismatch|tensor_changed"}
            or launchtree:open_findings{kind="failure", severity="critical"}
          )

      # A straggler has an incident of its own, so that one which is put up with for hours does not hide a crash.
      - record: launchtree:critical_findings
        expr: |
          label_replace(launchtree:alerting_findings{severity="critical", kind="straggler"}, "impact", "slow", "", "")
          or label_replace(launchtree:alerting_findings{severity="critical", kind!="straggler"}, "impact", "broken", "", "")

      # The finding that stands for an incident: the longest open of late, which at the time of the page is the first.
      - record: launchtree:incident_finding
        expr: topk by (training_job, impact) (1, count_over_time(launchtree:critical_findings[10m]))

      # Alertmanager notifies again for each new set of labels, so the finding is named in annotations only.
      # No critical alert may have a shorter `for`, or it would be sent before this one can inhibit it.
      - alert: LaunchtreeIncident
        expr: |
          group by (training_job, impact) (launchtree:incident_finding) and on (training_job, impact) (
            launchtree:critical_findings or ALERTS{alertname="LaunchtreeIncident", alertstate="firing"}
          )
        for: 30s
        labels: {severity: page}
        annotations:
          summary: >-
            {{ range printf "launchtree:incident_finding{training_job=%q, impact=%q}" $labels.training_job $labels.impact | query -}}
            {{ .Labels.training_job }} has a {{ .Labels.kind }}{{ with .Labels.ranks }}: see rank {{ . }}{{ end }}{{ with .Labels.nodes }} on {{ . }}{{ end }}
            (cause: {{ .Labels.cause }}){{ end }}
          finding_url: >-
            {{ or $externalLabels.launchtree_url "http://127.0.0.1:9464" | reReplaceAll "/+$" "" }}/?finding=
            {{- range printf "launchtree:incident_finding{training_job=%q, impact=%q}" $labels.training_job $labels.impact | query }}{{ .Labels.id }}{{ end }}
          runbook_url: docs/runbook.md#launchtreeincident

      - alert: LaunchtreeStraggler
        expr: launchtree:alerting_findings{kind="straggler", severity!="critical"}
        for: 2m
        annotations: &straggler
          summary: "{{ $labels.training_job }} is slowed by rank {{ $labels.ranks }}{{ with $labels.nodes }} on {{ . }}{{ end }} (cause: {{ $labels.cause }})"
          finding_url: &finding_url >-
            {{ or $externalLabels.launchtree_url "http://127.0.0.1:9464" | reReplaceAll "/+$" "" }}/?finding={{ $labels.id }}
          runbook_url: docs/runbook.md#launchtreestraggler

      - alert: LaunchtreeStraggler
        expr: launchtree:alerting_findings{kind="straggler", severity="critical"}
        for: 30s
        labels: {severity: critical}
        annotations: *straggler

      - alert: LaunchtreeHang
        expr: launchtree:alerting_findings{kind="hang", severity!="critical"}
        for: 1m
        annotations: &hang
          summary: "{{ $labels.training_job }} is stuck{{ with $labels.ranks }} because of rank {{ . }}{{ end }}{{ with $labels.nodes }} on {{ . }}{{ end }} (cause: {{ $labels.cause }})"
          finding_url: *finding_url
          runbook_url: docs/runbook.md#launchtreehang

      - alert: LaunchtreeHang
        expr: launchtree:alerting_findings{kind="hang", severity="critical"}
        for: 30s
        labels: {severity: critical}
        annotations: *hang

      - alert: LaunchtreeMismatch
        expr: launchtree:alerting_findings{kind="mismatch"}
        for: 30s
        annotations:
          summary: "{{ $labels.training_job }} disagrees on a collective's {{ $labels.cause }}{{ with $labels.ranks }}: see rank {{ . }}{{ end }}{{ with $labels.nodes }} on {{ . }}{{ end }}"
          finding_url: *finding_url
          runbook_url: docs/runbook.md#launchtreemismatch

      - alert: LaunchtreeSlowNetwork
        expr: launchtree:alerting_findings{kind="slow_network"}
        for: 2m
        annotations:
          summary: "{{ $labels.training_job }} has a group whose transfers are slower than before"
          finding_url: *finding_url
          runbook_url: docs/runbook.md#launchtreeslownetwork

      - alert: LaunchtreeTensorChanged
        expr: launchtree:alerting_findings{kind="tensor_changed"}
        for: 30s
        annotations:
          summary: "{{ $labels.training_job }} had a watched tensor change in rank {{ $labels.ranks }}{{ with $labels.nodes }} on {{ . }}{{ end }} (cause: {{ $labels.cause }})"
          finding_url: *finding_url
          runbook_url: docs/runbook.md#launchtreetensorchanged

      - alert: LaunchtreeFailure
        expr: launchtree:alerting_findings{kind="failure", severity!="critical"}
        for: 2m
        annotations: &failure
          summary: "{{ $labels.training_job }} failed{{ with $labels.ranks }} because of rank {{ . }}{{ end }}{{ with $labels.nodes }} on {{ . }}{{ end }} (cause: {{ $labels.cause }})"
          finding_url: *finding_url
          runbook_url: docs/runbook.md#launchtreefailure

      - alert: LaunchtreeFailure
        expr: launchtree:alerting_findings{kind="failure", severity="critical"}
        for: 30s
        labels: {severity: critical}
        annotations: *failure

      - alert: LaunchtreeImbalance
        expr: launchtree:alerting_findings{kind="imbalance"}
        for: 5m
        annotations:
          summary: "{{ $labels.training_job }} loses time to uneven work{{ with $labels.ranks }}, of which ranks {{ . }} have most{{ end }} (cause: {{ $labels.cause }})"
          finding_url: *finding_url
          runbook_url: docs/runbook.md#launchtreeimbalance

      - alert: LaunchtreeSlowdown
        expr: launchtree:alerting_findings{kind="slowdown"}
        for: 5m
        annotations:
          summary: "{{ $labels.training_job }} has become slower on all ranks (cause: {{ $labels.cause }})"
          finding_url: *finding_url
          runbook_url: docs/runbook.md#launchtreeslowdown

      - alert: LaunchtreeInputBound
        expr: launchtree:alerting_findings{kind="input_bound"}
        for: 5m
        annotations:
          summary: "{{ $labels.training_job }} waits for its input on all ranks"
          finding_url: *finding_url
          runbook_url: docs/runbook.md#launchtreeinputbound

  # What no finding sees: a creep, or an attempt that is slower than those before it. Counts of samples are minutes.
  - name: launchtree-steps
    interval: 1m
    rules:
      # Two replicas may export a job during a rebalance. A job of another size has other steps.
      - record: launchtree:job_step_seconds
        expr: |
          max by (training_job) (sum without (part) (launchtree_job_step_seconds))
          * on (training_job) group_left (world_size)
          count_values by (training_job) ("world_size", max by (training_job) (launchtree_ranks_expected))

      - record: launchtree:steady_losses
        expr: group by (training_job, kind) (launchtree:open_findings{kind=~"imbalance|input_bound"})

      # A steady loss that the job has had for most of the time is part of its usual step, and explains no change.
      - alert: LaunchtreeStepsSlower
        expr: |
          min_over_time(launchtree:job_step_seconds[3m]) / quantile_over_time(0.5, launchtree:job_step_seconds[6h] offset 15m) > 1.25
          and count_over_time(launchtree:job_step_seconds[6h] offset 15m) >= 15
          unless on (training_job) (
            launchtree:open_findings{kind=~"straggler|slowdown|slow_network|hang|failure"}
            or launchtree:steady_losses unless (
              2 * count_over_time(launchtree:steady_losses[6h] offset 15m)
              > on (training_job) group_left sum by (training_job) (count_over_time(launchtree:job_step_seconds[6h] offset 15m))
            )
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.training_job }} takes {{ printf "%.2f" $value }} times as long for a step as it did'
          job_url: >-
            {{ or $externalLabels.launchtree_url "http://127.0.0.1:9464" | reReplaceAll "/+$" "" }}/?job={{ $labels.training_job | urlquery }}
          runbook_url: docs/runbook.md#launchtreestepsslower

  - name: launchtree-coverage
    rules:
      - alert: LaunchtreeRanksUncovered
        expr: max by (training_job) (max_over_time(launchtree_ranks_uncovered[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.training_job }} could not be hooked on {{ $value }} of its ranks"
          runbook_url: docs/runbook.md#launchtreeranksuncovered

      - alert: LaunchtreeRanksVanished
        expr: |
          max by (training_job) (max_over_time(launchtree_ranks_expected[2m]))
          - max by (training_job) (max_over_time(launchtree_ranks_reporting[2m]))
          - max by (training_job) (max_over_time(launchtree_ranks_uncovered[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.training_job }} sends nothing from {{ $value }} of its ranks"
          runbook_url: docs/runbook.md#launchtreeranksvanished

      - alert: LaunchtreeFramesLost
        expr: |
          sum by (training_job) (rate(launchtree_lost_frames_total[10m]))
          / sum by (training_job) (rate(launchtree_lost_frames_total[10m]) + rate(launchtree_frames_total[10m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.training_job }} loses {{ $value | humanizePercentage }} of its frames"
          runbook_url: docs/runbook.md#launchtreeframeslost

  - name: launchtree-service
    rules:
      - alert: LaunchtreeDown
        expr: absent(up{job="launchtree"} == 1)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: No replica of launchtree answers, so no job is watched
          runbook_url: docs/runbook.md#launchtreedown

      - alert: LaunchtreeReplicaDown
        expr: up{job="launchtree"} == 0 and on (job) up{job="launchtree"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The replica {{ $labels.instance }} does not answer"
          runbook_url: docs/runbook.md#launchtreereplicadown

      # Only a service on Kafka has checkpoints, and only owned partitions have a lag.
      - alert: LaunchtreeNotConsuming
        expr: group by (topic) (launchtree_checkpoints_total) unless group by (topic) (launchtree_consumer_lag_records)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No replica consumes {{ $labels.topic }}, so no job is watched"
          runbook_url: docs/runbook.md#launchtreenotconsuming

      - alert: LaunchtreeLagging
        expr: max by (topic) (max_over_time(launchtree_consumer_lag_records[2m])) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A partition of {{ $labels.topic }} is {{ $value | humanize }} records behind, so findings come late"
          runbook_url: docs/runbook.md#launchtreelagging

      - alert: LaunchtreeBehind
        expr: max by (topic) (max_over_time(launchtree_consumer_lag_seconds[2m])) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Reading {{ $labels.topic }} is {{ $value | humanizeDuration }} behind, and so are the findings"
          runbook_url: docs/runbook.md#launchtreebehind

      # increase() misses what was lost before a replica's first scrape, which is when most is.
      - alert: LaunchtreeRecordsExpired
        expr: |
          group by (topic) (
            increase(launchtree_expired_records_total[15m]) > 0
            or (launchtree_expired_records_total > 0 unless last_over_time(launchtree_expired_records_total[1h] offset 15m))
          )
        labels: {severity: warning}
        annotations:
          summary: "Kafka removed records of {{ $labels.topic }} before they were read"
          runbook_url: docs/runbook.md#launchtreerecordsexpired

      # An idle replica has nothing to save.
      - alert: LaunchtreeCheckpointsMissing
        expr: |
          group by (instance, topic) (launchtree_consumer_lag_records)
          and on (instance) rate(launchtree_frames_total[5m]) > 0
          unless on (instance, topic) increase(launchtree_checkpoints_total[10m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} consumes {{ $labels.topic }} but commits no checkpoint"
          runbook_url: docs/runbook.md#launchtreecheckpointsmissing

      # increase() misses what a counter held at its first scrape, such as a checkpoint that failed at start.
      - record: launchtree:recent_service_drops
        expr: |
          group by (reason) (
            increase(launchtree_dropped_total{training_job=""}[15m]) > 0
            or (launchtree_dropped_total{training_job=""} > 0 unless last_over_time(launchtree_dropped_total{training_job=""}[1h] offset 15m))
          )

      - alert: LaunchtreeRecordsRejected
        expr: launchtree:recent_service_drops{reason!~"unreadable_checkpoint|internal_error"}
        labels: {severity: warning}
        annotations:
          summary: "Records were rejected as {{ $labels.reason }}"
          runbook_url: docs/runbook.md#launchtreerecordsrejected

      - alert: LaunchtreeCheckpointUnreadable
        expr: launchtree:recent_service_drops{reason="unreadable_checkpoint"}
        labels: {severity: warning}
        annotations:
          summary: Part of a checkpoint could not be read, and its state is lost
          runbook_url: docs/runbook.md#launchtreecheckpointunreadable

      - alert: LaunchtreeInternalErrors
        expr: launchtree:recent_service_drops{reason="internal_error"}
        labels: {severity: warning}
        annotations:
          summary: A fault in launchtree made it skip records
          runbook_url: docs/runbook.md#launchtreeinternalerrors
