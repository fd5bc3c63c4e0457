# One model with its own Kafka, Redis and monitoring. See docs/deployment.md.
name: tensortide

x-tensortide: &tensortide
  build:
    context: .
    dockerfile: docker/Dockerfile
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  tmpfs: [/tmp]
  environment:
    TENSORTIDE_KAFKA__BOOTSTRAP_SERVERS: kafka:19092
    TENSORTIDE_REDIS__URL: redis://redis:6379
  configs:
    - source: model
      target: /etc/tensortide/config.toml
  volumes:
    - kernels:/cache
  depends_on: &servers
    kafka:
      condition: service_healthy
    redis:
      condition: service_healthy

x-service: &service
  <<: *tensortide
  restart: unless-stopped
  stop_grace_period: 1m
  healthcheck: &healthcheck
    test:
      - CMD
      - python
      - -Sc
      - import urllib.request as r; r.urlopen("http://127.0.0.1:9464/readyz")
    interval: 10s
    timeout: 5s
    start_period: 2m

services:
  partitioner:
    <<: *service
    command: partitioner --config /etc/tensortide/config.toml --metrics-host 0.0.0.0 --metrics-port 9464
    scale: 2

  worker:
    <<: *service
    command: worker --config /etc/tensortide/config.toml --metrics-host 0.0.0.0 --metrics-port 9464
    scale: 2

  aggregator:
    <<: *service
    command: aggregator --config /etc/tensortide/config.toml --metrics-host 0.0.0.0 --metrics-port 9464

  server:
    <<: *service
    # The port is published on loopback only, as those of Kafka and Redis are.
    command: >-
      serve --config /etc/tensortide/config.toml --host 0.0.0.0 --no-token --allow-host server
      --metrics-host 0.0.0.0 --metrics-port 9464
    ports:
      - 127.0.0.1:8000:8000
    # It is not ready until there is a model, which `up --wait` must not wait for.
    healthcheck:
      <<: *healthcheck
      test:
        - CMD
        - python
        - -Sc
        - import urllib.request as r; r.urlopen("http://127.0.0.1:9464/livez")

  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    # Given any setting, the image drops all of its defaults.
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: /opt/kafka/bin/kafka-broker-api-versions.sh --bootstrap-server kafka:19092 >/dev/null
      interval: 15s
      timeout: 15s
      start_period: 1m

  redis:
    image: redis:8.10.1
    restart: unless-stopped
    command: redis-server --appendonly yes --maxmemory-policy noeviction
    ports:
      - 127.0.0.1:6379:6379
    volumes:
      - redis:/data
    healthcheck:
      test: redis-cli ping | grep PONG
      interval: 5s
      timeout: 3s
      start_period: 1m

  prometheus:
    image: quay.io/prometheus/prometheus:v3.14.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, promtool, check, ready]
      interval: 10s
      timeout: 5s
      start_period: 30s

  grafana:
    image: grafana/grafana:13.2.0
    restart: unless-stopped
    # Anyone on this machine may look. Unless GRAFANA_ADMIN_PASSWORD is set, nobody can log in.
    entrypoint:
      - sh
      - -c
      - GF_SECURITY_ADMIN_PASSWORD=$${GRAFANA_ADMIN_PASSWORD:-$$(head -c 24 /dev/urandom | base64)} exec /run.sh
    environment:
      GRAFANA_ADMIN_PASSWORD:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/tensortide/dashboards/pipeline.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./monitoring/grafana/datasource.yml:/etc/grafana/provisioning/datasources/tensortide.yml:ro
      - ./monitoring/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/tensortide.yml:ro
      - ./monitoring/dashboards:/etc/tensortide/dashboards:ro
      - grafana:/var/lib/grafana
    healthcheck:
      test: wget -q -O /dev/null http://127.0.0.1:3000/api/health
      interval: 10s
      timeout: 5s
      start_period: 1m
    depends_on: [prometheus]

  demo:
    <<: *tensortide
    profiles: [demo]
    command: produce /demo/flights.parquet --config /demo/flights.toml
    volumes:
      - kernels:/cache
      - ./src/tensortide_services/demo:/demo:ro

  tests:
    profiles: [test]
    build:
      context: .
      dockerfile: docker/Dockerfile
      target: test
    init: true
    environment:
      TENSORTIDE_TEST_KAFKA: kafka:19092
      TENSORTIDE_TEST_REDIS: redis://redis:6379
    depends_on: *servers

configs:
  model:
    file: ${TENSORTIDE_CONFIG:-./src/tensortide_services/demo/flights.toml}

volumes:
  grafana:
  kafka:
  kernels:
  prometheus:
  redis:
