"""Small files that are read together must give what each gives by itself."""

import pyarrow as pa
import pytest

from pilake.lake.report import Report
from pilake.pipeline.sources.file import FileSource
from pilake.sources.base import Checkpoint, Reject, Rows, SourceContext
from pilake.sources.file import loading
from tests.files.test_loading import load, source

HEADER = "nome;valor;dia\n"
ODD = {
    "none": HEADER + "Ana;1.234;01/02/2024\n",
    "quotes": "\ufeff" + HEADER + '"Lima;\nJosé" ; 2,5 ;\r\n\r\n',
    "sign": HEADER + "Ana;-;01/02/2024\n",
    "note": HEADER + "Ana;1;\nFonte: IBGE;;\n",
    "sentence": HEADER + "Ana;1;\n\nValores em reais de 2024;;\n",
    "total": HEADER + "Ana;1;\nTotal;1;\n",
    "bare total": HEADER + "Ana;1;\nBia;1;\n;2;\n",
    "units": HEADER + "-;R$;-\nAna;1;\nBia;2;\n",
    "reject": HEADER + "Ana;1;;x\nBia;2;\n",
    "open quote": HEADER + 'Bia;2;\n"Ana;1;\n',
    "other mark": HEADER + "Ana;1.5;\nBia;1.234;\n",
    "other order": HEADER + "Ana;1;02/28/2024\nBia;1;01/02/2024\n",
    "wider": HEADER + "Ana;1,123456789;\n",
    "header twice": HEADER + "Ana;1;\n" + HEADER + "Bia;2;\n",
    "header only": HEADER,
    "other header": "valor;nome;dia\n1;Ana;\n",
    "latin-1": (HEADER + "João;1;\n").encode("latin-1"),
}


def write_files(project, count):
    for n in range(count):
        project.write(f"data/{n:02}.csv", HEADER + f"Zé {n};{n},5;28/02/2024\n" * (1 + n % 2))


@pytest.mark.parametrize("odd", ODD)
def test_together_or_one_by_one_is_the_same(project, tmp_path, monkeypatch, odd):
    def read(fewest):
        monkeypatch.setattr(loading, "FEWEST", fewest)
        context = SourceContext(workspace=project.workspace, name="t", scratch=tmp_path, report=Report("t"))
        events = list(loading.read(FileSource(source="file", path="data"), context))
        batches, rows = [event for event in events if isinstance(event, Rows)], []
        for batch in batches:
            count = batch.data.num_rows
            origins = batch.origin.to_pylist() if isinstance(batch.origin, pa.Array) else [batch.origin] * count
            rescued = batch.rescued.to_pylist() if batch.rescued else [None] * count
            rows += zip(batch.data.to_pylist(), origins, rescued, strict=True)
        assert isinstance(events[-1], Checkpoint)
        rejects = [event for event in events if isinstance(event, Reject)]
        return len(batches), (rows, rejects, context.report, events[-1].state())

    monkeypatch.setattr(loading, "SURVEYED_FILES", 1)
    write_files(project, 9)
    project.write("data/03.csv", ODD[odd])
    (few, together), (many, one_by_one) = read(2), read(99)
    assert together == one_by_one
    assert few == 2 if odd in ("none", "quotes", "sign") else few < many


def test_corrected_small_files_replace_their_own_rows(project):
    source(project, mode="incremental")
    write_files(project, 40)
    assert (load(project).written, load(project).read) == (60, 0)
    for n in range(20):
        project.write(f"data/{n:02}.csv", HEADER + f"Zé {n};0;\n")
    load(project)
    assert project.rows("SELECT count(*), count(*) FILTER (valor = 0) FROM bronze.t") == [(50, 20)]
    assert project.rows("FROM bronze.t WHERE nome <> 'Zé ' || _source[6:7]::int") == []
