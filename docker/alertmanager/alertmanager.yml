route:
  receiver: operators
  group_by: [alertname] # so many streams that fail together make one message
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 12h

receivers:
  - name: operators
    # Alerts reach nobody until you say where they go. Alertmanager also has mail, Slack and pagers.
    # webhook_configs: [{ url: "https://example.org/hook" }]
