global:
  scrape_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: tidegate
    static_configs:
      - targets: ["tidegate-1:8081", "tidegate-2:8081"]
