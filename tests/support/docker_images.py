"""Builds the shipped Dockerfiles with BuildKit and no image registry. Layers are kept under CACHE between runs."""

import shutil
import ssl
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from tests.support.docker import Engine, keep_build_cache, link_images, namespace, require_docker, run, tag_images
from tests.support.tools import CACHE, wait_for

BASE = "debian:bookworm-slim"
STORES = CACHE / "images"
SLIRP_DNS = "10.0.2.3"
MTU = 65520  # Large packets cost slirp4netns least.
CA_VARIABLES = ["SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]
# What Debian's own slim image sets.
SLIM = {
    "usr/sbin/policy-rc.d": "#!/bin/sh\nexit 101\n",
    "etc/dpkg/dpkg.cfg.d/docker": "force-unsafe-io\npath-exclude /usr/share/doc/*\npath-exclude /usr/share/locale/*\n",
    "etc/apt/apt.conf.d/docker": 'Acquire::Languages "none";\nDir::Cache::pkgcache "";\nDir::Cache::srcpkgcache "";\n'
    'DPkg::Post-Invoke { "rm -f /var/cache/apt/archives/*.deb"; };\n',
}


@dataclass(frozen=True)
class Image:
    tag: str
    store: Path
    tags: dict  # {tag: id}, of this image and its base
    build_cache: Path | None = None  # BuildKit's record of its store, as it was after this build


@contextmanager
def builder(store):
    """An engine whose builds reach the package repositories, through slirp4netns.

    `--network=host` would not do: BuildKit counts it as part of a step, so a plain build would miss the cache.
    """
    with tempfile.TemporaryDirectory(prefix="pilake-builder-") as folder, namespace() as pid:
        flags = [f"--dns={SLIRP_DNS}", f"--mtu={MTU}"]
        engine = Engine(Path(folder), store, enter=["nsenter", f"--target={pid}", "--net"], flags=flags)
        slirp = [
            "slirp4netns",
            "--configure",
            f"--mtu={MTU}",
            "--disable-host-loopback",
            "--exit-fd=0",
            str(pid),
            "tap0",
        ]
        with subprocess.Popen(slirp, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
            try:
                wait_for(lambda: engine.run("ip", "route", "show", "default").stdout, "slirp4netns", every=0.05)
                engine.boot()
                yield engine
            finally:
                engine.power_off()


def base_image():
    """Debian from debootstrap, under the name of the official image, and trusting what this machine trusts."""
    require_docker()
    store, marker = STORES / "base", STORES / "base.id"
    STORES.mkdir(parents=True, exist_ok=True)
    with FileLock(STORES / "base.lock"):
        if not marker.exists():
            with tempfile.TemporaryDirectory() as folder, builder(store) as engine:
                _bootstrap(Path(folder, "root"))
                run(["tar", "-C", f"{folder}/root", "-cf", f"{folder}/root.tar", "."])
                changes = [f"--change=ENV {name}=/etc/ssl/build-ca.crt" for name in CA_VARIABLES]
                changes += ["--change=ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]
                made = engine.docker("import", *changes, '--change=CMD ["bash"]', f"{folder}/root.tar", BASE)
            marker.write_text(made.stdout.strip())
    return Image(BASE, store, {BASE: marker.read_text()})


def _bootstrap(root):
    run(["unshare", "--mount", "debootstrap", "--variant=minbase", "bookworm", root])
    for name, text in SLIM.items():
        (root / name).write_text(text)
    (root / "usr/sbin/policy-rc.d").chmod(0o755)
    for pattern in ("var/cache/apt/archives/*.deb", "var/lib/apt/lists/*_*"):
        for path in root.glob(pattern):
            path.unlink()
    (root / "etc/ssl").mkdir(exist_ok=True)
    shutil.copy(ssl.get_default_verify_paths().cafile, root / "etc/ssl/build-ca.crt")
    if (local := Path("/usr/local/share/ca-certificates")).is_dir():
        shutil.copytree(local, root / local.relative_to("/"), dirs_exist_ok=True)


def build(tag, context, dockerfile=None, *, target=None, args=None, store="pilake"):
    """Build an image for `Network.host`.

    Images of one store share layers and can start FROM each other, and are built one at a time.
    """
    base, root = base_image(), STORES / f"buildkit-{store}"
    with FileLock(f"{root}.lock"):
        if not root.exists():
            link_images(base.store, root)
            tag_images(root, base.tags)
        with builder(root) as engine:
            options = [f"--file={dockerfile or Path(context, 'Dockerfile')}", f"--tag={tag}"]
            options += [f"--target={target}"] if target else []
            options += [f"--build-arg={name}={value}" for name, value in (args or {}).items()]
            engine.docker("build", *options, context, timeout=3600)
            image_id = engine.docker("inspect", "--format={{.Id}}", tag).stdout.strip()
        return Image(tag, root, {**base.tags, tag: image_id}, keep_build_cache(root))
