global:
  scrape_interval: 10s
  evaluation_interval: 30s

rule_files: [alerts.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: acclimate
    static_configs:
      - targets: ["acclimate:8000"]
