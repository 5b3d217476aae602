"""More loose files than are kept by name, or held in memory."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilake.sources import locate
from pilake.sources.nfe import file_log, files
from pilake.sources.nfe.file_log import FileLog
from tests.files.reading import zipped
from tests.nfe.conftest import accounts, numbers
from tests.nfe.documents import invoice


@pytest.fixture(autouse=True)
def few(monkeypatch):
    monkeypatch.setattr(file_log, "MOST_NAMED", 2)
    monkeypatch.setattr(file_log, "_MOST_UNSORTED", 3)
    monkeypatch.setattr(files, "MOST_HELD", 3)
    monkeypatch.setattr(locate, "MOST_NAMES_HELD", 3)


def test_a_folder_that_is_sorted_on_disk_gives_the_same_files(project, monkeypatch, tmp_path):
    for name in ["b.xml", "a/z.xml", "a.xml", "a-.xml", "é.xml", "\udce7.xml", "Z\n.xml", "10.xml", "9.xml", "😀.xml"]:
        project.write(f"in/{name}", name.encode(errors="surrogateescape"))

    def listed():
        return [(file.name, file.digest()) for file in locate.each_file("in", project.workspace, tmp_path)]

    on_disk = listed()
    monkeypatch.setattr(locate, "MOST_NAMES_HELD", 100)
    assert on_disk == listed() == sorted(on_disk)
    assert len(on_disk) == 10


@pytest.mark.parametrize("mode", ["incremental", "overwrite"])
def test_new_touched_and_changed_files_are_told_apart(project, load, mode):
    for number in range(1, 8):
        project.write(f"in/{number % 2}/{number}.xml", invoice(number))
    project.write("in/z.zip", zipped({"a.xml": invoice(8)}))
    load(mode=mode)
    assert not load(mode=mode).changed
    project.write("in/1/5.xml", invoice(5))
    project.write("in/1/7.xml", invoice(17))
    project.write("in/1/9.xml", invoice(9))
    project.write("in/z.zip", zipped({"a.xml": invoice(18)}))
    assert accounts(load(mode=mode))[0] == (3 if mode == "incremental" else 9)
    assert numbers(project) == [1, 2, 3, 4, 5, 6, 9, 17, 18]
    assert not load(mode=mode).changed


NAMES, STAMPS, DIGESTS = "abcdefgh", ["", "1", "2"], ["0" * 20, "f" * 20]


@given(st.lists(st.tuples(*map(st.sampled_from, (NAMES, STAMPS, DIGESTS, [[], [], [0], [5]])), st.booleans())))
def test_the_log_answers_as_a_dictionary_would(steps):
    log, model = FileLog({}), {}
    for name, stamp, digest, midway, saved in steps:
        model[name] = [stamp, digest, *midway]
        log.add(name, model[name])
        log = FileLog(json.loads(json.dumps(log.state()))) if saved else log
    for name in NAMES:
        entry = model.get(name, [None, None])
        assert (name in log, log.members_done(name)) == (name in model, [*entry, None][2])
        assert [log.has_content(name, digest) for digest in DIGESTS] == [entry[1] == digest for digest in DIGESTS]
        for stamp in STAMPS:
            done = bool(stamp) and entry[0] == stamp and len(entry) == 2
            assert log.is_done(SimpleNamespace(name=name, stamp=stamp)) == done
    assert len(log) == len(model)
