"""Install conda-forge packages into a folder: install.py FOLDER PACKAGE..."""

import asyncio
import os
import sys

import rattler


async def install(folder, packages):
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder, show_progress=False)


asyncio.run(install(sys.argv[1], sys.argv[2:]))
os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
