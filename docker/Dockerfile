# Airflow and Pilake: the targets `master` and `worker`.
# `pilake master up` gathers the build context in .pilake/image, from this folder and the installed Pilake.
# Libraries come first and Pilake's own code last, so that an upgrade rebuilds little.

FROM debian:bookworm-slim AS airflow
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates python3 python3-venv wget \
 && rm -rf /var/lib/apt/lists/* \
 && python3 -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-cache-dir 'uv==0.13.*'
ENV PATH=/opt/venv/bin:$PATH VIRTUAL_ENV=/opt/venv UV_NO_CACHE=1 UV_HTTP_TIMEOUT=300
WORKDIR /opt/pilake
COPY constraints.txt requirements-master.txt ./
RUN uv pip install --compile-bytecode -c constraints.txt -r requirements-master.txt \
 && echo /opt/pilake/package > /opt/venv/lib/python3.11/site-packages/pilake.pth \
 && printf '#!/bin/sh\nexec python -P -m pilake "$@"\n' > /opt/venv/bin/pilake \
 && chmod +x /opt/venv/bin/pilake
ENV AIRFLOW_CONFIG=/opt/pilake/airflow.cfg AIRFLOW_HOME=/tmp/airflow LANG=C.UTF-8 PYTHONUNBUFFERED=1 \
    DO_NOT_TRACK=1 AWS_EC2_METADATA_DISABLED=true


FROM airflow AS master
COPY own/ ./
RUN python -m compileall -q package
CMD ["python", "-m", "pilake.airflow.launcher"]


FROM airflow AS worker
RUN apt-get update \
 && mkdir -p /usr/share/man/man1 \
 && apt-get install -y --no-install-recommends openjdk-17-jre-headless procps \
 && rm -rf /var/lib/apt/lists/*
COPY conda_programs.py ./
RUN uv run --no-project --isolated --with 'py-rattler==0.30.*' conda_programs.py /usr/local/bin \
      docker-cli=29.5:docker docker-compose=5.5:docker-compose \
 && mkdir -p /usr/local/lib/docker/cli-plugins \
 && ln -s /usr/local/bin/docker-compose /usr/local/lib/docker/cli-plugins/
COPY requirements-spark.txt ./
# PySpark is built into a wheel here, and compressing its jars would be most of that work.
RUN uv pip install -c constraints.txt -r requirements-spark.txt \
      --config-settings-package pyspark:--build-option=--compression=stored
ENV PILAKE_SPARK_JARS=/opt/spark-jars
COPY jars/ /tmp/jars/
RUN PYTHONPATH=/tmp/jars python /tmp/jars/jars.py && chmod -R a+rX $PILAKE_SPARK_JARS
COPY requirements-worker.txt ./
RUN uv pip install --compile-bytecode -c constraints.txt -r requirements-worker.txt
# With buildx, `pilake worker upgrade` builds with BuildKit, and so finds the layers of the join command's build.
RUN uv run --no-project --isolated --with 'py-rattler==0.30.*' conda_programs.py /usr/local/lib/docker/cli-plugins \
      docker-buildx=0.34:docker-buildx
COPY requirements.txt ./
RUN if grep -q '^[^#]' requirements.txt; then uv pip install -c constraints.txt -r requirements.txt; fi
COPY own/ ./
RUN python -m compileall -q package \
 && printf '#!/bin/sh\nexec python -P -m pilake.sources.nfe.airbyte "$@"\n' > /opt/venv/bin/source-nfe \
 && chmod +x /opt/venv/bin/source-nfe \
 && if ls certificates/*.crt >/dev/null 2>&1; then \
      cp certificates/*.crt /usr/local/share/ca-certificates/ && update-ca-certificates; \
    fi
CMD ["python", "-m", "pilake.cluster.agent"]
