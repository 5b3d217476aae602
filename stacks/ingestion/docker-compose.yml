# Staging for scrapers: MongoDB as a one-node replica set, and Mongo Express to look into it.
x-pilake:
  secrets: [STAGING_PASSWORD, MONGO_EXPRESS_PASSWORD, MONGO_EXPRESS_SESSION_KEY]
  show:
    Mongo Express: http://{express:8081}
    user: pilake
    password: ${MONGO_EXPRESS_PASSWORD}

x-service: &service
  image: pilake-ingestion
  build: .
  init: true
  logging: {driver: json-file, options: {max-size: 5m, max-file: "2"}}

services:
  mongodb:
    <<: *service
    hostname: mongodb
    environment:
      STAGING_PASSWORD: ${STAGING_PASSWORD:?}
    volumes: [staging:/data]
    networks: [default, pilake]
    ports: ["127.0.0.1::27017"]
    mem_limit: ${PILAKE_STAGING_MEMORY:-768m}
    stop_grace_period: 60s
    healthcheck:
      test: [CMD, bash, -c, "test -e /tmp/ready && : </dev/tcp/127.0.0.1/27017"]
      interval: 2s
      timeout: 10s
      retries: 10
      start_period: 5m

  express:
    <<: *service
    working_dir: /opt/express/node_modules/mongo-express
    command: [node, app.js]
    environment:
      # Naming the replica set makes it wait until MongoDB has elected itself, so both can start at once.
      ME_CONFIG_MONGODB_URL: mongodb://pilake:${STAGING_PASSWORD:?}@mongodb:27017/?replicaSet=staging&serverSelectionTimeoutMS=300000
      ME_CONFIG_MONGODB_ENABLE_ADMIN: "true"
      ME_CONFIG_BASICAUTH_USERNAME: pilake
      ME_CONFIG_BASICAUTH_PASSWORD: ${MONGO_EXPRESS_PASSWORD:?}
      ME_CONFIG_SITE_COOKIESECRET: ${MONGO_EXPRESS_SESSION_KEY:?}
      ME_CONFIG_SITE_SESSIONSECRET: ${MONGO_EXPRESS_SESSION_KEY:?}
      VCAP_APP_HOST: 0.0.0.0
    ports: ["127.0.0.1:${PILAKE_MONGO_EXPRESS_PORT:-}:8081"]
    mem_limit: 256m
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/8081"]
      interval: 2s
      timeout: 10s
      retries: 10
      start_period: 5m

volumes:
  staging:

networks:
  pilake:
    name: ${PILAKE_NETWORK:?}
    external: true
