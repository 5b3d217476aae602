"""Copy self-contained programs from conda-forge into a folder: conda_programs.py FOLDER PACKAGE=VERSION:PROGRAM..."""

import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path

import rattler


async def fetch(folder: Path, wanted: dict[str, str]) -> None:
    records = await rattler.solve(["conda-forge"], list(wanted), virtual_packages=rattler.VirtualPackage.detect())
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        await rattler.install(records, Path(scratch, "env"), cache_dir=Path(scratch, "cache"), show_progress=False)
        for program in wanted.values():
            shutil.copy(Path(scratch, "env", "bin", program), folder)
    shutil.rmtree(Path.home() / ".cache" / "rattler", ignore_errors=True)


if __name__ == "__main__":
    asyncio.run(fetch(Path(sys.argv[1]), dict(argument.split(":") for argument in sys.argv[2:])))
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
