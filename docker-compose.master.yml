# The master. `pilake master init` writes the settings to .env; `pilake master up` builds the images and starts this.
# Put changes in docker-compose.master.override.yml, which an upgrade leaves alone.
#
# The services use the machine's own network: Wake-on-LAN needs that, the machine's firewall applies,
# and Docker runs no proxy for each port. `pilake master init` sizes the memory limits to the board.
# On one of 1 GB they add up to 768 MiB. No service may swap.
name: pilake-master

x-service: &service
  image: pilake-services:${PILAKE_MASTER_VERSION:?run pilake master init}
  user: ${PILAKE_MASTER_USER:?run pilake master init}
  network_mode: host
  restart: unless-stopped
  security_opt: [no-new-privileges]
  logging: {driver: json-file, options: {max-size: 5m, max-file: "2"}}

# Docker writes to the disk after every check, so they are rare.
x-health: &health {interval: 60s, timeout: 20s, retries: 3, start_period: 15m}

# With the USB disk missing, a service refuses to start instead of starting empty.
x-folder: &folder {type: bind, bind: {create_host_path: false}}

x-minio-root: &minio-root
  MINIO_ROOT_USER: ${PILAKE_MASTER_MINIO_USER:?run pilake master init}
  MINIO_ROOT_PASSWORD: ${PILAKE_MASTER_MINIO_PASSWORD:?run pilake master init}

services:
  postgres:
    <<: *service
    user: root  # until it has taken its folder
    network_mode: none  # Airflow reaches it through a socket in a volume
    command: >-
      postgres -c shared_buffers=8MB -c max_connections=30 -c work_mem=1MB -c maintenance_work_mem=8MB -c jit=off
      -c wal_level=minimal -c max_wal_senders=0 -c wal_compression=on -c checkpoint_timeout=30min
      -c autovacuum_max_workers=1 -c max_logical_replication_workers=0 -c max_parallel_workers_per_gather=0
    environment:
      MALLOC_MMAP_THRESHOLD_: 65536  # or each connection keeps the memory of its largest query
      MALLOC_TRIM_THRESHOLD_: 131072
    stop_signal: SIGINT
    stop_grace_period: 1m
    volumes:
      - {<<: *folder, source: "${PILAKE_MASTER_DATA}/postgres", target: /data}
      - postgres-socket:/run/postgresql
    healthcheck: {<<: *health, test: [CMD, pg_isready, -q, -U, postgres]}
    mem_limit: ${PILAKE_MASTER_POSTGRES_LIMIT:-64m}
    memswap_limit: ${PILAKE_MASTER_POSTGRES_LIMIT:-64m}

  redis:
    <<: *service
    command: >-
      redis --port ${PILAKE_MASTER_REDIS_PORT:-6379} --dir /data --appendonly yes --save ""
      --maxmemory 8mb --maxmemory-policy noeviction --tcp-keepalive 60 --hz 2
    environment:
      REDISCLI_AUTH: ${PILAKE_MASTER_REDIS_PASSWORD:?run pilake master init}
    volumes:
      - {<<: *folder, source: "${PILAKE_MASTER_DATA}/redis", target: /data}
    healthcheck: {<<: *health, test: "redis-cli -p ${PILAKE_MASTER_REDIS_PORT:-6379} ping | grep -q PONG"}
    mem_limit: ${PILAKE_MASTER_REDIS_LIMIT:-16m}
    memswap_limit: ${PILAKE_MASTER_REDIS_LIMIT:-16m}

  minio:
    <<: *service
    profiles: [minio]
    image: ${PILAKE_MASTER_MINIO_IMAGE:-pilake-services:${PILAKE_MASTER_VERSION}}
    labels: &certificate {pilake.certificate: "${PILAKE_MASTER_TLS:-}"}  # a new one takes a restart
    command: server /data --address :${PILAKE_MASTER_S3_PORT:-9000} --certs-dir /tls --quiet
    environment:
      <<: *minio-root
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
      MINIO_SCANNER_SPEED: slowest
      MINIO_API_REQUESTS_MAX: 32
      GOMEMLIMIT: 80MiB
      GOGC: 50
      HOME: /tmp
    volumes:
      - {<<: *folder, source: "${PILAKE_MASTER_DATA}/minio", target: /data}
      - &tls {<<: *folder, source: "${PILAKE_MASTER_DATA}/tls", target: /tls, read_only: true}
    healthcheck:
      <<: *health
      test: curl -fsk http${PILAKE_MASTER_TLS:+s}://127.0.0.1:${PILAKE_MASTER_S3_PORT:-9000}/minio/health/live
    mem_limit: ${PILAKE_MASTER_MINIO_LIMIT:-152m}
    memswap_limit: ${PILAKE_MASTER_MINIO_LIMIT:-152m}

  # Runs once: makes the bucket, and the key that reaches nothing else.
  bucket:
    <<: *service
    profiles: [minio]
    command: bucket
    restart: "no"
    depends_on: [minio]
    environment:
      <<: *minio-root
      SCHEME: http${PILAKE_MASTER_TLS:+s}
      PORT: ${PILAKE_MASTER_S3_PORT:-9000}
      PILAKE_LAKE: ${PILAKE_LAKE}
      AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID}
      AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY}
      GOMEMLIMIT: 12MiB
      HOME: /tmp
    mem_limit: ${PILAKE_MASTER_BUCKET_LIMIT:-24m}
    memswap_limit: ${PILAKE_MASTER_BUCKET_LIMIT:-24m}

  # Migrates the database, then runs the API server, the scheduler (with Pilake's gateway) and the DAG processor
  # as forks of one process, so that they share their libraries' memory. A part that dies is started again.
  airflow:
    <<: *service
    image: pilake-master:${PILAKE_MASTER_VERSION}
    labels: *certificate
    depends_on: [postgres, redis]
    env_file: .pilake/master.env  # your own settings and connections, from .env
    environment:
      AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://postgres@/postgres?host=/run/postgresql
      AIRFLOW__CELERY__BROKER_URL: &redis redis://:${PILAKE_MASTER_REDIS_PASSWORD}@127.0.0.1:${PILAKE_MASTER_REDIS_PORT:-6379}/0
      AIRFLOW__CELERY__RESULT_BACKEND: *redis
      AIRFLOW__CORE__FERNET_KEY: ${PILAKE_MASTER_FERNET_KEY:?run pilake master init}
      AIRFLOW__API_AUTH__JWT_SECRET: ${PILAKE_MASTER_JWT_SECRET:?run pilake master init}
      AIRFLOW__API__SECRET_KEY: ${PILAKE_MASTER_API_SECRET:?run pilake master init}
      AIRFLOW__API__PORT: ${PILAKE_MASTER_UI_PORT:-8080}
      AIRFLOW__API__SSL_CERT: ${PILAKE_MASTER_TLS:+/tls/public.crt}
      AIRFLOW__API__SSL_KEY: ${PILAKE_MASTER_TLS:+/tls/private.key}
      AIRFLOW__LOGGING__LOGGING_LEVEL: ${AIRFLOW__LOGGING__LOGGING_LEVEL:-WARNING}
      PILAKE_MASTER_ADMIN_PASSWORD: ${PILAKE_MASTER_ADMIN_PASSWORD:?run pilake master init}
      PILAKE_MASTER_GATEWAY_PORT: ${PILAKE_MASTER_GATEWAY_PORT:-8081}
      PILAKE_LOCAL_DIR: /var/lib/pilake
      AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH: /var/lib/pilake/bundles
      MALLOC_ARENA_MAX: 1
      HOME: /tmp
      USER: airflow
    stop_grace_period: 1m
    volumes:
      - {<<: *folder, source: "${PILAKE_MASTER_DATA}/airflow", target: /var/lib/pilake}
      - *tls
      - postgres-socket:/run/postgresql
    healthcheck:
      <<: *health
      test: >-
        wget -qO- --no-check-certificate
        http${PILAKE_MASTER_TLS:+s}://127.0.0.1:${PILAKE_MASTER_UI_PORT:-8080}/api/v2/monitor/health | grep -qv unhealthy
    mem_limit: ${PILAKE_MASTER_AIRFLOW_LIMIT:-512m}
    memswap_limit: ${PILAKE_MASTER_AIRFLOW_LIMIT:-512m}

volumes:
  postgres-socket:
