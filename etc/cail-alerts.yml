# Example Prometheus rules for the output of "cailctl metrics".
groups:
  - name: cail
    rules:
      - alert: CailDown
        expr: cail_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: caild does not answer on {{ $labels.instance }}, so jobs there run natively.
          action: Run "cailctl doctor" and "journalctl -u caild".

      - alert: CailLeftDrained
        expr: cail_serving == 0
        for: 2h
        labels:
          severity: info
        annotations:
          summary: caild on {{ $labels.instance }} has been drained for two hours.
          action: Run "cailctl resume".

      - alert: CailJobStalled
        expr: cail_stalls > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Ranks on {{ $labels.instance }} keep waiting for a late rank.
          action: Run "cailctl stalls" to name it.

      - alert: CailGroupsFailing
        expr: increase(cail_groups_stopped_total{cause=~"link_lost|daemon_lost|shortage|device"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Groups on {{ $labels.instance }} stopped with cause {{ $labels.cause }}.
          action: Run "cailctl peers" and "journalctl -u caild".

      - alert: CailClientsRefused
        expr: increase(cail_clients_refused_total[15m]) > 0 and min_over_time(cail_serving[15m]) == 1
        labels:
          severity: info
        annotations:
          summary: caild on {{ $labels.instance }} refused clients.
          action: Compare "cailctl jobs" with [limits] in cail.conf.

      - alert: CailKeyRejected
        expr: increase(cail_network_rejected_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} refused a host without the cluster key."
          action: Find its address with "cailctl peers" or "journalctl -u caild", and compare the nodes' keys.
