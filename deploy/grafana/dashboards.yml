apiVersion: 1
providers:
  - name: launchtree
    type: file
    options:
      path: /etc/grafana/dashboards
