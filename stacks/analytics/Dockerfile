# Superset, with an embedded engine that reads the lake's served tables through delta-rs.
FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates python3 python3-venv wget \
 && rm -rf /var/lib/apt/lists/* \
 && python3 -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-cache-dir 'uv==0.13.*'
ENV PATH=/opt/venv/bin:$PATH VIRTUAL_ENV=/opt/venv UV_NO_CACHE=1 UV_HTTP_TIMEOUT=300
# Superset leaves most versions open, and later ones break it: take its libraries as they were when it came out.
# It imports cachetools without declaring it.
RUN uv pip install --exclude-newer 2026-05-31 apache-superset==6.1.0 cachetools 'sqlalchemy-dremio>=3.0.3,<4' \
 && uv pip install 'duckdb>=2.0.1,<3' 'deltalake>=1.7,<2'
RUN useradd --uid 998 --home-dir /data superset && install --directory --owner=superset /data /opt/empty
ENV PYTHONPATH=/opt/pilake SUPERSET_HOME=/data PYTHONUNBUFFERED=1 LANG=C.UTF-8 AWS_EC2_METADATA_DISABLED=true
COPY superset_config.py /opt/pilake/
# Migrating an empty database takes most of a minute, so it is done here. It holds no user and nothing encrypted.
# This also compiles the modules that Superset uses, and only those.
RUN export SUPERSET_HOME=/opt/empty SUPERSET_SECRET_KEY=only-for-this-step \
 && superset db upgrade && superset init
COPY lake_engine.py lake_dialect.py start.py /opt/pilake/
USER superset
CMD ["gunicorn", "--bind=0.0.0.0:8088", "--threads=8", "--timeout=600", "--limit-request-line=0", "start:application()"]
