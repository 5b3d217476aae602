#!/bin/bash
# spark.sh master | worker | master-health | worker-health
set -euo pipefail

# Asks the daemon's own web page, with no program to start.
status() {
  exec 3<>/dev/tcp/127.0.0.1/8080
  printf 'GET /json/ HTTP/1.0\r\n\r\n' >&3
  cat <&3
}

daemon() {
  # The REST port would take jobs with no secret, and the web page could end them.
  export SPARK_DAEMON_JAVA_OPTS="-Dspark.authenticate=true -Dspark.master.rest.enabled=false -Dspark.ui.killEnabled=false
    -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
  export SPARK_DAEMON_MEMORY=192m _SPARK_AUTH_SECRET=$SPARK_SECRET HOME=/tmp
  exec "$SPARK_HOME/bin/spark-class" "org.apache.spark.deploy.$1" --host "$(hostname -i)" --webui-port 8080 "${@:2}"
}

case $1 in
  master)
    daemon master.Master --port 7077
    ;;
  worker)
    # A worker that finds no master waits up to 15 s before it tries again.
    until (: </dev/tcp/spark-master/7077) 2>/dev/null; do sleep 0.2; done
    export SPARK_WORKER_CORES=${SPARK_WORKER_CORES:-$(nproc)}
    daemon worker.Worker --work-dir /tmp/work spark://spark-master:7077
    ;;
  master-health)
    [[ $(status) == *'"status" : "ALIVE"'* ]]
    ;;
  worker-health)
    [[ $(status) == *'"masterurl" : "spark://'* ]]
    ;;
esac
