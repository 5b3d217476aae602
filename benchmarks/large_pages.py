"""The memory of the master's Airflow on an arm64 kernel with 16 KB pages, as a Pi 5 has, under system emulation.

QEMU boots Debian 13's kernel on a Cortex-A76 with 2 GB and no network. In it, large_pages_guest.py runs the libraries,
code and settings of the master's image in a control group, with the limit that `pilake master init` gives such a board.
There is no Docker, MinIO or worker. It takes about twenty minutes of one core.

    python -m benchmarks.large_pages
"""

import compileall
import json
import lzma
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.master import many_pipelines
from benchmarks.measure import PILAKE, target
from pilake.cluster import code, files, images, sizing
from tests.support import arm
from tests.support.debian import unpacked
from tests.support.docker import run
from tests.support.tools import CACHE, conda_bin

MEMORY, PAGE_SIZE = 2 << 30, 16384
ASKS_FOR_A_VARIABLE = "from airflow.sdk import DAG, Variable\ndag = DAG(Variable.get('absent', default='asks'))\n"
# Emulation is some thirty times slower than the machine that runs it.
PATIENCE = {
    "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "3600",
    "AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "3600",
}
INIT = """#!/busybox sh
for module in /*.ko; do /busybox insmod $module; done
/busybox mkdir -p /new /dev
/busybox mount -t devtmpfs dev /dev
/busybox mount -t ext4 /dev/vda /new
exec /busybox switch_root /new /usr/bin/python3 -u /guest.py
"""


def kernel():
    """The package of the newest such kernel. An empty package links to it, by its name."""
    newest = unpacked("linux-image-arm64-16k", architecture="arm64") / "usr/share/doc/linux-image-arm64-16k"
    return unpacked(os.readlink(newest), architecture="arm64")


def make_initramfs(folder, linux):
    """BusyBox and the modules that mount the disk, each after those that it depends on."""
    folder.mkdir()
    ordered = {}

    def add(name):
        for path in linux.glob(f"usr/lib/modules/*/kernel/**/{re.sub('[-_]', '[-_]', name)}.ko.xz"):
            content = lzma.decompress(path.read_bytes())
            for needed in filter(None, re.search(rb"\0depends=([^\0]*)", content)[1].decode().split(",")):
                add(needed)
            ordered.setdefault(name, content)

    for name in ("virtio_blk", "crc32c_generic", "ext4"):
        add(name)
    for number, content in enumerate(ordered.values()):
        (folder / f"{number:02}.ko").write_bytes(content)
    shutil.copy(unpacked("busybox-static", architecture="arm64") / "usr/bin/busybox", folder)
    (folder / "init").write_text(INIT)
    (folder / "init").chmod(0o755)
    pack = [*arm.emulator("cortex-a76"), "./busybox", "cpio", "-o", "-H", "newc", "-F", folder.with_suffix(".cpio")]
    run(pack, input="\n".join(os.listdir(folder)), cwd=folder)
    return folder.with_suffix(".cpio")


def make_disk(folder, workspace, limit):
    run([*PILAKE, "init", workspace])
    run([*PILAKE, "master", "init", "--address", "10.0.2.15"], cwd=workspace)
    run(["cp", "--archive", "--link", arm.system(), folder])
    run(["cp", "--archive", "--link", arm.master_libraries(), folder / "libraries"])
    files.extract(images.context(workspace), workspace / ".pilake/context")
    shutil.copytree(workspace / ".pilake/context/own", folder / "opt/pilake")
    compileall.compile_dir(folder / "opt/pilake/package", quiet=1)
    shutil.copytree(workspace / "master-data/airflow", folder / "var/lib/pilake")
    shutil.copy(Path(__file__).with_name("large_pages_guest.py"), folder / "guest.py")

    shelf = code.Shelf(folder / "var/lib/pilake")
    first = code.pack(workspace)
    for path, text in (many_pipelines() | {"dags/asks.py": ASKS_FOR_A_VARIABLE}).items():
        (workspace / path).write_text(text)
    second = shelf.add(code.pack(workspace))
    plan = {"limit": limit, "second": second, "first": shelf.add(first), **services(workspace)}
    (folder / "plan.json").write_text(json.dumps(plan))
    run(["mke2fs", "-q", "-t", "ext4", "-d", folder, folder.with_suffix(".img"), "3G"])
    return folder.with_suffix(".img")


def services(workspace):
    """What Compose would give Airflow's container."""
    from pilake.cluster.master import Master

    Master(workspace)._write_airflow_settings()
    compose = [conda_bin("docker-compose") / "docker-compose", "--file=docker-compose.master.yml"]
    found = json.loads(run([*compose, "config", "--format=json"], cwd=workspace).stdout)["services"]
    return {"environment": found["airflow"]["environment"] | PATIENCE, "postgres": found["postgres"]["command"][1:]}


def boot(linux, initramfs, disk):
    """Yield what the guest reports. QEMU is Debian 13's too, so it runs with that release's libraries."""
    qemu = unpacked("qemu-system-arm", dependencies=True) / "usr"
    (libraries,) = qemu.glob("lib/*-linux-gnu")
    command = [next(qemu.glob("lib/*/ld-linux*.so.*")), "--library-path", libraries, qemu / "bin/qemu-system-aarch64"]
    command += [
        "-M",
        "virt",
        "-cpu",
        "cortex-a76",
        "-m",
        f"{MEMORY >> 20}M",
        "-nic",
        "none",
        "-nographic",
        "-no-reboot",
    ]
    command += ["-kernel", next(linux.glob("boot/vmlinuz-*")), "-initrd", initramfs]
    command += ["-append", "console=ttyAMA0 quiet panic=-1", "-drive", f"file={disk},format=raw,if=virtio,cache=unsafe"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, errors="replace") as guest:
        try:
            for line in guest.stdout:
                print(line.rstrip(), flush=True)
                if line.startswith("figures "):
                    yield json.loads(line.removeprefix("figures "))
        finally:
            guest.kill()


def main():
    linux, limit = kernel(), sizing.limits(MEMORY, PAGE_SIZE)["airflow"]
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        folder = Path(name)
        disk = make_disk(folder / "disk", folder / "workspace", limit)
        stages = list(boot(linux, make_initramfs(folder / "initramfs", linux), disk))
    assert stages and stages[-1]["stage"] == "triggered", "the guest stopped early"
    last = stages[-1]
    assert (last["page_size"], sizing.limits(last["board_mib"] << 20, PAGE_SIZE)["airflow"]) == (PAGE_SIZE, limit)
    met = [
        target(f"to spare of {limit} MiB, page cache included", 1 - last["peak_mib"] / limit, at_least=0.15),
        target("OOM kills", last["oom_kills"], at_most=0),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
