# Prometheus under docker-compose.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: tensortide
    # A compose service's name resolves to each of its containers, so added ones are found.
    dns_sd_configs:
      - names: [partitioner, worker, aggregator, server]
        type: A
        port: 9464
        refresh_interval: 5s
    relabel_configs:
      - source_labels: [__meta_dns_name]
        target_label: service
