"""A small file system of a test's own, which can be filled without touching the machine's disk."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress

from tests.support.tools import missing


@contextmanager
def small_disk(folder, megabytes):
    """ext4 in a file. A disk in memory would count towards the limits of the containers that write to it."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(prefix="pilake-disk-") as image:
        image.truncate(megabytes << 20)
        for command in (["mkfs.ext4", "-qF", "-m0", "-b4096", image.name], ["mount", "-o", "loop", image.name, folder]):
            if not shutil.which(command[0]) or subprocess.run(command, capture_output=True).returncode:
                missing("a small file system needs root, mkfs.ext4 and a loop device")
        try:
            yield folder
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(disk, leaving=0):
    """Take all of a `small_disk` but so many bytes."""
    assert os.path.ismount(disk) and shutil.disk_usage(disk).total < 2 << 30
    filler = disk / "filler"
    try:
        with filler.open("wb") as file:
            for step in (16 << 20, 1 << 18, 4096):
                with suppress(OSError):  # until no space is left
                    while True:
                        os.posix_fallocate(file.fileno(), filler.stat().st_size, step)
            file.truncate(max(0, filler.stat().st_size - leaving))
        yield
    finally:
        filler.unlink()
