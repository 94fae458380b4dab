apiVersion: 1
providers:
  - name: Acclimate
    type: file
    options: { path: /etc/grafana/dashboards }
