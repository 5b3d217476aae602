# A standalone Spark cluster for `spark_job:`. It keeps nothing between runs, so it has no volume and no published port.
x-pilake:
  secrets: [SPARK_SECRET]

x-service: &service
  image: pilake-spark
  build:
    context: .
    args:
      BASE: ${PILAKE_WORKER_IMAGE:-pilake-worker}
  init: true
  stop_grace_period: 2s
  logging: {driver: json-file, options: {max-size: 5m, max-file: "2"}}

x-health: &health {interval: 2s, timeout: 10s, retries: 30, start_period: 5m}

services:
  spark-master:
    <<: *service
    command: [bash, /opt/spark.sh, master]
    environment:
      SPARK_SECRET: ${SPARK_SECRET:?}
    mem_limit: 384m
    healthcheck: {<<: *health, test: [CMD, bash, /opt/spark.sh, master-health]}

  spark-worker:
    <<: *service
    command: [bash, /opt/spark.sh, worker]
    environment:
      SPARK_SECRET: ${SPARK_SECRET:?}
      SPARK_WORKER_MEMORY: ${PILAKE_SPARK_WORKER_MEMORY:-2g}  # what it offers to executors
      SPARK_WORKER_CORES: ${PILAKE_SPARK_WORKER_CORES:-}  # empty: all
    deploy:
      replicas: ${PILAKE_SPARK_WORKERS:-1}
    mem_limit: ${PILAKE_SPARK_WORKER_LIMIT:-3g}  # that, the worker itself, and the executors' Python
    healthcheck: {<<: *health, test: [CMD, bash, /opt/spark.sh, worker-health]}
