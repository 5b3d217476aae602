"""Start MongoDB as a one-node replica set whose only administrator is `pilake`, with STAGING_PASSWORD."""

import hashlib
import os
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from pymongo import MongoClient
from pymongo.errors import ConnectionFailure, OperationFailure

DATA = Path("/data")
READY = Path("/tmp/ready")
PASSWORD = os.environ["STAGING_PASSWORD"]
MONGOD = ["mongod", "--dbpath", str(DATA), "--nounixsocket", "--quiet", "--wiredTigerCacheSizeGB", "0.25"]
MONGOD += ["--setParameter", "diagnosticDataCollectionEnabled=false"]


def connect(port, alive, **login):
    """A client, as soon as the server answers."""
    while alive():
        client = MongoClient("127.0.0.1", port, directConnection=True, serverSelectionTimeoutMS=100, **login)
        try:
            client.admin.command("ping")
            return client
        except ConnectionFailure:
            client.close()
    sys.exit("MongoDB stopped while it was starting.")


def set_password():
    """Needed on the first start, and whenever the password has changed since the volume was made."""
    marker = DATA / "password.sha256"
    digest = hashlib.sha256(PASSWORD.encode()).hexdigest()
    if marker.exists() and marker.read_text() == digest:
        return
    with subprocess.Popen([*MONGOD, "--bind_ip", "127.0.0.1", "--port", "27018"]) as server:
        try:
            with connect(27018, lambda: server.poll() is None) as client:
                exists = client.admin.command("usersInfo", "pilake")["users"]
                client.admin.command("updateUser" if exists else "createUser", "pilake", pwd=PASSWORD, roles=["root"])
        finally:
            server.terminate()
    marker.write_text(digest)


def elect(server_pid):
    with connect(27017, lambda: os.getppid() == server_pid, username="pilake", password=PASSWORD) as client:
        with suppress(OperationFailure):  # already done on an earlier start
            client.admin.command("replSetInitiate", {"_id": "staging", "members": [{"_id": 0, "host": "mongodb"}]})
        while not client.admin.command("hello")["isWritablePrimary"]:
            time.sleep(0.1)
    READY.touch()


def main():
    READY.unlink(missing_ok=True)
    set_password()
    # A replica set with logins must have a key file, though there is no other member to use it.
    key = Path("/tmp/replica.key")
    key.touch(0o600)
    key.write_text(secrets.token_hex(32))
    server_pid = os.getpid()
    if os.fork() == 0:
        elect(server_pid)
        return
    options = ["--bind_ip_all", "--replSet", "staging", "--keyFile", str(key), "--oplogSize", "256"]
    # By default a member waits 15 s for its clients to move to another one.
    options += ["--setParameter", "shutdownTimeoutMillisForSignaledShutdown=0"]
    os.execvp("mongod", [*MONGOD, *options])


main()
