# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'onehop_driver_info{job="onehop",instance="a",driver="io_uring"}', values: 1x10}
      - {series: 'onehop_driver_info{job="onehop",instance="b",driver="io_uring"}', values: 1x10}
      - {series: 'onehop_view_bytes{job="onehop",instance="a"}', values: 100x10}
      - {series: 'onehop_clicks_lost_total{job="onehop",instance="a"}', values: 0 0 0 5x7}
      - {series: 'onehop_clicks_lost_total{job="onehop",instance="b"}', values: 0x10}
    alert_rule_test:
      - eval_time: 5m
        alertname: OnehopHasNoView
        exp_alerts:
          - exp_labels: {job: onehop, instance: b, driver: io_uring, severity: critical}
            exp_annotations: {summary: b answers 503 to every visitor. Its log says why.}
      - eval_time: 5m
        alertname: OnehopLosesClicks
        exp_alerts:
          - exp_labels: {job: onehop, instance: a, severity: critical}
            exp_annotations: {summary: a has lost clicks. Its log says why.}
