"""Test hosts: each is a network namespace with Debian 13's Docker engine, and they share one private network.

The namespaces have no names and no route to the outside, and they end with the process that made them.
"""

import atexit
import ctypes
import json
import os
import select
import shutil
import socket
import socketserver
import subprocess
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

from tests.support.debian import unpacked
from tests.support.tools import CACHE, conda_bin, missing, wait_for

SUBNET = "10.77.0"
CGROUPS = Path("/sys/fs/cgroup")
CLONE_NEWNET = 0x40000000

# The engine sees its own /run, so its socket is at the usual path for the containers that mount it.
# This shell is the first process of a PID namespace: when its input closes, everything in there is killed.
BOOT = 'mount --bind "$1" /run && shift && { dockerd "$@" </dev/null & read -r _; }'


def require_docker():
    tools = ("debootstrap", "ip", "iptables", "runc", "slirp4netns", "tini-static")
    if not all(map(shutil.which, tools)) or os.geteuid() != 0:
        missing("the Docker tests need root, and Debian's debootstrap, iproute2, iptables, runc, slirp4netns and tini")


@cache
def docker_files():
    """Docker 26 with BuildKit, from Debian 13. It runs containers with this machine's own runc and tini."""
    root = unpacked("docker.io", "containerd", "docker-buildx", "docker-cli", release="trixie")
    with suppress(FileExistsError):
        (root / "usr/bin/tini-static").symlink_to(shutil.which("tini-static"))
    return root / "usr"


@cache
def client_config():
    """A DOCKER_CONFIG folder in which `docker compose` works, and `docker build` uses BuildKit."""
    plugins = CACHE / "docker-26-client" / "cli-plugins"
    plugins.mkdir(parents=True, exist_ok=True)
    for plugin in (
        conda_bin("docker-compose") / "docker-compose",
        docker_files() / "libexec/docker/cli-plugins/docker-buildx",
    ):
        with suppress(FileExistsError):
            (plugins / plugin.name).symlink_to(plugin)
    return plugins.parent


def run(command, *, check=True, timeout=1800, **options):
    command = [str(part) for part in command]
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    if check and done.returncode:
        raise RuntimeError(f"{' '.join(command)[:300]} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}")
    return done


def link_images(source, target):
    """Give a stopped engine the images of another data root."""
    for part in ("imagedb", "layerdb/sha256"):
        shutil.copytree(source / "image/overlay2" / part, target / "image/overlay2" / part, dirs_exist_ok=True)
    records = target.glob("image/overlay2/layerdb/sha256/*/cache-id")
    _link_layers([record.read_text() for record in records], source, target)


def keep_build_cache(data_root):
    """Copy a stopped engine's record of BuildKit's steps, which cannot be read while the engine's next build runs."""
    kept = Path(tempfile.mkdtemp(prefix="pilake-build-cache-"))
    atexit.register(shutil.rmtree, kept)
    shutil.copytree(data_root / "buildkit", kept / "buildkit", ignore=shutil.ignore_patterns("executor", "net"))
    (kept / "layers").write_text("\n".join(link.parent.name for link in data_root.glob("overlay2/*/link")))
    return kept


def link_build_cache(kept, source, target):
    """Let a stopped engine find every step that was built in the data root `source`, in place of its own steps."""
    shutil.rmtree(target / "buildkit", ignore_errors=True)
    shutil.copytree(kept / "buildkit", target / "buildkit")
    shutil.copy(source / "engine-id", target)  # BuildKit uses only the results that its own engine made.
    _link_layers((kept / "layers").read_text().split(), source, target)


def _link_layers(names, source, target):
    """Layers never change, so they are linked, not copied."""
    (target / "overlay2/l").mkdir(parents=True, exist_ok=True)
    for name in names:
        original, layer = source / "overlay2" / name, target / "overlay2" / name
        if original.exists() and not layer.exists():
            shutil.copytree(original, layer, ignore=shutil.ignore_patterns("diff", "work", "merged"))
            (layer / "diff").symlink_to((original / "diff").resolve())
            (target / "overlay2/l" / (layer / "link").read_text()).symlink_to(f"../{name}/diff")


def tag_images(data_root, tags):
    """Name images, given as {tag: id}, in the data root of a stopped engine."""
    index = data_root / "image/overlay2/repositories.json"
    known = json.loads(index.read_text())["Repositories"] if index.exists() else {}
    for tag, image_id in tags.items():
        name, _, version = tag.partition(":")
        known.setdefault(name, {})[f"{name}:{version or 'latest'}"] = image_id
    index.write_text(json.dumps({"Repositories": known}))


class Engine:
    """A Docker daemon, and commands that talk to it."""

    def __init__(self, folder, data_root, *, enter=(), flags=()):
        self.folder, self.data_root, self.enter, self.flags = folder, data_root, list(enter), list(flags)
        self.socket = folder / "run" / "docker.sock"
        self.cgroup = folder.name  # the parent of all its containers
        self.env = {
            "DOCKER_HOST": f"unix://{self.socket}",
            "DOCKER_CONFIG": str(client_config()),
            # This folder holds the client's id. With one id, two engines would write their contexts to one layer.
            "BUILDX_CONFIG": str(folder / "buildx"),
            "PATH": f"{docker_files() / 'bin'}:{docker_files() / 'sbin'}:{os.environ['PATH']}",
        }
        self._process = None

    def boot(self):
        shutil.rmtree(self.folder / "run", ignore_errors=True)
        (self.folder / "run").mkdir()
        (self.folder / "daemon.json").write_text("{}")
        command = [*self.enter, "unshare", "--mount", "--pid", "--fork", "--mount-proc", "bash", "-c", BOOT, "boot"]
        command += [self.folder / "run", "--data-root", self.data_root, "--config-file", self.folder / "daemon.json"]
        command += ["--storage-driver=overlay2", f"--cgroup-parent=/{self.cgroup}", *self.flags]
        with open(self.folder / "dockerd.log", "ab") as log:
            env = {**os.environ, "PATH": self.env["PATH"]}
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=env)
        try:
            wait_for(lambda: self.socket.exists() and not self.docker("version", check=False).returncode, "dockerd")
        except TimeoutError as error:
            raise TimeoutError((self.folder / "dockerd.log").read_text()[-3000:]) from error

    def power_off(self):
        """Kill the engine and all its containers at once, as a power cut does. `boot` brings it back."""
        if self._process:
            self._process.stdin.close()
            self._process.wait()
            self._process = None
        for group in [CGROUPS / self.cgroup, *CGROUPS.glob(f"*/{self.cgroup}")]:
            for folder, _, _ in os.walk(group, topdown=False):
                with suppress(OSError):
                    os.rmdir(folder)

    def run(self, *command, env=None, **options):
        """Run a program on this host. It raises on failure, unless `check=False`."""
        return run([*self.enter, *command], env={**os.environ, **self.env, **(env or {})}, **options)

    def docker(self, *arguments, **options):
        return self.run("docker", *arguments, **options)

    def compose(self, *arguments, **options):
        return self.run("docker", "compose", *arguments, **options)

    def containers(self, *filters):
        """What `docker inspect` says of every container, running or not."""
        ids = self.docker("ps", "-aq", *(f"--filter={item}" for item in filters)).stdout.split()
        return json.loads(self.docker("inspect", *ids, check=False).stdout) if ids else []


class Host(Engine):
    """A machine on the test network, at `address`."""

    def __init__(self, name, address, mac, pid, folder, cleanup):
        super().__init__(folder, folder / "data", enter=["nsenter", f"--target={pid}", "--net", "--uts"])
        self.name, self.address, self.mac, self._pid, self._cleanup = name, address, mac, pid, cleanup
        self._forwards = {}

    def add_images(self, images):
        """Make images of `docker_images.build` available here. A running engine is restarted.

        The host reaches no package repository, but it can build again what was built up to the newest of the images.
        """
        was_up = self._process is not None
        self.power_off()
        for store in {image.store for image in images}:
            link_images(store, self.data_root)
        for image in images:
            tag_images(self.data_root, image.tags)
        if built := [image for image in images if image.build_cache]:
            newest = max(built, key=lambda image: (image.build_cache / "layers").stat().st_mtime)
            link_build_cache(newest.build_cache, newest.store, self.data_root)
        if was_up:
            self.boot()

    @contextmanager
    def inside(self):
        """Sockets and child processes that this thread makes in the block belong to this host's network."""
        with open("/proc/thread-self/ns/net") as home, open(f"/proc/{self._pid}/ns/net") as there:
            _join(there)
            try:
                yield
            finally:
                _join(home)

    def forward(self, port, address=None):
        """A port on the tests' own 127.0.0.1 that leads to this host's port, or to `address` as this host sees it."""
        target = (address or self.address, port)
        if target not in self._forwards:
            server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), lambda client, *_: self._relay(client, target))
            server.daemon_threads = True
            threading.Thread(target=server.serve_forever, daemon=True).start()
            self._cleanup.callback(server.server_close)
            self._cleanup.callback(server.shutdown)
            self._forwards[target] = server.server_address[1]
        return self._forwards[target]

    def _relay(self, client, target):
        with suppress(OSError):
            with self.inside():
                server = socket.create_connection(target, timeout=600)
            with server:
                while True:
                    source = select.select([client, server], [], [])[0][0]
                    if not (data := source.recv(1 << 16)):
                        return
                    (server if source is client else client).sendall(data)


def _join(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns failed")


class Network(ExitStack):
    """A switch for test hosts. Leaving the `with` block removes them all, with their files."""

    def __enter__(self):
        require_docker()
        super().__enter__()
        self._count = 0
        self._switch = self._namespace()
        _ip(self._switch, "link add switch type bridge", "link set switch up")
        return self

    def host(self, name, images=(), *, engine=True):
        """A new host with these images, booted unless `engine` is false."""
        self._count += 1
        number, pid = self._count, self._namespace()
        address, mac = f"{SUBNET}.{10 + number}", f"02:00:00:00:77:{number:02x}"
        _ip(
            self._switch,
            f"link add port{number} type veth peer name eth0 address {mac} netns {pid}",
            f"link set port{number} master switch up",
        )
        _ip(
            pid,
            "link set lo up",
            f"address add {address}/24 broadcast + dev eth0",
            "link set eth0 up",
            "route add 255.255.255.255 dev eth0",  # broadcasts work, as they do with a default route
        )
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="pilake-host-")))
        host = Host(name, address, mac, pid, folder, self)
        self.callback(host.power_off)
        host.run("hostname", name)
        host.add_images(images)
        if engine:
            host.boot()
        return host

    def _namespace(self):
        return self.enter_context(namespace())


@contextmanager
def namespace():
    """The id of a process that holds a new network namespace for the length of the block."""
    with subprocess.Popen(["unshare", "--net", "--uts", "cat"], stdin=subprocess.PIPE) as holder:
        wait_for(lambda: psutil.Process(holder.pid).name() == "cat", "a network namespace", every=0.02)
        yield holder.pid


def _ip(pid, *commands):
    run(["nsenter", f"--target={pid}", "--net", "ip", "-batch", "-"], input="\n".join(commands))
