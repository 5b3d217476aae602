# From Engine 25, Docker checks a starting container every 5 seconds, which slows a small board's start.
# Older engines refuse the setting that changes this, so `pilake master` adds this file only for those that know it.
services:
  postgres: &calm {healthcheck: {start_interval: 30s}}
  redis: *calm
  minio: *calm
  airflow: *calm
