global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  # Routers report for their workers. The alerts take each job whose name starts with flotilla as one fleet.
  - job_name: flotilla
    static_configs:
      - targets: ["router:29000"]
