"""The Delta and S3 jars that match the installed Spark.

Images run this file before the rest of the source is copied in, so it imports only `pilake.errors`.
"""

import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from pilake.errors import ConfigError, TransientError

_INSTALL = "Run `pilake spark install`."
_SAIL = "Or run the job in Sail, which needs no Java: set `spark: {master: sail}` or PILAKE_SPARK_MASTER=sail."


@dataclass(frozen=True)
class Artifact:
    group: str
    name: str
    version: str

    @property
    def file(self) -> str:
        return f"{self.name}-{self.version}.jar"


def spark_home() -> Path:
    found = importlib.util.find_spec("pyspark")
    home = Path(found.origin).parent if found and found.origin else None
    if home is None or not (home / "jars").is_dir():
        raise ConfigError("A spark_job needs PySpark.", f'Install the Spark extra: pip install ".[spark]". {_SAIL}')
    return home


def java() -> str:
    home = os.environ.get("JAVA_HOME")
    if found := shutil.which("java", path=str(Path(home, "bin")) if home else None):
        return found
    raise ConfigError(
        "Spark needs Java 17 or 21, and there is no java on PATH or in JAVA_HOME.", f"Install a JRE. {_SAIL}"
    )


def wanted() -> list[Artifact]:
    """The jars whose versions follow directly from the installed Spark. hadoop-aws names its own dependencies."""
    scala, spark = _bundled(r"spark-core_([\d.]+)-(\d+\.\d+).*")
    (hadoop,) = _bundled(r"hadoop-client-api-(.+)")
    try:
        delta = importlib.metadata.version("delta-spark")
    except importlib.metadata.PackageNotFoundError:
        raise ConfigError(
            "A spark_job needs delta-spark.", 'Install the Spark extra: pip install ".[spark]".'
        ) from None
    return [
        Artifact("io.delta", f"delta-spark_{spark}_{scala}", delta),
        Artifact("org.apache.hadoop", "hadoop-aws", hadoop),
    ]


def installed(folder: Path, *, required: bool) -> list[Path]:
    """The jars to put on Spark's class path. One made for another Spark is refused."""
    jars = sorted(folder.glob("*.jar"))
    if not jars and required:
        raise ConfigError(f"Spark's Delta and S3 jars are not in {folder}.", _INSTALL)
    for artifact in wanted() if jars else []:
        family = artifact.name.partition("_")[0]
        others = [jar.name for jar in jars if re.match(rf"{family}[-_]\d", jar.name) and jar.name != artifact.file]
        if others or folder / artifact.file not in jars:
            have = ", ".join(others) or "none"
            raise ConfigError(f"The installed Spark needs {artifact.file}, and {folder} has {have}.", _INSTALL)
    return jars


def install(folder: Path) -> list[Path]:
    """Fetch the jars from Maven Central with the Ivy that Spark brings. Those that Spark already has are left out."""
    own = {_library(jar) for jar in (spark_home() / "jars").glob("*.jar")}
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as work:
        for artifact in wanted():
            _retrieve(artifact, Path(work))
        for old in folder.glob("*.jar"):
            old.unlink()
        for jar in Path(work, "jars").glob("*.jar"):
            if _library(jar) not in own and zipfile.is_zipfile(jar):
                jar.replace(folder / jar.name)
    return installed(folder, required=True)


def _retrieve(artifact: Artifact, work: Path) -> None:
    ivy = next((spark_home() / "jars").glob("ivy-*.jar"))
    command = [
        java(),
        f"-Divy.home={work / 'ivy'}",
        "-jar",
        str(ivy),
        "-error",
        "-confs",
        "default",
        "-types",
        "jar",
        "bundle",
    ]
    command += ["-dependency", artifact.group, artifact.name, artifact.version]
    command += ["-retrieve", str(work / "jars" / "[artifact]-[revision].jar")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise TransientError(
            f"{artifact.file} could not be fetched:\n{(done.stdout + done.stderr)[-1500:]}", "Try again."
        )


def _library(jar: Path) -> str:
    return re.sub(r"-\d[\w.+-]*$", "", jar.stem)


def _bundled(pattern: str) -> tuple[str, ...]:
    for jar in (spark_home() / "jars").glob("*.jar"):
        if match := re.fullmatch(pattern, jar.stem):
            return match.groups()
    raise ConfigError("The PySpark installation is incomplete.", "Install it again.")


if __name__ == "__main__":
    install(Path(os.environ["PILAKE_SPARK_JARS"]))
