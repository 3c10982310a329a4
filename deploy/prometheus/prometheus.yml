rule_files: [rules.yml]

scrape_configs:
  - job_name: agent-reach
    scrape_interval: 15s
    scheme: https
    authorization:
      credentials_file: metrics-token  # Holds the value of REACH_METRICS_TOKEN.
    static_configs:
      # Any node reports the whole gateway, so the load balancer's address is enough.
      - targets: [reach.example.com]
