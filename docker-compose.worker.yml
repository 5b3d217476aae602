# A worker. `pilake worker join` starts this from inside the worker's image, with the master's settings in worker.env.
# It mounts no folder of the PC but those of --folder, so it is the same on Linux and on Docker Desktop.
name: pilake-worker

x-service: &service
  image: ${PILAKE_WORKER_IMAGE:?run the command that pilake master invite prints}
  restart: unless-stopped
  logging: {driver: json-file, options: {max-size: 10m, max-file: "3"}}

x-health: &health {interval: 15s, timeout: 10s, retries: 4, start_period: 5m}

services:
  # Celery, the sweeper of stacks, and the link to the master. It has no key to Airflow's database or tokens.
  worker:
    <<: *service
    container_name: pilake-worker
    hostname: ${PILAKE_WORKER}
    init: true
    depends_on: [portainer]  # which then outlasts the worker, so that it can stop its stacks
    env_file: worker.env
    environment:
      AIRFLOW__CORE__EXECUTION_API_SERVER_URL: ${PILAKE_API_URL}/execution/pc/${PILAKE_TASKS_KEY:?}/
      AIRFLOW__API__BASE_URL: ${PILAKE_API_URL}
      AIRFLOW__API__SSL_CERT: ${PILAKE_CA_FILE:-}
      AIRFLOW__CELERY__BROKER_URL: ${PILAKE_REDIS_URL}
      AIRFLOW__CELERY__RESULT_BACKEND: ${PILAKE_REDIS_URL}
      AIRFLOW__CELERY__WORKER_CONCURRENCY: ${PILAKE_WORKER_SLOTS:-2}
      AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH: /var/lib/pilake/bundles
      C_FORCE_ROOT: 1
      PILAKE_LOCAL_DIR: /var/lib/pilake
      PILAKE_WORKSPACE: /var/lib/pilake/workspace
      PILAKE_NETWORK: pilake-worker
      PILAKE_PORTAINER_URL: ${PILAKE_PORTAINER_URL-http://portainer:9000}
    stop_grace_period: 5m  # for running tasks; `pilake worker drain` waits as long as they take
    volumes:
      - local:/var/lib/pilake
      - /var/run/docker.sock:/var/run/docker.sock
    healthcheck: {<<: *health, test: find /tmp/pilake-alive -mmin -2 | grep -q .}
    mem_limit: ${PILAKE_WORKER_MEMORY:-4g}

  flower:
    <<: *service
    command: celery flower --port=5555
    user: nobody
    environment:
      CELERY_BROKER_URL: ${PILAKE_REDIS_URL}
      FLOWER_BASIC_AUTH: admin:${PILAKE_FLOWER_PASSWORD:?}
      FLOWER_MAX_TASKS: 2000
    ports: ["${PILAKE_WORKER_BIND:-127.0.0.1}:${PILAKE_FLOWER_PORT:-5555}:5555"]
    healthcheck: {<<: *health, test: "wget -q -O /dev/null http://127.0.0.1:5555/healthcheck"}
    mem_limit: 256m

  portainer:
    <<: *service
    image: ${PILAKE_PORTAINER_IMAGE:-portainer/portainer-ce:2.45.3-alpine}
    command: --admin-password-file /run/secrets/portainer
    secrets: [portainer]
    ports: ["${PILAKE_WORKER_BIND:-127.0.0.1}:${PILAKE_PORTAINER_PORT:-9090}:9000"]
    volumes:
      - portainer:/data
      - /var/run/docker.sock:/var/run/docker.sock
    healthcheck: {<<: *health, test: "wget -q -O /dev/null http://127.0.0.1:9000/api/system/status"}
    mem_limit: 256m

networks:
  default:
    name: pilake-worker  # stacks join it

secrets:
  portainer:
    environment: PILAKE_PORTAINER_PASSWORD

volumes:
  local:
  portainer:
