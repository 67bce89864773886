global:
  # The dashboard allows 30 s for a lease's renewal to be pushed (every 5 s) and scraped.
  scrape_interval: 10s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: pushgateway
    # Keeps job="pcsm" and the group as they were pushed.
    honor_labels: true
    static_configs:
      - targets: ["localhost:9091"]

  # Resident instances can be scraped instead, and need no Pushgateway.
  # - job_name: pcsm
  #   static_configs:
  #     - targets: ["host-a:2242", "host-b:2242"]
