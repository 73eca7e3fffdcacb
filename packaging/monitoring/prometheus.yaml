# An example for Prometheus. docs/alerts.md explains it.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  # One job for each cluster or single node. Its name has to begin with "keelmq".
  - job_name: keelmq
    static_configs:
      - targets: ["127.0.0.1:9644"]
    # Once the broker authenticates its clients, add these.
    # scheme: https
    # tls_config: {ca_file: ca.pem}
    # basic_auth: {username: prometheus, password_file: prometheus.password}
