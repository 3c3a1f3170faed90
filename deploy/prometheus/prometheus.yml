# For compose.yaml.
global:
  scrape_interval: 5s
  evaluation_interval: 5s
  external_labels:
    # Where a browser finds the service's page. Alerts link to it.
    launchtree_url: http://127.0.0.1:9464

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: launchtree
    static_configs:
      - targets: ["launchtree:9464"]
