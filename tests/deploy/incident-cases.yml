# Cases for `promtool test rules` on when, and how often, an alert fires. A value is 15 seconds.
# The count of an alert's samples shows that it fired without a break.
rule_files: [../../deploy/chart/alerts.yml]
evaluation_interval: 15s
tests:
  - name: a mismatch, its hang and its failure are one incident, which links to the first of them
    interval: 15s
    external_labels: {launchtree_url: "https://example.com/launchtree/"}
    input_series:
      - series: launchtree_finding_info{training_job="llm",kind="mismatch",severity="critical",id="f3",ranks="3",nodes="n0",cause="bytes",instance="a"}
        values: 1x39 stale
      - series: launchtree_finding_info{training_job="llm",kind="mismatch",severity="critical",id="f3",ranks="3",nodes="n0",cause="bytes",instance="b"}
        values: _x10 1x29 stale
      - series: launchtree_finding_info{training_job="llm",kind="hang",severity="warning",id="f1",ranks="3",nodes="n0",cause="not_entered"}
        values: _ 1x18 stale
      - series: launchtree_finding_info{training_job="llm",kind="hang",severity="critical",id="f1",ranks="3",nodes="n0",cause="not_entered"}
        values: _x20 1x9 stale
      - series: launchtree_finding_info{training_job="llm",kind="hang",severity="critical",id="f1",ranks="3",nodes="n0",cause="silent"}
        values: _x30 1x9 stale
      - series: launchtree_finding_info{training_job="llm",kind="failure",severity="critical",id="f2",ranks="3",nodes="n0",cause="lost"}
        values: _x41 1x7 stale
    alert_rule_test:
      - {eval_time: 15s, alertname: LaunchtreeIncident, exp_alerts: []}
      - eval_time: 30s
        alertname: LaunchtreeIncident
        exp_alerts:
          - &mismatch
            exp_labels: {training_job: llm, impact: broken, severity: page}
            exp_annotations:
              summary: "llm has a mismatch: see rank 3 on n0 (cause: bytes)"
              finding_url: https://example.com/launchtree/?finding=f3
              runbook_url: docs/runbook.md#launchtreeincident
      - {eval_time: 11m, alertname: LaunchtreeIncident, exp_alerts: [*mismatch]}
      - {eval_time: 25m, alertname: LaunchtreeIncident, exp_alerts: []}
    promql_expr_test:
      - expr: max(count_over_time(ALERTS{severity="page",alertstate="firing"}[1h]))
        eval_time: 20m
        exp_samples: [{labels: "{}", value: 79}]
      - expr: count(count_over_time(ALERTS{severity="critical",alertstate="firing"}[1h]))
        eval_time: 25m
        exp_samples: [{labels: "{}", value: 4}]

  - name: each job has its own incident, whatever its name, and a crash needs to be seen only once
    interval: 15s
    external_labels: {launchtree_url: "https://example.com/launchtree"}
    input_series:
      - series: launchtree_finding_info{training_job="llm",kind="hang",severity="critical",id="f1",cause="in_transfer"}
        values: 1x4
      - series: launchtree_finding_info{training_job="a\"b\\c}",kind="failure",severity="critical",id="f2",ranks="0",cause="signal"}
        values: 1 stale
    alert_rule_test:
      - eval_time: 30s
        alertname: LaunchtreeIncident
        exp_alerts:
          - exp_labels: {training_job: llm, impact: broken, severity: page}
            exp_annotations:
              summary: "llm has a hang (cause: in_transfer)"
              finding_url: https://example.com/launchtree/?finding=f1
              runbook_url: docs/runbook.md#launchtreeincident
          - exp_labels: {training_job: 'a"b\c}', impact: broken, severity: page}
            exp_annotations:
              summary: 'a"b\c} has a failure: see rank 0 (cause: signal)'
              finding_url: https://example.com/launchtree/?finding=f2
              runbook_url: docs/runbook.md#launchtreeincident
      - eval_time: 30s
        alertname: LaunchtreeHang
        exp_alerts:
          - exp_labels: {training_job: llm, kind: hang, severity: critical, id: f1, cause: in_transfer}
            exp_annotations:
              summary: "llm is stuck (cause: in_transfer)"
              finding_url: https://example.com/launchtree/?finding=f1
              runbook_url: docs/runbook.md#launchtreehang

  - name: a job that crashes again soon after its restart is the same incident, and much later a new one
    interval: 15s
    input_series:
      - series: launchtree_finding_info{training_job="llm",kind="failure",severity="critical",id="f1",cause="signal"}
        values: 1x7 stale
      - series: launchtree_finding_info{training_job="llm",kind="failure",severity="critical",id="f2",cause="signal"}
        values: _x40 1x7 stale
      - series: launchtree_finding_info{training_job="llm",kind="failure",severity="critical",id="f3",cause="signal"}
        values: _x120 1x7 stale
    promql_expr_test:
      - expr: sum(count_over_time(ALERTS{severity="page",alertstate="firing"}[1h]))
        eval_time: 20m
        exp_samples: [{labels: "{}", value: 79}]
      - {expr: 'ALERTS{severity="page"}', eval_time: 29m, exp_samples: []}
      - expr: count(ALERTS{severity="page",alertstate="firing"})
        eval_time: 30m30s
        exp_samples: [{labels: "{}", value: 1}]

  - name: a critical straggler does not hide a crash
    interval: 15s
    input_series:
      - series: launchtree_finding_info{training_job="llm",kind="straggler",severity="critical",id="f1",cause="device"}
        values: 1x40
      - series: launchtree_finding_info{training_job="llm",kind="failure",severity="critical",id="f2",cause="signal"}
        values: _x38 1x2
    promql_expr_test:
      - expr: sum by (impact) (count_over_time(ALERTS{severity="page",alertstate="firing"}[1h]))
        eval_time: 10m
        exp_samples: [{labels: '{impact="slow"}', value: 39}, {labels: '{impact="broken"}', value: 1}]

  - name: blips do not fire, however long the rules look back, unless they did damage
    interval: 15s
    input_series:
      - series: launchtree_finding_info{training_job="a",kind="hang",severity="warning",id="f1"}
        values: 1x3 stale
      - series: launchtree_finding_info{training_job="b",kind="hang",severity="critical",id="f2"}
        values: 1 1 stale
      - series: launchtree_finding_info{training_job="c",kind="straggler",severity="warning",id="f3"}
        values: 1x7 stale
      - series: launchtree_finding_info{training_job="d",kind="straggler",severity="critical",id="f4"}
        values: 1 1 stale
      - series: launchtree_finding_info{training_job="e",kind="slow_network",severity="warning",id="f5"}
        values: 1x7 stale
      - series: launchtree_finding_info{training_job="f",kind="failure",severity="warning",id="f6",cause="lost"}
        values: 1x7 stale
      - series: launchtree_finding_info{training_job="g",kind="slowdown",severity="info",id="f7"}
        values: 1x19 stale
      - series: launchtree_finding_info{training_job="h",kind="mismatch",severity="critical",id="f8"}
        values: 1 stale
      - series: launchtree_finding_info{training_job="i",kind="tensor_changed",severity="warning",id="f9"}
        values: 1 stale
    promql_expr_test:
      - expr: count by (training_job, alertname) (count_over_time(ALERTS{alertstate="firing",training_job!=""}[1h]))
        eval_time: 10m
        exp_samples:
          - {labels: '{training_job="h",alertname="LaunchtreeIncident"}', value: 1}
          - {labels: '{training_job="h",alertname="LaunchtreeMismatch"}', value: 1}
          - {labels: '{training_job="i",alertname="LaunchtreeTensorChanged"}', value: 1}

  - name: a hang that ends just after it turned critical has been a warning, and pages nobody
    interval: 15s
    input_series:
      - series: launchtree_finding_info{training_job="llm",kind="hang",severity="warning",id="f1"}
        values: 1x19 stale
      - series: launchtree_finding_info{training_job="llm",kind="hang",severity="critical",id="f1"}
        values: _x20 1 stale
    promql_expr_test:
      - expr: count by (severity) (count_over_time(ALERTS{alertstate="firing",training_job="llm"}[1h]))
        eval_time: 10m
        exp_samples: [{labels: '{severity="warning"}', value: 1}]

  - name: a rebalance just after the page breaks neither alert, even if the new replica replays the hang as a warning
    interval: 15s
    input_series:
      - series: launchtree_finding_info{training_job="llm",kind="hang",severity="critical",id="f1",instance="a"}
        values: 1x2 stale
      - series: launchtree_finding_info{training_job="llm",kind="hang",severity="warning",id="f1",instance="b"}
        values: _x6 1 stale
      - series: launchtree_finding_info{training_job="llm",kind="hang",severity="critical",id="f1",instance="b"}
        values: _x7 1x13
    promql_expr_test:
      - expr: sum by (severity) (count_over_time(ALERTS{alertstate="firing",training_job="llm"}[1h]))
        eval_time: 5m
        exp_samples: [{labels: '{severity="page"}', value: 19}, {labels: '{severity="critical"}', value: 19}]
