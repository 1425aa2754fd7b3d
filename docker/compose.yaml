# Two Tidegates that share one limit through Redis, in front of nginx, watched by Prometheus.
#
#   docker compose -f docker/compose.yaml up --build
#   curl -i http://127.0.0.1:8080/    # the first Tidegate
#   curl -i http://127.0.0.1:8090/    # the second, counting down the same X-RateLimit-Remaining
#
# Their metrics are on ports 8081 and 8091, and Prometheus is on 9090.

name: tidegate

x-tidegate: &tidegate
  build: ..
  read_only: true
  cap_drop: [ALL]
  # Longer than timeouts.drain. Compose's own 10 s would cut requests off.
  stop_grace_period: 30s
  depends_on:
    nginx:
      condition: service_started
    redis:
      condition: service_healthy

services:
  tidegate-1:
    <<: *tidegate
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:8081:8081"]
    volumes:
      - ./tidegate.toml:/etc/tidegate/tidegate.toml:ro
      - tidegate-1:/var/lib/tidegate

  tidegate-2:
    <<: *tidegate
    ports: ["127.0.0.1:8090:8080", "127.0.0.1:8091:8081"]
    volumes:
      - ./tidegate.toml:/etc/tidegate/tidegate.toml:ro
      - tidegate-2:/var/lib/tidegate

  redis:
    image: redis:7.2-alpine
    # Evicting a key, or restarting empty, would hand its owner a full bucket.
    command: [redis-server, --maxmemory, 256mb, --maxmemory-policy, noeviction, --appendonly, "yes"]
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s

  nginx:
    image: nginx:1.28-alpine
    volumes:
      - ./nginx.conf:/etc/nginx/nginx.conf:ro

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
    ports: ["127.0.0.1:9090:9090"]

volumes:
  redis:
  tidegate-1:
  tidegate-2:
