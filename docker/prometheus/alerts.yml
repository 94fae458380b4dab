groups:
  - name: streams
    rules:
      - alert: AccuracyFalling
        # By the labels or by the estimate, whichever shows it. A young stream's figures are noise.
        expr: |
          (
            avg_over_time(acclimate_stream_recent_accuracy[1d] offset 30m) - acclimate_stream_recent_accuracy > 0.1
            and acclimate_stream_labels >= 100
          ) or (
            avg_over_time(acclimate_stream_estimated_accuracy[1d] offset 30m) - acclimate_stream_estimated_accuracy > 0.1
            and acclimate_stream_images >= 256
          )
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The accuracy of {{ $labels.owner }}/{{ $labels.stream }} is over 10 points below the last day's."
          action: Look at its latest images for a change at the site. Label a random hundred, which measures the stream and teaches it.

      - alert: AdaptedWorseThanFrozen
        expr: acclimate_stream_fallen_back == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Labels show that adapting harms {{ $labels.owner }}/{{ $labels.stream }}, so the frozen model is answering."
          action: Check that the labels are right and were chosen at random. Then reset the stream, or set its method to refit or frozen.

      - alert: ClassesCollapsed
        # Against the frozen model, so a line that really is nearly all one class raises nothing.
        expr: acclimate_stream_variety < 0.6 * acclimate_stream_frozen_variety and acclimate_stream_images >= 256
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.owner }}/{{ $labels.stream }} answers with far fewer classes than the frozen model does."
          action: Set its mode to shadow, so that the frozen model answers. Then reset it, and turn its guards on or use refit.

      - alert: NewShift
        # A shift that the stream has had for a while is no news.
        expr: |
          (acclimate_stream_shift > 5 and acclimate_stream_images >= 256)
          unless acclimate_stream_shift < 2 * avg_over_time(acclimate_stream_shift[1d] offset 30m)
        for: 10m
        labels: { severity: info }
        annotations:
          summary: "The images of {{ $labels.owner }}/{{ $labels.stream }} are unlike the training images, and unlike its own of the last day."
          action: Check the camera, lighting and scene. If the change is meant to stay, label a sample to measure the accuracy.

  - name: server
    rules:
      - alert: ServerDown
        expr: avg_over_time(up{job="acclimate"}[10m]) < 0.5
        for: 5m # a first start may train the demo bundle
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is down most of the time."
          action: Read its log. If it has API keys, give Prometheus an operator's.

      - alert: ShardDown
        expr: avg_over_time(acclimate_shard_up[5m]) < 0.5
        labels: { severity: critical }
        annotations:
          summary: "The {{ $labels.process }} of {{ $labels.instance }} is down most of the time, and its streams are refused."
          action: See with `ray status` whether the cluster has room for it, and read the server's log.

      - alert: Errors
        expr: |
          increase(acclimate_errors_total{code="internal_error"}[10m]) > 0
          or sum without (process) (rate(acclimate_errors_total{code!="overloaded"}[10m]))
            > on (instance) group_left 0.05 * sum without (process) (rate(acclimate_predictions_total[10m])) + 0.02
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Requests are failing with {{ $labels.code }}."
          action: For internal_error or unavailable, find the cause in the server's log. For any other code, find the client with --log-requests.

      - alert: Saturated
        expr: |
          rate(acclimate_errors_total{code="overloaded"}[5m]) > 0
          or avg_over_time(acclimate_request_memory_bytes[5m]) > 0.8 * acclimate_request_memory_limit_bytes
        for: 6m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is shedding requests, or is close to it."
          action: See which stage is slow on the server dashboard. Send fewer or smaller images, add cores or a GPU, or end retrain-all streams.

      - alert: StoreFailing
        expr: increase(acclimate_store_failures_total[2m]) > 0 or acclimate_store_lag_seconds > 2
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The store of {{ $labels.instance }} is failing. The frozen model answers, and nothing is recorded."
          action: Free disk space or bring the database back. The server recovers by itself; send refused labels again.
