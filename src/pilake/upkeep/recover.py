"""`pilake recover`: from a backup and a blank machine to a running lakehouse."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pilake
from pilake.cluster.master import Master
from pilake.cluster.settings import is_master
from pilake.errors import ConfigError, PilakeError, TransientError
from pilake.lake.catalog import Lake
from pilake.lake.recovery_marker import RECOVERING
from pilake.lake.store import open_store
from pilake.privacy.erasure import known_erasures, reapply_erasures
from pilake.privacy.registry import revising
from pilake.upkeep import configuration, database
from pilake.upkeep.archive import Archive
from pilake.upkeep.backup import EXECUTABLE, SECRETS, record_backup
from pilake.upkeep.lake_copy import fill_lake
from pilake.upkeep.sealing import unseal
from pilake.workspace import Workspace

Confirm = Callable[[list[str]], None]


class Recovery:
    def __init__(self, root: Path, folder: Path, say: Callable[[str], None]) -> None:
        self._root, self._say = root, say
        self._archive = Archive(folder.resolve())
        manifest = self._archive.manifest()
        if manifest is None:
            raise ConfigError(f"{folder} holds no finished backup.", "Mount its disk, or name the folder that does.")
        self.manifest = manifest

    @property
    def _workspace(self) -> Workspace:
        return Workspace(self._root)  # It is read again each time, because a recovery replaces `.env`.

    def everything(self, passphrase: str | None, confirm: Confirm) -> None:
        """`confirm` is given the tables that would be replaced, if there are any, and may raise."""
        self._verify()
        # Where the lake can be seen already, nothing is touched before the user has agreed.
        with suppress(TransientError):
            self._ask(confirm)
        self._settings(passphrase)
        self._code()
        master = Master(self._root, self._say) if is_master(self._root) else None
        if master:
            master.start_storage()
        self._ask(confirm)
        if master:
            master.compose("stop", "airflow")
        lake = self._lake()
        if master and (saved := self.manifest.files.get(database.POSTGRES)):
            database.load(master, self._archive.path(saved))
        lake.store.delete([RECOVERING])
        if master:
            master.up()
            self._say(f"The master is up at {master.settings.url('UI')}.")
            if names := ", ".join(sorted(member.name for member in master.members().all())):
                self._say(f"As at the backup, these have access: {names}. Forget again any that you forgot since.")
        self._warn_of_other_keys()

    def lake(self, confirm: Confirm) -> None:
        self._verify()
        self._ask(confirm)
        self._lake().store.delete([RECOVERING])
        self._warn_of_other_keys()

    def config(self, passphrase: str | None) -> None:
        """For a machine whose data has outlived its system disk."""
        self._verify(skip=("lake/",))
        self._settings(passphrase)
        self._code(("workspace/",))
        self._say("Recovered the code and settings." + " Next: pilake master up" * is_master(self._root))
        self._warn_of_other_keys()

    def _verify(self, skip: tuple[str, ...] = ()) -> None:
        files = {name: saved for name, saved in self.manifest.files.items() if not name.startswith(skip)}
        if damaged := sorted(name for name, saved in files.items() if not self._archive.is_intact(saved)):
            raise PilakeError(
                f"{len(damaged)} file(s) of the backup are missing or damaged, such as {damaged[0]}.",
                "Nothing was changed. Use another backup; or if the lake still exists, run `pilake backup --verify`.",
            )

    def _ask(self, confirm: Confirm) -> None:
        """The tables of a recovery that was cut short are not in the way."""
        lake = Lake(self._workspace)
        if lake.store.get(RECOVERING) is None and (tables := lake.names()):
            confirm(tables)

    def _settings(self, passphrase: str | None) -> None:
        """Bring back `.env` and the other secrets, if the backup has them and the passphrase is given."""
        if self.manifest.master and self.manifest.pilake != pilake.__version__:
            raise ConfigError(
                f"This is the backup of a master with Pilake {self.manifest.pilake}, and this is {pilake.__version__}.",
                "Install that version, recover, and then upgrade. Or take the tables alone, with --only lake.",
            )
        sealed = self.manifest.files.get(SECRETS)
        private = unseal(self._archive.path(sealed).read_bytes(), passphrase) if sealed and passphrase else {}
        if dotenv := private.pop("workspace/.env", None):
            configuration.put_back_settings(self._root, dotenv)
        if self.manifest.master and not is_master(self._root):
            secrets = "Give --passphrase-file, with no .env here; or put" if sealed else "Put"
            raise ConfigError(
                "This is a master's backup, and this workspace has no master's settings.",
                f"{secrets} your copy of .env here and run `pilake master init`, which without a copy makes new "
                "secrets. To read the tables on this machine instead, add --only lake.",
            )
        for name, content in private.items():
            self._put_back(name, content)
        if is_master(self._root):
            Master(self._root).renew_certificate()

    def _code(self, places: tuple[str, ...] = ("workspace/", "master/", "local/")) -> None:
        for name, saved in self.manifest.files.items():
            if name.startswith(places):
                self._put_back(name, self._archive.path(saved).read_bytes(), executable=saved.stamp == EXECUTABLE)

    def _lake(self) -> Lake:
        """Fill the lake, which stays marked as being recovered."""
        workspace = self._workspace
        store = open_store(workspace)
        kept_registry = fill_lake(store, self._archive, self.manifest.below("lake"))
        lake = Lake(workspace)
        lake.mark()
        for table, (table_id, version) in self.manifest.tables.items():
            snapshot = lake.stored(table)
            expected = not (kept_registry and table.startswith("registry."))
            if expected and (snapshot is None or (snapshot.id, snapshot.version) != (table_id, version)):
                raise PilakeError(
                    f"{table} is not as the backup has it.", "Stop what writes to the lake, and try again."
                )
        self._say(f"Recovered {len(self.manifest.tables)} table(s) as they were at {self.manifest.time}.")
        record_backup(workspace, self.manifest, self._archive.folder)
        self._erase_again(lake, kept_registry)
        return lake

    def _warn_of_other_keys(self) -> None:
        present = configuration.key_digests(self._workspace)
        for name, digest in self.manifest.keys.items():
            if present.get(name) != digest and (is_master(self._root) or "MASTER" not in name):
                self._say(f"Warning: {name} differs from the backup's, so {configuration.KEYS[name]} cannot be used.")

    def _erase_again(self, lake: Lake, kept_registry: bool) -> None:
        known = known_erasures(lake.workspace)
        if known and kept_registry:
            # The registry calls its erasures done, but they were done in tables that have just been replaced.
            with revising(lake) as registry:
                for erasure in registry.current("erasures"):
                    erasure["done"] = False
                registry.save("recover")
        if count := reapply_erasures(lake.workspace, known):
            self._say(f"Applied {count} known erasure(s) again.")
        if kept_registry:
            self._say("The lake's own privacy registry was kept, so it knows every request up to now.")
        else:
            self._say(
                f"Erasures and revocations after {self.manifest.time} cannot be known from this backup. "
                "Enter them again from your own records."
            )

    def _put_back(self, name: str, content: bytes, *, executable: bool = False) -> None:
        if kept := configuration.put_back(self._workspace, name, content, executable=executable):
            self._say(f"Replaced {name.partition('/')[2]}. The one that was here is {kept}.")
