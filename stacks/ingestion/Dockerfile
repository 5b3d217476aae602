# MongoDB and Mongo Express in one image, from conda-forge and npm.
ARG BASE=debian:bookworm-slim
FROM ${BASE}
# The same step as in the worker's image, so that it runs once.
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates python3 python3-venv wget \
 && rm -rf /var/lib/apt/lists/* \
 && python3 -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-cache-dir 'uv==0.13.*'
COPY install.py /
RUN /opt/venv/bin/uv run --no-cache --no-project --with 'py-rattler==0.30.*' /install.py /opt/env \
      mongodb=8.0 nodejs=22 python=3.12 pymongo=4 \
 && rm -rf /root/.cache /opt/env/include /opt/env/bin/mongos /opt/env/lib/*.a
ENV PATH=/opt/env/bin:$PATH PYTHONUNBUFFERED=1
# 1.0.0 is the newest release whose npm package includes its built pages.
RUN NODE_OPTIONS=--use-openssl-ca npm install --prefix /opt/express --omit=dev --ignore-scripts \
      --no-audit --no-fund --no-update-notifier mongo-express@1.0.0 \
 && rm -rf /root/.npm \
 && python -m compileall -q -x 'test|lib2to3' /opt/env/lib/python3.12
RUN useradd --uid 999 --no-create-home mongodb && install --directory --owner=mongodb /data
COPY mongodb.py gate.py /opt/pilake/
USER mongodb
CMD ["python", "/opt/pilake/mongodb.py"]
