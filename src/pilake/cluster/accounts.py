"""Each member's users in the master's MinIO and Redis."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pilake.cluster.members import Keys, Kind
from pilake.errors import TransientError
from pilake.lake.minio_users import LAKE_POLICY, PC_PREFIX, READER, MinioUsers, reader_id, reader_secret
from pilake.settings import Settings

# All that Celery, Flower and the stacks' leases use. Redis counts the commands about its users as dangerous.
_REDIS_RIGHTS = ("~*", "&*", "+@all", "-@dangerous", "+info")


class Accounts:
    """`settings` are those of the master's Airflow. With a lake on another S3 server, there is no `minio`."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        typed = Settings(settings)
        root = typed.master_minio_user, typed.master_minio_password
        self.minio = MinioUsers(settings, *root) if typed.lake_on_master else None
        self._lake_user = settings.get("AWS_ACCESS_KEY_ID", "")
        self._redis_url = typed.redis_url

    def add(self, keys: Keys, kind: Kind) -> None:
        """MinIO comes first, so that no worker gets a task before it can reach the lake."""
        if self.minio:
            reader = reader_id(keys.user), (reader_secret(keys.s3), READER)
            self.minio.add(dict([(keys.user, (keys.s3, LAKE_POLICY)), reader]))
        if kind == "worker":
            with self._redis() as redis:
                redis.execute_command("ACL SETUSER", keys.user, "reset", "on", f">{keys.redis}", *_REDIS_RIGHTS)

    def remove(self, keys: Keys) -> None:
        """Redis closes the user's connections. MinIO checks the key of every request."""
        with self._redis() as redis:
            redis.acl_deluser(keys.user)
        if self.minio:
            self.minio.remove(keys.user)
            self.minio.remove(reader_id(keys.user))

    def remove_others(self, kept: Iterable[Keys]) -> None:
        """Remove every user that Pilake made but these and the master's own, such as that of an earlier lake key."""
        users = {keys.user for keys in kept} | {self._lake_user}
        with self._redis() as redis:
            for name in set(redis.acl_users()) - users:
                if name.startswith(PC_PREFIX):
                    redis.acl_deluser(name)
        if self.minio:
            for name in self.minio.names() - users - set(map(reader_id, users)):
                self.minio.remove(name)

    def forget_stacks(self, worker: str) -> None:
        """Remove a worker's copy of its leases (stacks/leases.py), which the others show in `pilake stack ls`."""
        if not self._redis_url:
            return
        with self._redis() as redis:
            redis.pipeline().srem("pilake:stacks:workers", worker).delete(f"pilake:stacks:ledger:{worker}").execute()

    @contextmanager
    def _redis(self) -> Iterator[Any]:
        """A connection, after whose use Redis writes its users to its disk."""
        import redis

        try:
            with redis.from_url(self._redis_url, socket_timeout=30, decode_responses=True) as connection:
                yield connection
                connection.acl_save()
        except redis.RedisError as error:  # Its text can quote the command, which holds a password.
            raise TransientError(
                f"The master's Redis could not change its users: {type(error).__name__}.",
                "Run `pilake master up`, and try again.",
            ) from None
