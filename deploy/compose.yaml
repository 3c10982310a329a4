# The gateway on one Docker host. It needs .env and tls/ beside this file; docs/operators/deployment.md makes both.
name: agent-reach

x-node: &node
  image: agent-reach
  pull_policy: never  # It is built here. The name may be someone else's in a registry.
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 35s  # REACH_DRAIN_SECONDS and 15 more.
  volumes: ["audit:/var/lib/reach"]
  env_file:
    - {path: connectors.env, required: false}  # REACH_SECRET_*, and any other setting.
  environment:
    DATABASE_URL: postgresql://reach:${REACH_DATABASE_PASSWORD:?see docs/operators/deployment.md}@postgres/reach
    BROKER_URL: redis://:${REDIS_PASSWORD:?see docs/operators/deployment.md}@redis/0
    REACH_PUBLIC_URL: ${REACH_PUBLIC_URL:?such as https://reach.example.com}
    REACH_TRUSTED_PROXIES: 172.29.84.10
    REACH_COOKIE_KEY: ${REACH_COOKIE_KEY:?from reach keys new}
    REACH_ENCRYPTION_KEYS: ${REACH_ENCRYPTION_KEYS:?from reach keys new}
    REACH_DIGEST_KEY: ${REACH_DIGEST_KEY:?from reach keys new}
    REACH_SIGNING_KEY: ${REACH_SIGNING_KEY:?from reach keys new}
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_started}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 256mb
    # A failed statement and its DETAIL line quote values, which must stay out of logs.
    command: [postgres, -c, log_min_error_statement=panic, -c, log_error_verbosity=terse]
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see docs/operators/deployment.md}
      REACH_DATABASE_PASSWORD: ${REACH_DATABASE_PASSWORD:?see docs/operators/deployment.md}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./postgres-init.sql:/docker-entrypoint-initdb.d/reach.sql:ro
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]  # Over TCP, which is closed until the script above has run.
      interval: 2s
      retries: 60

  redis:
    image: redis:7
    restart: unless-stopped
    # A message only wakes a worker, so none is stored.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?see docs/operators/deployment.md}"]

  migrate:
    <<: *node
    command: [migrate]
    restart: "no"
    healthcheck: {disable: true}
    depends_on:
      postgres: {condition: service_healthy}

  # nginx looks a name up only when it starts, so a web node keeps its address when it is replaced.
  web1:
    <<: *node
    networks: {default: {ipv4_address: 172.29.84.11}}

  web2:
    <<: *node
    networks: {default: {ipv4_address: 172.29.84.12}}

  worker:
    <<: *node
    command: [worker]
    healthcheck: {disable: true}

  beat:
    <<: *node
    command: [beat]
    healthcheck: {disable: true}

  nginx:
    image: nginx:stable
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    ports: ["${HTTPS_PORT:-443}:8443"]
    volumes:
      - ./nginx.conf:/etc/nginx/nginx.conf:ro
      - ./tls:/etc/nginx/tls:ro
    networks: {default: {ipv4_address: 172.29.84.10}}
    depends_on:
      web1: {condition: service_healthy}
      web2: {condition: service_healthy}

networks:
  default:
    ipam:
      config:
        - {subnet: 172.29.84.0/24, ip_range: 172.29.84.128/25}

volumes:
  postgres:
  audit:
