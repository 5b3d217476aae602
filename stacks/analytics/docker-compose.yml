# Superset. It has no key to the lake until `pilake publish` gives it read-only ones, which happens after each start.
x-pilake:
  secrets: [PILAKE_SUPERSET_PASSWORD, SUPERSET_SECRET_KEY]
  timeout: 10m
  show:
    Superset: http://{superset:8088}
    user: pilake
    password: ${PILAKE_SUPERSET_PASSWORD}

services:
  superset:
    image: pilake-analytics
    build: .
    init: true
    environment:
      SUPERSET_PASSWORD: ${PILAKE_SUPERSET_PASSWORD:?}
      SUPERSET_SECRET_KEY: ${SUPERSET_SECRET_KEY:?}
      QUERY_MEMORY: ${PILAKE_SUPERSET_QUERY_MEMORY:-256MiB}
      MALLOC_ARENA_MAX: 2
    volumes:
      - superset:/data
      - ${PILAKE_LAKE_FOLDER:-no-folder}:/lake:ro  # an empty volume when the lake is on S3
    ports: ["${PILAKE_SUPERSET_BIND:-127.0.0.1}:${PILAKE_SUPERSET_PORT:-8088}:8088"]
    mem_limit: ${PILAKE_SUPERSET_MEMORY:-1536m}
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    logging: {driver: json-file, options: {max-size: 5m, max-file: "2"}}
    healthcheck:
      test: wget -q -T 20 -t 1 -O /dev/null http://127.0.0.1:8088/health
      interval: 3s
      timeout: 30s
      retries: 10
      start_period: 10m

volumes:
  superset:
  no-folder:
