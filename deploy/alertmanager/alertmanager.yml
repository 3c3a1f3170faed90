# One page for each incident. To use it in an Alertmanager of your own, copy the entry under `routes` to the top of
# yours, and add the receivers and the inhibit rules.
route:
  receiver: launchtree-notices
  routes:
    - matchers: ['alertname =~ "Launchtree.+"']
      receiver: launchtree-notices
      group_by: [alertname, training_job]
      # Long enough for an incident to arrive and inhibit what came with it.
      group_wait: 30s
      group_interval: 5m
      repeat_interval: 24h
      routes:
        # Each group is one alert, so it never gains another to notify of.
        - matchers: ['severity = "page"']
          receiver: launchtree-pager
          group_by: [alertname, training_job, impact]
          group_wait: 0s
          group_interval: 1m

# Nothing is sent until you fill these in. Any kind of receiver will do.
receivers:
  - name: launchtree-pager
    # webhook_configs: [{url: "https://example.com/pager"}]
  # A warning ends when its finding turns critical, which is no good news to send.
  - name: launchtree-notices
    # webhook_configs: [{url: "https://example.com/notices", send_resolved: false}]

inhibit_rules:
  # While a job is broken, whatever else is said of it most likely follows from that.
  # No incident is inhibited: if it ended meanwhile, its page would never be closed.
  - source_matchers: ['alertname = "LaunchtreeIncident"', 'impact = "broken"']
    target_matchers: ['alertname =~ "Launchtree.+"', 'alertname != "LaunchtreeIncident"']
    equal: [training_job]
  - source_matchers: ['alertname = "LaunchtreeIncident"', 'impact = "slow"']
    target_matchers: ['alertname = "LaunchtreeStraggler"']
    equal: [training_job]
