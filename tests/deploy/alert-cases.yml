# Cases for `promtool test rules`. A value is one minute.
rule_files: [../../deploy/chart/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a finding stays one alert through a rebalance with a gap and one with an overlap, and then resolves
    interval: 1m
    input_series:
      - series: launchtree_finding_info{training_job="llm",kind="straggler",severity="warning",id="f1",ranks="3",nodes="n0",cause="input",instance="a"}
        values: 1x3 stale
      - series: launchtree_finding_info{training_job="llm",kind="straggler",severity="warning",id="f1",ranks="3",nodes="n0",cause="input",instance="b"}
        values: _x5 1 1 1 stale
      - series: launchtree_finding_info{training_job="llm",kind="straggler",severity="warning",id="f1",ranks="3",nodes="n0",cause="input",instance="c"}
        values: _x7 1 1 stale
    alert_rule_test:
      - eval_time: 4m
        alertname: LaunchtreeStraggler
        exp_alerts:
          - exp_labels: {training_job: llm, kind: straggler, severity: warning, id: f1, ranks: "3", nodes: n0, cause: input}
            exp_annotations:
              summary: "llm is slowed by rank 3 on n0 (cause: input)"
              finding_url: http://127.0.0.1:9464/?finding=f1
              runbook_url: docs/runbook.md#launchtreestraggler
      - eval_time: 7m
        alertname: LaunchtreeStraggler
        exp_alerts:
          - exp_labels: {training_job: llm, kind: straggler, severity: warning, id: f1, ranks: "3", nodes: n0, cause: input}
            exp_annotations:
              summary: "llm is slowed by rank 3 on n0 (cause: input)"
              finding_url: http://127.0.0.1:9464/?finding=f1
              runbook_url: docs/runbook.md#launchtreestraggler
      - {eval_time: 11m, alertname: LaunchtreeStraggler, exp_alerts: []}
      - {eval_time: 7m, alertname: LaunchtreeHang, exp_alerts: []}

  - name: a hang that turns critical is no longer a warning
    interval: 1m
    input_series:
      - series: launchtree_finding_info{training_job="llm",kind="hang",severity="warning",id="f1",ranks="2",nodes="n0",cause="not_entered",instance="a"}
        values: 1x4 stale
      - series: launchtree_finding_info{training_job="llm",kind="hang",severity="critical",id="f1",ranks="2",nodes="n0",cause="not_entered",instance="a"}
        values: _x5 1x3
    alert_rule_test:
      - eval_time: 4m
        alertname: LaunchtreeHang
        exp_alerts:
          - exp_labels: {training_job: llm, kind: hang, severity: warning, id: f1, ranks: "2", nodes: n0, cause: not_entered}
            exp_annotations:
              summary: "llm is stuck because of rank 2 on n0 (cause: not_entered)"
              finding_url: http://127.0.0.1:9464/?finding=f1
              runbook_url: docs/runbook.md#launchtreehang
      - eval_time: 6m
        alertname: LaunchtreeHang
        exp_alerts:
          - exp_labels: {training_job: llm, kind: hang, severity: critical, id: f1, ranks: "2", nodes: n0, cause: not_entered}
            exp_annotations:
              summary: "llm is stuck because of rank 2 on n0 (cause: not_entered)"
              finding_url: http://127.0.0.1:9464/?finding=f1
              runbook_url: docs/runbook.md#launchtreehang

  - name: a hang without a culprit names none
    interval: 1m
    input_series:
      - series: launchtree_finding_info{training_job="llm",kind="hang",severity="warning",id="f1",cause="in_transfer",instance="a"}
        values: 1 1
    alert_rule_test:
      - eval_time: 1m
        alertname: LaunchtreeHang
        exp_alerts:
          - exp_labels: {training_job: llm, kind: hang, severity: warning, id: f1, cause: in_transfer}
            exp_annotations:
              summary: "llm is stuck (cause: in_transfer)"
              finding_url: http://127.0.0.1:9464/?finding=f1
              runbook_url: docs/runbook.md#launchtreehang

  - name: a steady loss is information, and a slowdown is that until it has cost enough to be a warning
    interval: 1m
    input_series:
      - series: launchtree_finding_info{training_job="llm",kind="imbalance",severity="info",id="f1",ranks="6-7",cause="pipeline_stage",instance="a"}
        values: 1x5
      - series: launchtree_finding_info{training_job="llm",kind="input_bound",severity="info",id="f2",instance="a"}
        values: 1x5
      - series: launchtree_finding_info{training_job="llm",kind="slowdown",severity="info",id="f3",cause="input",instance="a"}
        values: 1x5 stale
      - series: launchtree_finding_info{training_job="llm",kind="slowdown",severity="warning",id="f3",cause="input",instance="a"}
        values: _x6 1x5
    alert_rule_test:
      - eval_time: 5m
        alertname: LaunchtreeImbalance
        exp_alerts:
          - exp_labels: {training_job: llm, kind: imbalance, severity: info, id: f1, ranks: 6-7, cause: pipeline_stage}
            exp_annotations:
              summary: "llm loses time to uneven work, of which ranks 6-7 have most (cause: pipeline_stage)"
              finding_url: http://127.0.0.1:9464/?finding=f1
              runbook_url: docs/runbook.md#launchtreeimbalance
      - eval_time: 5m
        alertname: LaunchtreeInputBound
        exp_alerts:
          - exp_labels: {training_job: llm, kind: input_bound, severity: info, id: f2}
            exp_annotations:
              summary: llm waits for its input on all ranks
              finding_url: http://127.0.0.1:9464/?finding=f2
              runbook_url: docs/runbook.md#launchtreeinputbound
      - eval_time: 11m
        alertname: LaunchtreeSlowdown
        exp_alerts:
          - exp_labels: {training_job: llm, kind: slowdown, severity: warning, id: f3, cause: input}
            exp_annotations:
              summary: "llm has become slower on all ranks (cause: input)"
              finding_url: http://127.0.0.1:9464/?finding=f3
              runbook_url: docs/runbook.md#launchtreeslowdown

  - name: the other kinds of finding
    interval: 1m
    input_series:
      - series: launchtree_finding_info{training_job="llm",kind="mismatch",severity="critical",id="f1",ranks="5",nodes="n1",cause="dtype",instance="a"}
        values: 1x2
      - series: launchtree_finding_info{training_job="llm",kind="slow_network",severity="warning",id="f2",instance="a"}
        values: 1x2
      - series: launchtree_finding_info{training_job="llm",kind="tensor_changed",severity="warning",id="f3",ranks="1",cause="non_finite",instance="a"}
        values: 1x2
      - series: launchtree_finding_info{training_job="llm",kind="failure",severity="critical",id="f4",ranks="3",nodes="n0",cause="signal",instance="a"}
        values: 1x2
    alert_rule_test:
      - eval_time: 2m
        alertname: LaunchtreeMismatch
        exp_alerts:
          - exp_labels: {training_job: llm, kind: mismatch, severity: critical, id: f1, ranks: "5", nodes: n1, cause: dtype}
            exp_annotations:
              summary: "llm disagrees on a collective's dtype: see rank 5 on n1"
              finding_url: http://127.0.0.1:9464/?finding=f1
              runbook_url: docs/runbook.md#launchtreemismatch
      - eval_time: 2m
        alertname: LaunchtreeSlowNetwork
        exp_alerts:
          - exp_labels: {training_job: llm, kind: slow_network, severity: warning, id: f2}
            exp_annotations:
              summary: "llm has a group whose transfers are slower than before"
              finding_url: http://127.0.0.1:9464/?finding=f2
              runbook_url: docs/runbook.md#launchtreeslownetwork
      - eval_time: 2m
        alertname: LaunchtreeTensorChanged
        exp_alerts:
          - exp_labels: {training_job: llm, kind: tensor_changed, severity: warning, id: f3, ranks: "1", cause: non_finite}
            exp_annotations:
              summary: "llm had a watched tensor change in rank 1 (cause: non_finite)"
              finding_url: http://127.0.0.1:9464/?finding=f3
              runbook_url: docs/runbook.md#launchtreetensorchanged
      - eval_time: 2m
        alertname: LaunchtreeFailure
        exp_alerts:
          - exp_labels: {training_job: llm, kind: failure, severity: critical, id: f4, ranks: "3", nodes: n0, cause: signal}
            exp_annotations:
              summary: "llm failed because of rank 3 on n0 (cause: signal)"
              finding_url: http://127.0.0.1:9464/?finding=f4
              runbook_url: docs/runbook.md#launchtreefailure

  - name: steps that stay slower alert, also across a rebalance, until that is what is usual
    interval: 1m
    input_series:
      - series: launchtree_job_step_seconds{training_job="a&b",part="work",instance="a"}
        values: 1.5x65 stale
      - series: launchtree_job_step_seconds{training_job="a&b",part="input",instance="a"}
        values: 0.5x59 1.5x5 stale
      - series: launchtree_ranks_expected{training_job="a&b",instance="a"}
        values: 8x65 stale
      - series: launchtree_job_step_seconds{training_job="a&b",part="work",instance="b"}
        values: _x67 3x99
      - series: launchtree_ranks_expected{training_job="a&b",instance="b"}
        values: _x67 8x99
    alert_rule_test:
      - {eval_time: 74m, alertname: LaunchtreeStepsSlower, exp_alerts: []}
      - eval_time: 79m
        alertname: LaunchtreeStepsSlower
        exp_alerts:
          - exp_labels: {severity: warning, training_job: a&b, world_size: "8"}
            exp_annotations:
              summary: a&b takes 1.50 times as long for a step as it did
              job_url: http://127.0.0.1:9464/?job=a%26b
              runbook_url: docs/runbook.md#launchtreestepsslower
      - {eval_time: 140m, alertname: LaunchtreeStepsSlower, exp_alerts: []}

  - name: a creep and a slower attempt alert, and what only looks like them does not
    interval: 1m
    input_series:
      - series: launchtree_job_step_seconds{training_job="creep",part="work",instance="a"}
        values: 2+0.02x99
      - series: launchtree_ranks_expected{training_job="creep",instance="a"}
        values: 8x99
      - series: launchtree_job_step_seconds{training_job="slower-attempt",part="work",instance="a"}
        values: 2x59 stale _x4 3x34
      - series: launchtree_ranks_expected{training_job="slower-attempt",instance="a"}
        values: 8x59 stale _x4 8x34
      - series: launchtree_job_step_seconds{training_job="restarted",part="work",instance="a"}
        values: 2x59 stale _x4 9 5 3 2x31
      - series: launchtree_ranks_expected{training_job="restarted",instance="a"}
        values: 8x59 stale _x4 8x34
      - series: launchtree_job_step_seconds{training_job="shrunk",part="work",instance="a"}
        values: 2x59 3x39
      - series: launchtree_ranks_expected{training_job="shrunk",instance="a"}
        values: 8x59 4x39
      - series: launchtree_job_step_seconds{training_job="slower-after-checkpoints",part="work",instance="a"}
        values: 2x6 4x2 2x6 4x2 2x6 4x2 2x6 4x2 2x6 4x2 2x6 4x2 2x6 4x2 2x6 4x2 2x6 4x2 2x6 4x2
      - series: launchtree_ranks_expected{training_job="slower-after-checkpoints",instance="a"}
        values: 8x99
      - series: launchtree_job_step_seconds{training_job="a-little-slower",part="work",instance="a"}
        values: 2x59 2.4x39
      - series: launchtree_ranks_expected{training_job="a-little-slower",instance="a"}
        values: 8x99
      - series: launchtree_job_step_seconds{training_job="young",part="work",instance="a"}
        values: _x50 2x10 3x38
      - series: launchtree_ranks_expected{training_job="young",instance="a"}
        values: 8x99
      - series: launchtree_job_step_seconds{training_job="on-two-replicas",part="work",instance="a"}
        values: 2x99
      - series: launchtree_ranks_expected{training_job="on-two-replicas",instance="a"}
        values: 8x99
      - series: launchtree_job_step_seconds{training_job="on-two-replicas",part="work",instance="b"}
        values: _x60 2x39
      - series: launchtree_ranks_expected{training_job="on-two-replicas",instance="b"}
        values: _x60 8x39
    promql_expr_test:
      - expr: group by (training_job) (count_over_time(ALERTS{alertname="LaunchtreeStepsSlower",alertstate="firing"}[1d]))
        eval_time: 99m
        exp_samples:
          - {labels: '{training_job="creep"}', value: 1}
          - {labels: '{training_job="slower-attempt"}', value: 1}

  - name: a finding that explains slower steps is their only alert, and a loss that was always there explains nothing
    interval: 1m
    input_series:
      - series: launchtree_job_step_seconds{training_job="straggler",part="work",instance="a"}
        values: 2x59 3x39
      - series: launchtree_ranks_expected{training_job="straggler",instance="a"}
        values: 8x99
      - series: launchtree_finding_info{training_job="straggler",kind="straggler",severity="warning",id="f1"}
        values: _x61 1x38
      - series: launchtree_job_step_seconds{training_job="slowdown",part="work",instance="a"}
        values: 2x59 3x39
      - series: launchtree_ranks_expected{training_job="slowdown",instance="a"}
        values: 8x99
      - series: launchtree_finding_info{training_job="slowdown",kind="slowdown",severity="info",id="f1"}
        values: _x61 1x38
      - series: launchtree_job_step_seconds{training_job="slow_network",part="work",instance="a"}
        values: 2x59 3x39
      - series: launchtree_ranks_expected{training_job="slow_network",instance="a"}
        values: 8x99
      - series: launchtree_finding_info{training_job="slow_network",kind="slow_network",severity="warning",id="f1"}
        values: _x61 1x38
      - series: launchtree_job_step_seconds{training_job="hang",part="work",instance="a"}
        values: 2x59 3x39
      - series: launchtree_ranks_expected{training_job="hang",instance="a"}
        values: 8x99
      - series: launchtree_finding_info{training_job="hang",kind="hang",severity="warning",id="f1"}
        values: _x61 1x38
      - series: launchtree_job_step_seconds{training_job="imbalance",part="work",instance="a"}
        values: 2x59 3x39
      - series: launchtree_ranks_expected{training_job="imbalance",instance="a"}
        values: 8x99
      - series: launchtree_finding_info{training_job="imbalance",kind="imbalance",severity="info",id="f1"}
        values: _x61 1x38
      - series: launchtree_job_step_seconds{training_job="always-uneven",part="work",instance="a"}
        values: 2x59 3x39
      - series: launchtree_ranks_expected{training_job="always-uneven",instance="a"}
        values: 8x99
      - series: launchtree_finding_info{training_job="always-uneven",kind="imbalance",severity="info",id="f1"}
        values: 1x99
    promql_expr_test:
      - expr: group by (training_job) (count_over_time(ALERTS{alertname="LaunchtreeStepsSlower",alertstate="firing"}[1d]))
        eval_time: 99m
        exp_samples:
          - {labels: '{training_job="always-uneven"}', value: 1}

  - name: uncovered ranks have not vanished
    interval: 1m
    input_series:
      - series: launchtree_ranks_expected{training_job="llm",instance="a"}
        values: 8x9
      - series: launchtree_ranks_reporting{training_job="llm",instance="a"}
        values: 6x9
      - series: launchtree_ranks_uncovered{training_job="llm",instance="a"}
        values: 2x9
    alert_rule_test:
      - {eval_time: 4m, alertname: LaunchtreeRanksUncovered, exp_alerts: []}
      - eval_time: 6m
        alertname: LaunchtreeRanksUncovered
        exp_alerts:
          - exp_labels: {severity: warning, training_job: llm}
            exp_annotations:
              summary: "llm could not be hooked on 2 of its ranks"
              runbook_url: docs/runbook.md#launchtreeranksuncovered
      - {eval_time: 9m, alertname: LaunchtreeRanksVanished, exp_alerts: []}

  - name: a rebalance does not restart the wait for vanished ranks
    interval: 1m
    input_series:
      - series: launchtree_ranks_expected{training_job="llm",instance="a"}
        values: 8x2 stale
      - series: launchtree_ranks_reporting{training_job="llm",instance="a"}
        values: 5x2 stale
      - series: launchtree_ranks_uncovered{training_job="llm",instance="a"}
        values: 0x2 stale
      - series: launchtree_ranks_expected{training_job="llm",instance="b"}
        values: _x4 8x5
      - series: launchtree_ranks_reporting{training_job="llm",instance="b"}
        values: _x4 5x5
      - series: launchtree_ranks_uncovered{training_job="llm",instance="b"}
        values: _x4 0x5
    alert_rule_test:
      - {eval_time: 4m, alertname: LaunchtreeRanksVanished, exp_alerts: []}
      - eval_time: 6m
        alertname: LaunchtreeRanksVanished
        exp_alerts:
          - exp_labels: {severity: warning, training_job: llm}
            exp_annotations:
              summary: "llm sends nothing from 3 of its ranks"
              runbook_url: docs/runbook.md#launchtreeranksvanished
      - {eval_time: 6m, alertname: LaunchtreeRanksUncovered, exp_alerts: []}

  - name: only a real share of lost frames alerts
    interval: 1m
    input_series:
      - series: launchtree_frames_total{training_job="llm",instance="a"}
        values: 0+900x20
      - series: launchtree_lost_frames_total{training_job="llm",instance="a"}
        values: 0+100x20
      - series: launchtree_frames_total{training_job="fine",instance="a"}
        values: 0+900x20
      - series: launchtree_lost_frames_total{training_job="fine",instance="a"}
        values: 0+1x20
    alert_rule_test:
      - eval_time: 15m
        alertname: LaunchtreeFramesLost
        exp_alerts:
          - exp_labels: {severity: warning, training_job: llm}
            exp_annotations:
              summary: "llm loses 10% of its frames"
              runbook_url: docs/runbook.md#launchtreeframeslost

  - name: one replica goes down, and then the other
    interval: 1m
    input_series:
      - series: up{job="launchtree",instance="a"}
        values: 1 0x20
      - series: up{job="launchtree",instance="b"}
        values: 1x9 0x10
    alert_rule_test:
      - {eval_time: 3m, alertname: LaunchtreeReplicaDown, exp_alerts: []}
      - {eval_time: 8m, alertname: LaunchtreeDown, exp_alerts: []}
      - eval_time: 8m
        alertname: LaunchtreeReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: launchtree, instance: a}
            exp_annotations:
              summary: "The replica a does not answer"
              runbook_url: docs/runbook.md#launchtreereplicadown
      - {eval_time: 13m, alertname: LaunchtreeReplicaDown, exp_alerts: []}
      - eval_time: 13m
        alertname: LaunchtreeDown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "No replica of launchtree answers, so no job is watched"
              runbook_url: docs/runbook.md#launchtreedown

  - name: a service that is no longer a target is down too
    interval: 1m
    input_series:
      - series: up{job="launchtree",instance="a"}
        values: 1 1 stale
    alert_rule_test:
      - {eval_time: 3m, alertname: LaunchtreeDown, exp_alerts: []}
      - eval_time: 5m
        alertname: LaunchtreeDown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "No replica of launchtree answers, so no job is watched"
              runbook_url: docs/runbook.md#launchtreedown

  - name: a partition that moves is still consumed, until nobody owns it
    interval: 1m
    input_series:
      - series: launchtree_checkpoints_total{topic="lt.events",instance="a"}
        values: 5x20
      - series: launchtree_consumer_lag_records{topic="lt.events",partition="0",instance="a"}
        values: 0 0 stale
      - series: launchtree_consumer_lag_records{topic="lt.events",partition="0",instance="b"}
        values: _x3 0x7 stale
    alert_rule_test:
      - {eval_time: 10m, alertname: LaunchtreeNotConsuming, exp_alerts: []}
      - {eval_time: 10m, alertname: LaunchtreeLagging, exp_alerts: []}
      - eval_time: 17m
        alertname: LaunchtreeNotConsuming
        exp_alerts:
          - exp_labels: {severity: warning, topic: lt.events}
            exp_annotations:
              summary: "No replica consumes lt.events, so no job is watched"
              runbook_url: docs/runbook.md#launchtreenotconsuming

  - name: being minutes behind alerts, and catching up after a restart does not
    interval: 1m
    input_series:
      - series: launchtree_consumer_lag_seconds{topic="lt.events",partition="0",instance="a"}
        values: 300 100 0x7 120x8
    alert_rule_test:
      - {eval_time: 6m, alertname: LaunchtreeBehind, exp_alerts: []}
      - eval_time: 16m
        alertname: LaunchtreeBehind
        exp_alerts:
          - exp_labels: {severity: warning, topic: lt.events}
            exp_annotations:
              summary: "Reading lt.events is 2m 0s behind, and so are the findings"
              runbook_url: docs/runbook.md#launchtreebehind

  - name: records that expired before the first scrape alert for a while
    interval: 1m
    input_series:
      - series: launchtree_expired_records_total{topic="lt.events",instance="a"}
        values: 40x30
      - series: launchtree_expired_records_total{topic="lt.progress",instance="a"}
        values: 0x30
    alert_rule_test:
      - eval_time: 2m
        alertname: LaunchtreeRecordsExpired
        exp_alerts:
          - exp_labels: {severity: warning, topic: lt.events}
            exp_annotations:
              summary: "Kafka removed records of lt.events before they were read"
              runbook_url: docs/runbook.md#launchtreerecordsexpired
      - {eval_time: 20m, alertname: LaunchtreeRecordsExpired, exp_alerts: []}

  - name: lag that lasts alerts, also across a rebalance
    interval: 1m
    input_series:
      - series: launchtree_consumer_lag_records{topic="lt.events",partition="0",instance="a"}
        values: 5000x4 stale
      - series: launchtree_consumer_lag_records{topic="lt.events",partition="0",instance="b"}
        values: _x6 5000x6 0x5
    alert_rule_test:
      - {eval_time: 9m, alertname: LaunchtreeLagging, exp_alerts: []}
      - eval_time: 11m
        alertname: LaunchtreeLagging
        exp_alerts:
          - exp_labels: {severity: warning, topic: lt.events}
            exp_annotations:
              summary: "A partition of lt.events is 5k records behind, so findings come late"
              runbook_url: docs/runbook.md#launchtreelagging
      - {eval_time: 16m, alertname: LaunchtreeLagging, exp_alerts: []}

  - name: a busy replica must checkpoint, and an idle one need not
    interval: 1m
    input_series:
      - series: launchtree_consumer_lag_records{topic="lt.events",partition="0",instance="busy"}
        values: 0x20
      - series: launchtree_frames_total{training_job="llm",instance="busy"}
        values: 0+100x20
      - series: launchtree_consumer_lag_records{topic="lt.events",partition="0",instance="idle"}
        values: 0x20
      - series: launchtree_frames_total{training_job="llm",instance="idle"}
        values: 7x20
      - series: launchtree_consumer_lag_records{topic="lt.events",partition="0",instance="fine"}
        values: 0x20
      - series: launchtree_frames_total{training_job="llm",instance="fine"}
        values: 0+100x20
      - series: launchtree_checkpoints_total{topic="lt.events",instance="fine"}
        values: 0+6x20
    alert_rule_test:
      - {eval_time: 5m, alertname: LaunchtreeCheckpointsMissing, exp_alerts: []}
      - eval_time: 15m
        alertname: LaunchtreeCheckpointsMissing
        exp_alerts:
          - exp_labels: {severity: warning, topic: lt.events, instance: busy}
            exp_annotations:
              summary: "busy consumes lt.events but commits no checkpoint"
              runbook_url: docs/runbook.md#launchtreecheckpointsmissing

  - name: a rejected record alerts for a while, also the first of its reason, and a job's own drops do not
    interval: 1m
    input_series:
      - series: launchtree_dropped_total{reason="bad_frame",instance="a"}
        values: 0x30
      - series: launchtree_dropped_total{reason="frame_too_large",instance="a"}
        values: _x5 1x25
      - series: launchtree_dropped_total{reason="unclaimed_task",training_job="llm",instance="a"}
        values: 0+5x30
    alert_rule_test:
      - {eval_time: 4m, alertname: LaunchtreeRecordsRejected, exp_alerts: []}
      - eval_time: 6m
        alertname: LaunchtreeRecordsRejected
        exp_alerts:
          - exp_labels: {severity: warning, reason: frame_too_large}
            exp_annotations:
              summary: "Records were rejected as frame_too_large"
              runbook_url: docs/runbook.md#launchtreerecordsrejected
      - {eval_time: 25m, alertname: LaunchtreeRecordsRejected, exp_alerts: []}

  - name: a checkpoint that failed before the first scrape, and a later internal error
    interval: 1m
    input_series:
      - series: launchtree_dropped_total{reason="unreadable_checkpoint",instance="a"}
        values: 1x30
      - series: launchtree_dropped_total{reason="internal_error",instance="a"}
        values: 0x19 1x10
    alert_rule_test:
      - eval_time: 1m
        alertname: LaunchtreeCheckpointUnreadable
        exp_alerts:
          - exp_labels: {severity: warning, reason: unreadable_checkpoint}
            exp_annotations:
              summary: "Part of a checkpoint could not be read, and its state is lost"
              runbook_url: docs/runbook.md#launchtreecheckpointunreadable
      - {eval_time: 1m, alertname: LaunchtreeInternalErrors, exp_alerts: []}
      - {eval_time: 1m, alertname: LaunchtreeRecordsRejected, exp_alerts: []}
      - {eval_time: 22m, alertname: LaunchtreeCheckpointUnreadable, exp_alerts: []}
      - eval_time: 22m
        alertname: LaunchtreeInternalErrors
        exp_alerts:
          - exp_labels: {severity: warning, reason: internal_error}
            exp_annotations:
              summary: "A fault in launchtree made it skip records"
              runbook_url: docs/runbook.md#launchtreeinternalerrors
