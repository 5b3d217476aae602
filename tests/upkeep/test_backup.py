import gzip
import shutil
import threading
from datetime import timedelta

import pytest

from pilake.errors import ConfigError, PilakeError
from pilake.lake.management import restore_table, versions
from pilake.lake.store import FolderStore
from pilake.upkeep.archive import MANIFEST, Archive
from pilake.upkeep.backup import back_up
from pilake.upkeep.maintain import maintain
from pilake.upkeep.recover import Recovery
from tests.privacy.people import ANA, BIA, PERSONAL, erase
from tests.support.project import Project
from tests.upkeep.helpers import contents, load, shop

PASSPHRASE = "correct horse battery"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "backup"


@pytest.fixture
def blank(tmp_path):
    return Project(tmp_path / "blank")


def recover(project, folder, passphrase=None, confirm=pytest.fail):
    said = []
    Recovery(project.root, folder, said.append).everything(passphrase, confirm)
    return "\n".join(said)


def history(project):
    lake = project.lake
    return {name: versions(lake, lake.require(name)) for name in lake.names()}


def test_a_recovery_gives_the_same_tables_history_and_progress(any_lake, folder, blank):
    project = shop(any_lake)
    for number in range(3):
        load(project, number)
    project.lake.store.put("_uploads/data/00003.csv", b"id,total\n30,3\n")
    back_up(project.workspace, folder)

    said = recover(blank, folder)

    assert (contents(blank), history(blank)) == (contents(project), history(project))
    assert "cannot be known from this backup" in said
    shutil.copytree(project.root / "data", blank.root / "data")
    assert blank.lake.store.get("_uploads/data/00003.csv") == b"id,total\n30,3\n"
    blank.lake.store.delete_folder("_uploads")
    assert load(blank, 4)["bronze.orders"].written == 3
    restore_table(blank.lake, "silver.orders", 0)
    assert blank.rows("SELECT count(*) FROM silver.orders") == [(3,)]


def test_backups_beside_loads_and_pruning_neither_lose_nor_double_a_row(project, tmp_path, folder):
    project.pipeline(
        "shop",
        """
        bronze:
          orders: {source: file, path: data/*.csv, mode: incremental}
        silver:
          orders: {sql: "SELECT id FROM bronze.orders", incremental: true, write: append}
        """,
    )
    load(project, 0)
    failures = []

    def work():
        for number in range(1, 10):
            load(project, number)
            if number % 3 == 0:
                failures.extend(done.error for done in maintain(project.workspace, timedelta(0)) if done.error)

    busy, copies = threading.Thread(target=work), []
    busy.start()
    while busy.is_alive():
        back_up(project.workspace, folder)
        copies.append(shutil.copytree(folder, tmp_path / f"copy-{len(copies)}"))
    assert not failures

    assert len(copies) > 2
    for copy in copies[:: -(-len(copies) // 6)]:
        again = Project(tmp_path / f"from-{copy.name}")
        recover(again, copy)
        assert again.rows("SELECT count(*) * 3 FROM bronze.orders_rejects") == again.rows(
            "SELECT count(*) FROM bronze.orders"
        )
        shutil.copytree(project.root / "data", again.root / "data")
        again.run("shop")
        assert again.rows("SELECT count(*), count(DISTINCT id) FROM silver.orders") == [(30, 30)]


def test_only_what_changed_is_copied_and_what_was_pruned_leaves_the_backup(project, folder):
    shop(project, mode="overwrite", keep="0s")
    load(project, 987654, name="only")
    first = back_up(project.workspace, folder)
    assert first.copied_files > 6
    assert back_up(project.workspace, folder).copied_files == 0

    def holds_the_old_rows():
        return any(b"987654,too" in path.read_bytes() for path in folder.glob("pilake-objects/*/*"))

    assert holds_the_old_rows()
    load(project, 1, name="only")
    list(maintain(project.workspace, timedelta(0)))
    back_up(project.workspace, folder)
    assert not holds_the_old_rows()


def test_a_backup_that_is_cut_short_leaves_the_last_one_and_is_resumed(project, folder, blank, monkeypatch):
    shop(project)
    load(project, 0)
    back_up(project.workspace, folder)
    before = contents(project)
    load(project, 1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Archive, "publish", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        back_up(project.workspace, folder)

    recover(blank, folder)
    assert contents(blank) == before
    assert back_up(project.workspace, folder).copied_files == 0


def test_damage_stops_a_recovery_before_it_starts_and_verify_mends_it(project, folder, blank):
    shop(project)
    load(project, 0)
    files = back_up(project.workspace, folder).manifest.files
    name = next(name for name in files if name.endswith(".parquet"))
    path = Archive(folder).path(files[name])
    path.write_bytes(bytes(path.stat().st_size))

    with pytest.raises(PilakeError, match=f"damaged, such as {name}"):
        recover(blank, folder)
    assert blank.lake.names() == []

    assert back_up(project.workspace, folder, verify=True).damaged == 1
    recover(blank, folder)
    assert contents(blank) == contents(project)


def test_a_half_recovered_lake_takes_no_load_until_the_recovery_is_run_again(project, folder, blank, monkeypatch):
    shop(project)
    load(project, 0)
    back_up(project.workspace, folder)
    put = FolderStore.put

    def die_at_silver(store, key, data):
        if key.startswith("02_silver"):
            raise KeyboardInterrupt
        put(store, key, data)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(FolderStore, "put", die_at_silver)
        recover(blank, folder)
    for action in (lambda: load(blank, 1), lambda: back_up(blank.workspace, folder)):
        with pytest.raises(ConfigError, match="has not finished"):
            action()
    recover(blank, folder)
    assert contents(blank) == contents(project)


def test_secrets_are_left_out_or_encrypted(project, folder, blank, tmp_path):
    shop(project).settings({"AIRFLOW_CONN_ERP": "postgresql://u:hunter2@db/erp", "PILAKE_PRIVACY_KEY": "ab" * 32})
    load(project, 0)
    back_up(project.workspace, folder)
    assert "PILAKE_PRIVACY_KEY differs" in recover(Project(tmp_path / "without"), folder)

    back_up(project.workspace, folder, passphrase=PASSPHRASE)
    stored = [
        gzip.decompress((folder / MANIFEST).read_bytes()),
        *(p.read_bytes() for p in folder.glob("pilake-objects/*/*")),
    ]
    assert not any(b"hunter2" in content or b"ab" * 32 in content for content in stored)
    with pytest.raises(ConfigError, match="not the passphrase"):
        recover(blank, folder, "another passphrase")

    blank.settings({"PILAKE_LAKE": "elsewhere", "PILAKE_PRIVACY_KEY": "cd" * 32})
    assert "differs" not in recover(blank, folder, PASSPHRASE)
    assert blank.workspace.dotenv == {**project.workspace.dotenv, "PILAKE_LAKE": "elsewhere"}


def test_a_backup_refuses_folders_in_which_it_would_do_harm(project, folder, blank):
    shop(project)
    load(project, 0)
    back_up(project.workspace, folder)
    refusals = [
        (blank, folder, "shares no table"),
        (project, project.root / "lake" / "backup", "which the backup copies"),
        (project, project.root / "data", "not a backup"),
        (project, folder.parent / "unmounted" / "backup", "Mount its disk"),
    ]
    for source, target, reason in refusals:
        with pytest.raises(ConfigError, match=reason):
            back_up(source.workspace, target)
    recover(blank, folder)
    assert contents(blank) == contents(project)


def test_the_commands_replace_a_lake_only_with_yes(project, folder):
    shop(project)
    load(project, 0)
    before = contents(project)
    secret = project.write("passphrase", f"{PASSPHRASE}\n")
    assert (
        "Secrets are in it, encrypted" in project.cli("backup", folder, "--passphrase-file", secret, check=True).stdout
    )
    load(project, 1)
    project.lake.store.put("_uploads/later.csv", b"id\n1\n")

    refused = project.cli("recover", folder, "--passphrase-file", secret)
    assert (refused.returncode, project.rows("SELECT count(*) FROM silver.orders")) == (2, [(6,)])
    project.cli("recover", folder, "--passphrase-file", secret, "--yes", check=True)
    assert contents(project) == before
    assert project.lake.store.get("_uploads/later.csv") == b"id\n1\n"


def test_a_recovery_erases_again_whom_it_knows_of_and_says_whom_it_cannot_know(project, folder, blank):
    project.settings({"PILAKE_PRIVACY_KEY": "ab" * 32})
    project.pipeline("clinic", {"bronze": {"people": {"source": "file", "path": "people.csv", "personal": PERSONAL}}})
    project.write("people.csv", f"cpf,nome\n{ANA},Anastacia\n{BIA},Bia\n")
    project.run("clinic")
    back_up(project.workspace, folder, passphrase=PASSPHRASE)
    erase(project, ANA)
    journal = project.workspace.local_dir / "erasures.json"
    known = journal.read_bytes()

    def is_erased(recovered):
        stored = [path.read_bytes() for path in (recovered.root / "lake").rglob("*.parquet")]
        rows = recovered.rows("SELECT nome FROM bronze_all.people")
        return rows == [("Bia",)] and not any(b"Anastacia" in content for content in stored)

    journal.unlink()  # only the registry of the lake that is replaced knows
    assert "Applied 1 known erasure" in recover(project, folder, PASSPHRASE, confirm=print)
    assert is_erased(project)

    shutil.rmtree(project.root / "lake")
    journal.write_bytes(known)  # only this machine's list knows
    assert "Applied 1 known erasure" in recover(project, folder, PASSPHRASE)
    assert is_erased(project)

    assert "cannot be known" in recover(blank, folder, PASSPHRASE)
    assert not is_erased(blank)
