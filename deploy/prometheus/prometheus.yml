# For compose.yaml.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: launchtree
    static_configs:
      - targets: ["launchtree:9464"]
