"""Erasure and export. A trace is looked for in every object of the lake, opened as what it is."""

import bz2
import gzip
import hashlib
import io
import json
import lzma
import re
import shutil
import zipfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pilake.errors import PilakeError
from pilake.privacy import erasure
from pilake.privacy.export import export
from pilake.privacy.files import Cleaner
from pilake.privacy.registry import settled_key
from pilake.privacy.search import Finder
from tests.files.test_cases import CASES
from tests.files.workbooks import ods, xlsb
from tests.privacy.people import ANA, BIA, CAIO, PERSONAL, as_csv, consent, cpf_of, dotted, erase, person, register
from tests.support.engines import parquet

HEADER = "id,cpf,nome,city,note"
FIRST = [(1, dotted(BIA), "Beatriz", "Recife", ""), (2, ANA, "Ana", "Recife", ""), (3, CAIO, "Caio", "Natal", "")]
SECOND = [
    (1, BIA.lstrip("0"), "Beatriz", "Olinda", ""),
    (2, ANA, "Ana", "Olinda", f"daughter of {dotted(BIA)}"),
    (4, dotted(BIA), "Beatriz", "Olinda", "a", "cell", "too many"),
    (5, CAIO, "Caio", "Natal", "a", "cell", "too many"),
]


def opened(data):
    """All the text in an object."""
    if data.startswith(b"PAR1"):
        file = pq.ParquetFile(io.BytesIO(data))
        return repr((file.read().to_pylist(), file.metadata.to_dict())) + data.decode("latin-1")
    for magic, module in ((b"\x1f\x8b", gzip), (b"BZh", bz2), (b"\xfd7zXZ", lzma)):
        if data.startswith(magic):
            return opened(module.decompress(data))
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return "".join(name + opened(archive.read(name)) for name in archive.namelist())
    return data.replace(b"\0", b"").decode("latin-1")


def traces(project, needles):
    store = project.lake.store
    texts = {entry.key: entry.key + opened(store.get(entry.key)) for entry in store.entries()}
    return {key for key, text in texts.items() if any(needle in text for needle in needles)}


def fill(project):
    """A lake in which Beatriz is everywhere. Gives her traces."""
    source = {"source": "file", "path": "in/*.csv", "mode": "incremental", "key": "id", "personal": PERSONAL}
    tables = {
        "numbers": ("id, CAST(normalize_cpf(cpf) AS BIGINT) AS cpf, nome", {}),
        "hashed": ("md5(normalize_cpf(cpf)) AS who, city", {}),
        "visits": ("id, cpf, nome", {"incremental": True, "write": "append"}),
        "homes": ("id, pseudonym(cpf) AS who, nome, city", {"write": "history", "key": "id"}),
        "dated": (
            "id, cpf, nome, city, _loaded_at::TIMESTAMPTZ AS seen",
            {"write": "history", "key": "id", "as_of": "seen"},
        ),
        "checked": ("id, cpf, nome", {"checks": [{"condition": "id > 1", "on_fail": "reject"}]}),
    }
    silver = {n: {"sql": f"SELECT {c} FROM bronze.people", "purpose": "study", **k} for n, (c, k) in tables.items()}
    bronze = {"people": source, "stores": {"source": "file", "path": "stores.csv"}}
    gold = {"names": {"sql": "SELECT string_agg(nome, ' ' ORDER BY nome) AS names FROM silver.numbers"}}
    project.pipeline("p", {"bronze": bronze, "silver": silver, "gold": gold})
    register(project, "purposes", ("people", "study", "consent"))
    consent(project, ANA, BIA, CAIO)
    store = project.lake.store
    for number, rows in enumerate((FIRST, SECOND)):
        store.put(f"_uploads/in/{number}.csv", as_csv(HEADER, rows).encode())
        project.write("stores.csv", f"id\n{number}\n")
        project.run("p")
    landed = [{"_airbyte_data": {"cpf": cpf, "nome": name}} for _, cpf, name, *_ in FIRST]
    store.put("_airbyte/people/0.jsonl.gz", gzip.compress("\n".join(map(json.dumps, landed)).encode()))
    store.put("_work/silver.visits/killed/part.parquet", parquet([{"nome": "Beatriz"}]))
    ((pseudonym,),) = project.rows("SELECT DISTINCT who FROM silver.homes WHERE id = 1")
    return [BIA.lstrip("0"), dotted(BIA), "Beatriz", pseudonym, hashlib.md5(BIA.encode()).hexdigest()]


def others(project):
    tables = ("bronze_all.people", "silver.homes", "silver.dated", "silver.visits", "silver.numbers", "silver.checked")
    columns = "COLUMNS(lambda name: name <> 'note')"
    return [project.rows(f"SELECT {columns} FROM {table} WHERE id <> 1 ORDER BY ALL") for table in tables]


def test_after_erasure_no_stored_file_holds_the_person_and_others_history_is_intact(any_lake, monkeypatch):
    project = any_lake
    with monkeypatch.context() as patch:  # A log from before a table was declared personal has its values as bounds.
        patch.setattr("pilake.lake.writing.without_values", lambda file: file)
        needles = fill(project)
    before, found = others(project), traces(project, needles)
    for place in ("people_rejects/part", "_uploads", "_airbyte", "__observations", "numbers/_delta_log", "03_gold"):
        assert any(place in key for key in found), place

    findings = erase(project, dotted(BIA))
    assert traces(project, needles) == set()
    assert others(project) == before and len(before[1]) == 3
    assert (findings.erased["bronze.people_rejects"], findings.unreached) == (1, [])
    assert project.rows("FROM gold.names") == [("Ana Caio",)]
    assert project.rows("SELECT city FROM silver.hashed ORDER BY ALL") == [("Natal",), ("Olinda",)]
    assert len(project.rows("FROM bronze.people_rejects")) == 1
    assert project.lake.stored("bronze.stores", 0).rows == 1  # a table without her keeps its past

    project.run("p")
    assert others(project) == before  # the cleaned uploads are not loaded as new
    project.write("in/2.csv", as_csv(HEADER, [*FIRST, *SECOND[2:]]))
    assert project.run("p")["bronze.people"].counts["rows of erased people"] == 2
    consent(project, BIA)  # the old file, imported again
    assert traces(project, needles) == set()


def test_an_interrupted_erasure_resumes_and_a_recovered_lake_is_erased_again(project, monkeypatch, tmp_path):
    needles = fill(project)
    before = others(project)
    shutil.copytree(project.root / "lake", tmp_path / "backup")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(erasure, "prune", lambda *_, **__: (_ for _ in ()).throw(KeyboardInterrupt))
        erase(project, BIA)
    assert traces(project, needles)
    erase(project, BIA)
    assert (traces(project, needles), others(project)) == (set(), before)

    shutil.rmtree(project.root / "lake")
    known = erasure.known_erasures(project.workspace)
    shutil.copytree(tmp_path / "backup", project.root / "lake")
    assert [erasure.reapply_erasures(project.workspace, known) for _ in range(2)] == [1, 0]
    assert (traces(project, needles), others(project)) == (set(), before)


def test_the_commands_export_dry_run_and_keep_what_the_law_requires(clinic):
    project = clinic.project
    register(project, "purposes", ("people", "tax", "legal_obligation"))
    clinic.declare({"t": clinic.table(), "tax": {**clinic.table(), "purpose": "tax"}})
    consent(project, ANA, BIA)
    clinic.load((1, ANA, "Ana", "Recife"), (2, BIA, "Bia", f"at {ANA}"), (3, None, "Nobody", ""))
    held = json.loads(project.cli("privacy", "export", dotted(ANA), check=True).stdout)
    found = sorted((name, row["nome"]) for name, rows in held["tables"].items() for row in rows)
    assert found == [("bronze.people", "Ana"), ("silver.t", "Ana"), ("silver.tax", "Ana")]
    assert held["consents"][0]["purpose"] == "study" and "Bia" not in json.dumps(held)

    dry = project.cli("privacy", "erase", ANA)
    assert (dry.returncode, "to erase" in dry.stdout, clinic.rows()) == (2, True, [(1, "Ana"), (2, "Bia")])
    done = project.cli("privacy", "erase", ANA, "--yes", check=True).stdout
    assert "kept under a legal obligation (tax)" in done and "backups" in done and ANA not in done
    clinic.run()
    assert (clinic.rows(), len(clinic.rows(table="silver.tax"))) == ([(2, "Bia")], 3)

    register(project, "consents", (ANA, "study", "*", pd.Timestamp.now("UTC").isoformat(), ""))
    clinic.run()
    assert clinic.rows() == [(1, "Ana"), (2, "Bia")]


def test_a_table_that_cannot_be_rebuilt_leaves_the_erasure_unfinished(clinic):
    clinic.declare({"t": clinic.table("SELECT max(nome) AS nome FROM bronze.people")})
    consent(clinic.project, ANA, BIA)
    clinic.load((1, ANA, "Ana", ""), (2, BIA, "Beatriz", ""))
    register(clinic.project, "purposes", ("people", "study", "contract"))
    with pytest.raises(PilakeError, match=r"not finished.*\nsilver.t: No contract"):
        erase(clinic.project, BIA)
    register(clinic.project, "purposes", ("people", "study", "consent"))
    erase(clinic.project, BIA)
    assert (traces(clinic.project, ["Beatriz"]), clinic.rows("nome")) == (set(), [("Ana",)])


def test_an_invoices_items_follow_its_buyer(project, pytestconfig):
    buyers = {"1-sale.xml": ANA, "5-wholesale.xml": BIA}
    for name, cpf in buyers.items():
        text = (pytestconfig.rootpath / "examples/invoices/xml" / name).read_text()
        text = re.sub("<dest>.*</dest>", "", text, flags=re.DOTALL)
        project.write(f"xml/{name}", text.replace("</emit>", f"</emit><dest><CPF>{cpf}</CPF><xNome>B</xNome></dest>"))
    source = {
        "source": "nfe",
        "path": "xml",
        "workers": 1,
        "personal": {"subject": "dest_cpf", "columns": ["dest_xnome"]},
    }
    items = {"sql": "SELECT DISTINCT chnfe FROM bronze.n_items", "purpose": "study"}
    project.pipeline("p", {"bronze": {"n": source}, "silver": {"items": items}})
    register(project, "purposes", ("n", "study", "consent"))
    consent(project, ANA)
    project.run("p")
    keys = dict(project.rows("SELECT dest_cpf, chnfe FROM bronze.n_invoices"))
    assert project.rows("FROM silver.items") == [(keys[ANA],)]
    erase(project, ANA)
    assert traces(project, [ANA, keys[ANA]]) == set()
    project.run("p", rebuild=True)
    assert project.rows("SELECT DISTINCT chnfe FROM bronze.n_items") == [(keys[BIA],)]


def zipped(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", content)
    return buffer.getvalue()


def workbook(frame):
    frame.to_excel(buffer := io.BytesIO(), index=False)
    return buffer.getvalue()


FORMATS = {
    "csv": lambda frame: frame.to_csv(sep=";").encode("cp1252"),
    "utf-16": lambda frame: frame.to_csv(sep="\t").encode("utf-16"),
    "json": lambda frame: b'{"data": %s}' % frame.to_json(orient="records", indent=1).encode(),
    "jsonl": lambda frame: frame.to_json(orient="records", lines=True).encode(),
    "parquet": lambda frame: frame.to_parquet(),
    "xlsx": workbook,
    "zip": lambda frame: zipped(frame.to_csv()),
    "bz2": lambda frame: bz2.compress(frame.to_csv().encode()),
    "xz": lambda frame: lzma.compress(frame.to_csv().encode()),
}


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("subject", [BIA, cpf_of(1234), "bia@x.br", "42", "MG 12/345 é"])
def test_a_person_is_taken_out_of_an_uploaded_file(project, tmp_path, form, subject):
    mention = "" if subject in ("42", "MG 12/345 é") else f"ask {subject}."
    rows = [(subject.lstrip("0"), "Beatriz\nda Conceição", "hers"), (ANA, "Anabela", mention), (CAIO, 'Caio "C', "42")]
    cleaner = Cleaner(Finder(settled_key(project.lake), [person(project, subject)]), ["cpf"], tmp_path)
    source = io.BytesIO(FORMATS[form](pd.DataFrame(rows, columns=["CPF", "Nome", "Note"])))
    cleaned = io.BytesIO()
    assert cleaner.clean(source, cleaned) and not cleaner.stuck
    text = opened(cleaned.getvalue())
    assert not any(word in text for word in ("Beatriz", "Concei", "hers", mention or "Beatriz"))
    assert all(word in text for word in (ANA, "Anabela", CAIO, "42"))


@pytest.mark.parametrize(
    "spelt", ["123456789-09", "123.456.789 - 09", "12.345.678.909", "12,345,678,909", "1.2345678909E+10", f"{ANA} 12"]
)
def test_a_cpf_is_found_in_free_text_in_any_spelling(project, spelt):
    finder = Finder(settled_key(project.lake), [person(project, ANA)])
    text = f"7 {spelt};{CAIO}"
    assert finder.is_in(text) and finder.blanked(text).replace(" 12", "") == f"7 [erased];{CAIO}"


def test_a_file_that_cannot_be_searched_is_reported(project):
    project.lake.store.put("_uploads/people.zst", pa.compress(f"cpf\n{ANA}\n".encode(), "zstd", asbytes=True))
    assert "people.zst" in erase(project, ANA).unreached[0]


@pytest.mark.parametrize("columns", ["cpf, pseudonym(city) AS referrer", "pseudonym(cpf) AS who, city"])
def test_a_row_is_not_lost_with_somebody_whom_it_mentions(clinic, columns):
    clinic.declare({"t": clinic.table(f"SELECT id, nome, {columns} FROM bronze.people", write="history", key="id")})
    consent(clinic.project, ANA, BIA)
    clinic.load((1, ANA, "Ana", None), (2, BIA, "Bia", ANA))
    erase(clinic.project, ANA)
    assert (clinic.rows(), traces(clinic.project, [ANA])) == ([(2, "Bia")], set())


def test_an_export_holds_nobody_elses_data(clinic):
    clinic.declare({"t": clinic.table("SELECT city, string_agg(cpf, ' ') AS cpfs FROM bronze.people GROUP BY ALL")})
    consent(clinic.project, ANA, BIA)
    clinic.load((1, ANA, "Ana", "Recife"), (2, BIA, "Bia", "Recife"))
    held = export(erasure.request_run(clinic.project.workspace), person(clinic.project, ANA))
    assert (BIA in str(held), held["mentions_in_rows_of_others"]) == (False, {"silver.t": {"cpfs": 1}})


def test_workbooks_that_cannot_be_cleaned_are_not_passed_as_clean(clinic, tmp_path):
    finder = Finder(settled_key(clinic.project.lake), [person(clinic.project, ANA)])
    sheets = {"s": [["cpf", "nome"], [ANA, "Ana"]]}
    for content in (xlsb(sheets), ods(sheets), (CASES / "strict.xlsx").read_bytes()):
        cleaner, copy = Cleaner(finder, ["cpf"], tmp_path), io.BytesIO()
        cleaner.clean(io.BytesIO(content), copy)
        assert cleaner.stuck
