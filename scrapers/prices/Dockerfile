FROM debian:bookworm-slim
# The same step as in the worker's image, so that it runs once.
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates python3 python3-venv wget \
 && rm -rf /var/lib/apt/lists/* \
 && python3 -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-cache-dir 'uv==0.13.*'
COPY requirements.txt /
RUN /opt/venv/bin/pip install --no-cache-dir --requirement /requirements.txt
COPY . /scraper
WORKDIR /scraper
USER nobody
CMD ["/opt/venv/bin/python", "-u", "scraper.py"]
