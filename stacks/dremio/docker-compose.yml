# Dremio. After each start, `pilake publish` makes its first user, its source on MinIO and the three spaces.
x-pilake:
  secrets: [PILAKE_DREMIO_PASSWORD]
  timeout: 15m
  show:
    Dremio: http://{dremio:9047}
    Arrow Flight: "{dremio:32010}"
    user: pilake
    password: ${PILAKE_DREMIO_PASSWORD}

services:
  dremio:
    image: ${PILAKE_DREMIO_IMAGE:-dremio/dremio-oss:25.2}
    environment:
      # Left alone, Dremio takes 12 GB. It refuses less than 4.
      DREMIO_MAX_MEMORY_SIZE_MB: ${PILAKE_DREMIO_MEMORY_MB:-4096}
      AWS_EC2_METADATA_DISABLED: "true"
    volumes: [dremio:/opt/dremio/data]
    ports:
      - ${PILAKE_DREMIO_BIND:-127.0.0.1}:${PILAKE_DREMIO_PORT:-9047}:9047
      - ${PILAKE_DREMIO_BIND:-127.0.0.1}:${PILAKE_DREMIO_FLIGHT_PORT:-32010}:32010
    mem_limit: ${PILAKE_DREMIO_LIMIT:-5g}
    stop_grace_period: 2m
    logging: {driver: json-file, options: {max-size: 10m, max-file: "2"}}
    healthcheck:
      test:
        - CMD
        - bash
        - -c
        - exec 3<>/dev/tcp/127.0.0.1/9047 && printf 'GET /apiv2/server_status HTTP/1.0\r\n\r\n' >&3 && head -1 <&3 | grep -q ' 200'
      interval: 3s
      timeout: 20s
      retries: 10
      start_period: 15m

volumes:
  dremio:
