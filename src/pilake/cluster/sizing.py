"""Sizes the memory limits of the master's containers to its board."""

import mmap
from pathlib import Path

import psutil

from pilake.cluster.settings import update_dotenv
from pilake.workspace import Workspace

# In MiB, for a board that reports at least so much. A board reports a little less than its label says.
_LIMITS = {
    0: {"airflow": 512, "minio": 152, "postgres": 64, "redis": 16, "bucket": 24},
    1500: {"airflow": 736, "minio": 224, "postgres": 112, "redis": 24, "bucket": 40},
    3000: {"airflow": 1024, "minio": 384, "postgres": 192, "redis": 32, "bucket": 64},
}
_SMALL_PAGE = 4096
# Airflow's parts share memory by the page, and a part that writes one byte copies the page. Larger pages share less.
_FOR_LARGE_PAGES = 1.25


def limits(memory: int, page_size: int) -> dict[str, int]:
    """Each service's limit in MiB, on a board with this many bytes of memory. The smallest has no more to give."""
    tier = max(least for least in _LIMITS if least <= memory >> 20)
    factor = _FOR_LARGE_PAGES if tier and page_size > _SMALL_PAGE else 1
    return {service: int(limit * factor) for service, limit in _LIMITS[tier].items()}


def size_master(root: Path) -> str:
    """Write this board's limits to `.env`, where Compose reads them, and say what they are."""
    memory = Workspace(root).settings.master_memory or psutil.virtual_memory().total
    found = limits(memory, mmap.PAGESIZE)
    update_dotenv(root, {f"PILAKE_MASTER_{service.upper()}_LIMIT": f"{limit}m" for service, limit in found.items()})
    said = (
        f"The master's containers may take {sum(found.values()):,} MiB of {memory >> 20:,}, "
        f"with memory pages of {mmap.PAGESIZE >> 10} KB."
    )
    if mmap.PAGESIZE > _SMALL_PAGE and found == _LIMITS[0]:
        said += (
            "\nWarning: with such pages Airflow fills its limit, and this board has no more to give. On a Pi 5, add "
            "the line kernel=kernel8.img to /boot/firmware/config.txt and restart it, to get pages of 4 KB."
        )
    return said
