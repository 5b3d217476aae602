# The invoice reader as an Airbyte source, without Airflow or the lake's engines.
# The build context is the `pilake` package's folder: src/pilake in a clone.

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates python3 python3-venv wget \
 && rm -rf /var/lib/apt/lists/* \
 && python3 -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-cache-dir 'uv==0.13.*'
# For another database, add its driver: --build-arg DRIVERS=oracledb
ARG DRIVERS=pymysql
RUN /opt/venv/bin/uv pip install --no-cache --python /opt/venv $DRIVERS \
      adbc-driver-postgresql lxml msgspec numpy obstore pyarrow 'pydantic<3' python-dotenv requests sqlalchemy tzdata
COPY . /opt/venv/lib/python3.11/site-packages/pilake
USER 1000
# Airbyte's platform replaces the entry point, and finds the command in this variable.
ENV AIRBYTE_ENTRYPOINT="/opt/venv/bin/python -m pilake.sources.nfe.airbyte"
ENTRYPOINT ["/opt/venv/bin/python", "-m", "pilake.sources.nfe.airbyte"]
