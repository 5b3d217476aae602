# PostgreSQL, Redis and MinIO for the master. Debian and conda-forge build all three for amd64 and arm64.

FROM debian:bookworm-slim AS download
# The same step as in Dockerfile, so that it runs once.
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates python3 python3-venv wget \
 && rm -rf /var/lib/apt/lists/* \
 && python3 -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-cache-dir 'uv==0.13.*'
COPY conda_programs.py /
RUN /opt/venv/bin/uv run --no-cache --no-project --with 'py-rattler==0.30.*' /conda_programs.py /programs \
      minio-server=2025.01.20:minio minio-client=2025.08.13:mc


FROM debian:bookworm-slim
RUN apt-get update \
 && mkdir -p /etc/postgresql-common/createcluster.d \
 && echo 'create_main_cluster = false' > /etc/postgresql-common/createcluster.d/none.conf \
 && apt-get install -y --no-install-recommends curl postgresql-15 'redis-server=5:7.0.*' zip \
 && rm -rf /var/lib/apt/lists/*
ENV PATH=/usr/lib/postgresql/15/bin:$PATH LANG=C.UTF-8
COPY --from=download /programs/ /usr/local/bin/
COPY services.sh /
ENTRYPOINT ["bash", "/services.sh"]
