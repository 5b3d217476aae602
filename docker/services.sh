#!/bin/bash
# Starts one of the master's services. Secrets go from the environment to pipes and files, never to a command line.
set -euo pipefail

as_postgres=(setpriv --reuid=postgres --regid=postgres --init-groups)

start_postgres() {
    chown postgres: /data /run/postgresql
    if [ ! -d /data/15 ]; then
        rm -rf /data/new  # what a power cut left of an earlier try
        "${as_postgres[@]}" initdb --auth-local=trust --auth-host=reject --encoding=UTF8 /data/new
        mv /data/new /data/15
    fi
    # No other container runs this database, so a lock file can only be left over from a power cut.
    rm -f /data/15/postmaster.pid /run/postgresql/.s.PGSQL.*
    exec "${as_postgres[@]}" postgres -D /data/15 -c listen_addresses= "$@"
}

start_redis() {
    # The gateway adds a user for each worker to this file. The master's own password may have changed since.
    local digest
    digest=$(printf %s "$REDISCLI_AUTH" | sha256sum)
    touch /data/users.acl
    { echo "user default on #${digest%% *} ~* &* +@all"; sed '/^user default /d' /data/users.acl; } > /data/users.new
    sync /data/users.new
    mv /data/users.new /data/users.acl
    exec redis-server --aclfile /data/users.acl "$@"
}

make_bucket() {
    export MC_HOST_lake="$SCHEME://$MINIO_ROOT_USER:$MINIO_ROOT_PASSWORD@127.0.0.1:$PORT" MC_CONFIG_DIR=/tmp/mc
    export MC_INSECURE=true  # only towards this machine's own loopback address
    local bucket=${PILAKE_LAKE#s3://}
    bucket=${bucket%%/*}
    timeout 600 bash -c "until curl -fsk $SCHEME://127.0.0.1:$PORT/minio/health/cluster; do sleep 1; done"
    mc mb --ignore-existing "lake/$bucket"

    # One import, because `mc admin user add` encrypts its request, which takes 64 MiB on each side.
    umask 077
    mkdir -p /tmp/iam-assets && cd /tmp
    cat > iam-assets/policies.json <<POLICIES
{"pilake-lake": {"Version": "2012-10-17", "Statement": [
  {"Effect": "Allow", "Resource": ["arn:aws:s3:::$bucket"],
   "Action": ["s3:ListBucket", "s3:GetBucketLocation", "s3:ListBucketMultipartUploads"]},
  {"Effect": "Allow", "Resource": ["arn:aws:s3:::$bucket/*"],
   "Action": ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload", "s3:ListMultipartUploadParts"]}
]}}
POLICIES
    cat > iam-assets/users.json <<USERS
{"$AWS_ACCESS_KEY_ID": {"secretKey": "$AWS_SECRET_ACCESS_KEY", "status": "enabled"}}
USERS
    cat > iam-assets/user_mappings.json <<MAPPINGS
{"$AWS_ACCESS_KEY_ID": {"version": 1, "policy": "pilake-lake"}}
MAPPINGS
    zip -qrm iam.zip iam-assets
    mc admin cluster iam import lake iam.zip >/dev/null
    rm iam.zip
}

case "$1" in
    postgres) start_postgres "${@:2}" ;;
    redis) start_redis "${@:2}" ;;
    bucket) make_bucket ;;
    server) exec minio "$@" ;;  # the arguments that MinIO's own image and its forks take
    *) exec "$@" ;;
esac
