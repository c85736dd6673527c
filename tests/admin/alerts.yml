# For "promtool test rules": the example alerts fire for a fault, and not for a healthy node.
rule_files:
  - ../../etc/cail-alerts.yml

tests:
  - interval: 1m
    input_series:
      - { series: 'cail_up{instance="good"}', values: 1x200 }
      - { series: 'cail_serving{instance="good"}', values: 1x200 }
      - { series: 'cail_stalls{instance="good"}', values: 0x190 1x5 0x5 }
      - { series: 'cail_groups_stopped_total{instance="good",cause="member_left"}', values: 0+1x200 }
      - { series: 'cail_network_rejected_total{instance="good"}', values: 3x200 }
      - { series: 'cail_up{instance="down"}', values: 0x200 }
      - { series: 'cail_serving{instance="drained"}', values: 0x200 }
      - { series: 'cail_clients_refused_total{instance="drained"}', values: 0+1x200 }
      - { series: 'cail_serving{instance="sick"}', values: 1x200 }
      - { series: 'cail_stalls{instance="sick"}', values: 1x200 }
      - { series: 'cail_groups_stopped_total{instance="sick",cause="link_lost"}', values: 0+1x200 }
      - { series: 'cail_clients_refused_total{instance="sick"}', values: 0+1x200 }
      - { series: 'cail_network_rejected_total{instance="sick"}', values: 0+1x200 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 195m
        exp_samples:
          - { labels: '{alertname="CailDown",instance="down"}', value: 1 }
          - { labels: '{alertname="CailLeftDrained",instance="drained"}', value: 1 }
          - { labels: '{alertname="CailJobStalled",instance="sick"}', value: 1 }
          - { labels: '{alertname="CailGroupsFailing",instance="sick"}', value: 1 }
          - { labels: '{alertname="CailClientsRefused",instance="sick"}', value: 1 }
          - { labels: '{alertname="CailKeyRejected",instance="sick"}', value: 1 }
