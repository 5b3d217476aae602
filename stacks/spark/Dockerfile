# Executors need the driver's own Python, Spark, jars and libraries, so they run in the worker's image.
ARG BASE=pilake-worker
FROM ${BASE}
COPY spark.sh /opt/spark.sh
RUN ln -s "$(python -c 'import pyspark; print(pyspark.__path__[0])')" /opt/spark \
 && sed -i 's/\r$//' /opt/spark.sh
ENV SPARK_HOME=/opt/spark
USER nobody
WORKDIR /tmp
CMD ["bash", "/opt/spark.sh", "master"]
