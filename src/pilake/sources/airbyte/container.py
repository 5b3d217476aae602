"""A program that runs one command of a connector's image, and passes on its output and exit status.

The first line of standard input says what to run. When standard input closes, the container is removed.
"""

import io
import json
import os
import sys
import tarfile
import threading
import uuid
from contextlib import suppress
from typing import Any

from docker.client import DockerClient
from docker.errors import APIError, DockerException

FOLDER = "/pilake"


class Run:
    def __init__(self, request: dict[str, Any]) -> None:
        self._request = request
        self._name = f"pilake-airbyte-{uuid.uuid4().hex[:12]}"
        self._client = DockerClient.from_env(timeout=None)
        self._creating = threading.Lock()

    def relay(self) -> int:
        threading.Thread(target=self._end_with_input, daemon=True).start()
        try:
            with self._creating:
                container = self._create()
                output = container.attach(stream=True, demux=True)
                container.start()
            for chunks in output:
                for chunk, target in zip(chunks, (sys.stdout.buffer, sys.stderr.buffer), strict=True):
                    target.write(chunk or b"")
                    target.flush()
            return int(container.wait()["StatusCode"])
        finally:
            self._remove()

    def _create(self) -> Any:
        files = self._request["files"]
        container = self._client.containers.create(
            self._request["image"],
            [self._request["action"], *(part for name in files for part in (f"--{name}", f"{FOLDER}/{name}.json"))],
            name=self._name,
            labels={"pilake.role": "airbyte-connector"},
            environment=self._request["env"],
            network=self._request["network"],
            log_config={"type": "none"},  # Otherwise the engine would keep a copy of every record.
        )
        # The files are copied, because a worker that is itself a container has no path that the engine could mount.
        container.put_archive("/", _archive(files))
        return container

    def _end_with_input(self) -> None:
        os.read(0, 1)
        with self._creating:
            self._remove()
            os._exit(1)

    def _remove(self) -> None:
        with suppress(DockerException, OSError):
            self._client.api.remove_container(self._name, v=True, force=True)


def _archive(files: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        parent = tarfile.TarInfo(FOLDER[1:])
        parent.type, parent.mode = tarfile.DIRTYPE, 0o755
        archive.addfile(parent)
        for name, content in files.items():
            entry = tarfile.TarInfo(f"{FOLDER[1:]}/{name}.json")
            entry.size, entry.mode = len(content), 0o666  # Images run as any user, and some rewrite their config.
            archive.addfile(entry, io.BytesIO(content.encode()))
    return buffer.getvalue()


def main() -> int:
    try:
        return Run(json.loads(sys.stdin.buffer.readline())).relay()
    except (DockerException, OSError) as error:
        if isinstance(error, APIError):
            message, lasting = f"Docker refused: {error.explanation}.", error.is_client_error()
        else:
            message, lasting = f"Docker is not running, or this user may not use it ({error}).", False
        failure = {"message": message, "failure_type": "config_error" if lasting else "transient_error"}
        print("\n" + json.dumps({"type": "TRACE", "trace": {"type": "ERROR", "error": failure}}))
        return 1


if __name__ == "__main__":
    sys.exit(main())
