FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates python3 python3-venv \
 && rm -rf /var/lib/apt/lists/*
COPY requirements.txt /
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir --requirement /requirements.txt
COPY . /scraper
WORKDIR /scraper
USER nobody
CMD ["/opt/venv/bin/python", "-u", "scraper.py"]
