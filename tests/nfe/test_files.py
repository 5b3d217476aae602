import errno
import gzip
import io
import multiprocessing
import zipfile

import psutil
import pytest

from pilake.errors import ConfigError, TransientError
from pilake.lake.report import Report
from pilake.lake.store import open_store
from pilake.lake.writing import TableWriter
from pilake.pipeline.sources.nfe import NfeSource
from pilake.sources.base import SourceContext
from pilake.sources.nfe import reader, workers
from pilake.sources.nfe.plain import MAX_BYTES
from tests.nfe.conftest import accounts, numbers
from tests.nfe.documents import DECLARATION, access_key, event, invoice, item
from tests.support.project import Project


def archive(members, method=zipfile.ZIP_DEFLATED):
    if not isinstance(members, dict):
        members = {f"{number}.xml": invoice(number) for number in members}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as target:
        for name, content in members.items():
            target.writestr(name, content)
    return buffer.getvalue()


def test_everything_in_an_accountants_folder_is_accounted_for(project, load):
    members = {
        "março/1.XML": invoice(1),
        "março/1.pdf": b"%PDF-1.4",
        "março/2.txt": invoice(2),
        "março/8": invoice(8).removeprefix(DECLARATION),
        "__MACOSX/março/._1.XML": b"\0\5\x16\7",
        "broken.xml": "<nfeProc>\n<NFe>",
        "huge.xml": b" " * (MAX_BYTES + 1),
        "inner.zip": archive({"3.xml": invoice(3), "cancel.xml": event(access_key(3))}, zipfile.ZIP_STORED),
    }
    project.write("in/2026.zip", archive(members))
    project.write("in/deep/4.xml", invoice(4))
    project.write("in/half.zip", archive([5])[:300])
    project.write("in/other.rar", b"Rar!\x1a\x07")
    project.write("in/server.tar.gz", gzip.compress(b"1.xml" + bytes(507)))
    flipped = bytearray(archive([6, 7]))
    flipped[200] ^= 1
    project.write("in/flipped.zip", bytes(flipped))
    report = load()
    assert accounts(report) == (14, 7, 6, 1)
    assert numbers(project) == [1, 2, 3, 4, 7, 8]
    assert project.rows("SELECT _source, document FROM bronze.nfe_invoices WHERE nnf = 3") == [
        ("in/2026.zip", "inner.zip/3.xml")
    ]
    assert project.rows("SELECT _source, _line, _reason FROM bronze.nfe_rejects ORDER BY ALL") == [
        ("in/2026.zip", 2, "broken.xml: not well-formed XML: it is cut short, at column 6"),
        ("in/2026.zip", None, "huge.xml: larger than the limit of 32 MiB"),
        ("in/flipped.zip", None, "6.xml: its compressed data is damaged"),
        ("in/half.zip", None, "a damaged zip archive"),
        ("in/other.rar", None, "a RAR or 7z archive; unpack it, or save it as zip"),
        ("in/server.tar.gz", None, "a tar archive; unpack it, or save it as zip"),
    ]
    assert project.rows("SELECT _raw FROM bronze.nfe_rejects WHERE _line = 2") == [(b"<nfeProc>\n<NFe>",)]
    assert accounts(load()) == (0, 0, 0, 0)


def test_only_new_and_changed_files_are_read_and_a_corrected_one_replaces_its_rows(project, load):
    project.write("in/a.xml", invoice(1)[:100])
    project.write("in/b.xml", invoice(2))
    project.write("in/c.zip", archive([3, 4]))
    project.write("in/d.zip", archive([5]))
    load()
    project.write("in/a.xml", invoice(1))
    project.write("in/b.xml", invoice(2))  # copied again, as is d.zip
    project.write("in/c.zip", archive([4, 6]))
    project.write("in/d.zip", archive([5]))
    assert accounts(load()) == (3, 3, 0, 0)
    assert numbers(project) == [1, 2, 4, 5, 6]
    assert project.rows("FROM bronze.nfe_rejects") == []


def test_a_large_folder_is_read_whole_with_an_archive_among_its_files(project, load):
    for number in range(1, 151):
        project.write(f"in/{number:03}.xml", invoice(number))
    project.write("in/070.zip", archive([151, 152]))
    assert accounts(load()) == (152, 152, 0, 0)
    assert numbers(project) == list(range(1, 153))


def test_overwrite_shows_what_is_there_now(project, load):
    with pytest.raises(ConfigError, match="No XML or zip file matches in"):
        load(mode="overwrite")
    first = project.write("in/1.xml", invoice(1))
    project.write("in/2.xml", invoice(2))
    load(mode="overwrite")
    assert not load(mode="overwrite").changed
    first.unlink()
    load(mode="overwrite")
    assert numbers(project) == [2]
    load(mode="overwrite", columns={"app": "infProt/verAplic"})
    assert project.rows("SELECT nnf, app FROM bronze.nfe_invoices") == [(2, "1.0")]


def test_overwrite_after_append_shows_each_invoice_once(project, load):
    project.write("in/1.xml", invoice(1))
    for mode in ("append", "append", "overwrite"):
        load(mode=mode)
    assert numbers(project) == [1]


def test_a_new_setting_says_how_to_read_the_earlier_files_again(project, load):
    project.write("in/1.xml", invoice(1).encode("latin-1"))
    assert load().rejected == 1
    assert "`pilake rebuild bronze.nfe`" in load(encoding="latin-1").warnings[0]
    assert project.run("p", rebuild=True)["bronze.nfe"].warnings == []
    assert numbers(project) == [1]


def test_the_sources_own_name_leads_to_its_invoices(project, load):
    project.write("in/1.xml", invoice(1))
    load()
    with pytest.raises(ConfigError, match=r"Did you mean `bronze\.nfe_invoices`"):
        project.rows("FROM bronze.nfe")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_two_members_of_one_name_do_not_share_their_items(project, load):
    with zipfile.ZipFile(project.write("in/all.zip", b""), "w") as target:
        for _ in range(2):
            target.writestr("1.xml", invoice(1))
    load()
    assert numbers(project) == [1, 1]
    assert project.rows("SELECT document FROM bronze.nfe_invoices ORDER BY 1") == [("1.xml",), ("1.xml #2",)]


def test_a_disk_that_fails_does_not_pass_for_a_damaged_archive(project, load, monkeypatch):
    def failing(_):
        raise OSError(errno.EIO, "Input/output error")

    project.write("in/all.zip", archive([1]))
    with monkeypatch.context() as patch, pytest.raises(TransientError, match="Input/output error"):
        patch.setattr(zipfile, "_EndRecData", failing)
        load()
    assert accounts(load()) == (1, 1, 0, 0)


def test_one_key_with_two_contents_is_flagged_and_a_mere_copy_is_not(project, load):
    for name, items in {"a": None, "b": None, "c": [item(quantity=9)]}.items():
        project.write(f"in/{name}.xml", invoice(1, items))
    assert load(batch_size=2).counts["invoices flagged"] == 1
    assert project.rows("SELECT flags FROM bronze.nfe_invoices ORDER BY _source") == [(None,), (None,), ("key_reused",)]


def test_a_crash_between_two_tables_shows_neither_and_the_archive_is_resumed(project, load, monkeypatch):
    project.write("in/all.zip", archive({"1.xml": invoice(1), "more.zip": archive([2, 3, 4])}))
    commit = TableWriter._commit

    def failing(writer, table, base, *rest):
        if table == "bronze.nfe_invoices" and base:
            raise TransientError("The power went off.")
        return commit(writer, table, base, *rest)

    with monkeypatch.context() as patch, pytest.raises(TransientError):
        patch.setattr(TableWriter, "_commit", failing)
        load(batch_size=2)
    assert numbers(project) == [1, 2]
    assert accounts(load())[0] == 2
    assert numbers(project) == [1, 2, 3, 4]


def test_files_and_archives_on_s3(project, load, minio):
    project.settings(minio.new_lake())
    inbox = open_store(project.workspace, project.workspace.lake_url.replace("/lake", "/inbox"))
    for number in range(1, 31):
        inbox.put(f"{number}.xml", invoice(number).encode())
    inbox.put("more.zip", archive([31, 32]))
    assert accounts(load(path=inbox.url))[0] == 32
    assert accounts(load(path=inbox.url))[0] == 0
    assert numbers(project) == list(range(1, 33))


def test_the_progress_bar_rises_to_its_end(project, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_DOCUMENTS", 3)
    project.write("in/all.zip", archive(range(1, 5)))
    steps = []
    report = Report("nfe", on_progress=lambda done, total: steps.append(done / total))
    context = SourceContext(workspace=project.workspace, name="nfe", scratch=project.root, report=report)
    list(reader.read_documents(NfeSource(source="nfe", path="in"), context))
    assert steps == [0.75, 1]


def load_in_small_batches(root):
    reader.BATCH_DOCUMENTS = 5
    Project(root).run("p")


@pytest.mark.slow
def test_workers_keep_the_order_inside_a_daemonic_process_such_as_a_celery_task(project):
    project.write("in/all.zip", archive(range(1, 101)))
    project.pipeline("p", {"bronze": {"nfe": {"source": "nfe", "path": "in", "workers": 2}}})
    task = multiprocessing.get_context("spawn").Process(target=load_in_small_batches, args=(project.root,), daemon=True)
    task.start()
    task.join()
    assert project.rows("SELECT count(*) FROM bronze.nfe_invoices WHERE nnf = _row") == [(100,)]


def test_a_worker_that_dies_is_reported_and_the_others_are_ended(project, load, monkeypatch):
    started, give = [], workers._Worker.give

    def killing(worker, *arguments):
        started.append(worker._process.pid)
        if len(started) == 1:
            worker._process.kill()
        give(worker, *arguments)

    monkeypatch.setattr(workers._Worker, "give", killing)
    project.write("in/all.zip", archive(range(1, 5)))
    with pytest.raises(TransientError, match="ended with status -9"):
        load(batch_size=1, workers=2)
    assert not any(map(psutil.pid_exists, started))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"first_id": 5}, "`first_id` applies only to a database"),
        ({"connection": "db"}, "either `table` or `query`"),
        ({"encoding": "klingon"}, "no such encoding"),
        ({"columns": {"a": "det//prod"}}, "columns"),
    ],
)
def test_mistakes_are_named(load, keys, message):
    with pytest.raises(ConfigError, match=message):
        load(**keys)
