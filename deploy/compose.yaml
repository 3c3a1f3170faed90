# A trial on one machine: docker compose -f deploy/compose.yaml up --build
# Nothing here asks for a password, so every port is published on loopback only.
name: launchtree

x-launchtree: &launchtree
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    LAUNCHTREE_BROKERS: kafka:19092
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  kafka:
    image: apache/kafka:4.1.1
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"

  launchtree:
    <<: *launchtree
    command: [serve, --connect-seconds=120, --critical-seconds=60]
    ports: ["127.0.0.1:9464:9464"]
    depends_on: [kafka]

  # About eight minutes: healthy, a straggler, healthy, a hang, healthy. Then it starts again, as a new attempt.
  job:
    <<: *launchtree
    command:
      - simulate
      - --pace
      - --ranks=16
      - --steps=150
      - --step-seconds=2
      - --fault=input:3:start=10,end=80
      - --fault=hang:11:start=110,seconds=120
    healthcheck: {disable: true}
    init: true
    depends_on:
      launchtree: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./chart/alerts.yml:/etc/prometheus/alerts.yml:ro

  alertmanager:
    image: prom/alertmanager:v0.28.1
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./alertmanager/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro

  grafana:
    image: grafana/grafana:12.2.1
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/launchtree.json
    volumes:
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/launchtree.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/launchtree.yml:ro
      - ./grafana/launchtree.json:/etc/grafana/dashboards/launchtree.json:ro
