"""Modes, places and `pilake add`, through real tables."""

import gzip
import hashlib
import http.server
import os
import re
import threading
from datetime import date
from decimal import Decimal

import pytest
import yaml

from pilake.errors import ConfigError, DataError, TransientError
from pilake.lake.layout import UPLOADS
from pilake.lake.report import Report
from pilake.lake.store import open_store
from pilake.project.adding import add_pipeline
from pilake.sources.download import public_url
from pilake.sources.locate import Located, locate
from tests.files.reading import workbook, zipped
from tests.support.tools import ROOT


def source(project, path="data/*.csv", **keys):
    project.pipeline("p", {"bronze": {"t": {"source": "file", "path": path, **keys}}})


def load(project, **options):
    return project.run("p", **options)["bronze.t"]


def ids(project, table="bronze.t"):
    return [row[0] for row in project.rows(f"SELECT id FROM {table} ORDER BY id")]


@pytest.mark.parametrize("mode", ["overwrite", "incremental"])
def test_a_file_that_was_downloaded_twice_is_reported(project, mode):
    source(project, mode=mode)
    project.write("data/a.csv", "id\n1\n")
    project.write("data/a (1).csv", "id\n1\n")
    assert "has the same content" in load(project).warnings[0]


def test_overwrite_stores_nothing_until_a_file_or_a_setting_changes(project):
    source(project)
    project.write("data/a.csv", "id\n1\n")
    other = project.write("data/b.csv", "id\n2\n")
    load(project)
    project.write("data/a.csv", "id\n1\n")
    assert not load(project).changed
    other.unlink()
    load(project)
    assert (ids(project), ids(project, "bronze_all.t")) == ([1], [1, 1, 2])
    source(project, nulls=["1"])
    load(project)
    assert ids(project) == [None]


def test_an_empty_file_does_not_overwrite_a_table(project):
    source(project)
    project.write("data/a.csv", "id\n1\n")
    load(project)
    project.write("data/a.csv", "")
    with pytest.raises(DataError, match=r"a\.csv is empty"):
        load(project)
    assert ids(project) == [1]


def test_incremental_loads_each_version_of_a_file_once(project, monkeypatch):
    source(project, mode="incremental")
    assert "No file matches" in load(project).warnings[0]
    first = project.write("data/a.csv", "id,x\n1,a\n2,b,c\n")
    project.write("data/b.csv", "id,x\n3,a\n")
    load(project)
    os.utime(first, (10**9, 10**9))
    assert load(project).read == 0
    project.write("data/c.csv", "id,x\n4,a\n")
    with monkeypatch.context() as patch:
        patch.setattr(Located, "digest", lambda file: pytest.fail(f"{file.name} was read again"))
        assert load(project).read == 1
    first.write_text("id,x\n5,a\n6,b,c\n")
    os.utime(first, (10**9, 10**9))  # the same size and date, as `cp -p` can leave
    load(project)
    assert ids(project) == [3, 4, 5]
    assert project.rows("SELECT _source, _line, _raw FROM bronze.t_rejects") == [("data/a.csv", 3, b"6,b,c")]


def test_a_changed_archive_replaces_all_of_its_members(project):
    source(project, "data/all.zip", mode="incremental")
    project.write("data/all.zip", zipped({"a.csv": "id\n1\n", "b.csv": "id\n2\n"}))
    load(project)
    project.write("data/all.zip", zipped({"a.csv": "id\n3\n"}))
    load(project)
    assert ids(project) == [3]


def test_append_loads_again_except_when_the_run_is_repeated(project):
    source(project, mode="append")
    project.write("data/a.csv", "id\n1\n")
    load(project, id="monday")
    load(project, id="tuesday")
    project.write("data/b.csv", "id\n2\n")
    load(project, id="tuesday")
    assert ids(project) == [1, 1, 2]


def test_a_path_that_matches_nothing_is_an_error(project):
    source(project)
    with pytest.raises(ConfigError, match=r"No file matches data/\*\.csv"):
        load(project)


@pytest.mark.parametrize("mode", ["overwrite", "incremental"])
def test_a_file_that_changes_while_it_is_read_is_not_loaded(project, monkeypatch, mode):
    source(project, mode=mode)
    path = project.write("data/a.csv", "id\n1\n")
    load(project)
    path.write_text("id\n2\n")
    with monkeypatch.context() as patch, pytest.raises(TransientError, match="changed while"):
        patch.setattr(Report, "progress", lambda *_: path.write_text("id\n3\n4\n"))
        load(project)
    assert ids(project) == [1]
    load(project)
    assert ids(project) == [3, 4]


def test_the_first_load_looks_at_several_files_and_its_choices_hold(project):
    source(project, mode="incremental")
    project.write("data/1.csv", "id|peso|dia|obs\n1|2|01/02/2024|\n")
    project.write("data/2.csv", "id|peso|dia|obs\n2|1.234,5|28/02/2024|7\n")
    load(project)
    project.write("data/3.csv", "ID,Peso,Dia,Obs\n3,1.234,03/04/2024,none yet\n")
    assert load(project).rescued == 1
    assert project.rows("SELECT peso, dia, obs, _rescued FROM bronze.t ORDER BY id") == [
        (2, date(2024, 2, 1), None, None),
        (Decimal("1234.5"), date(2024, 2, 28), 7, None),
        (1234, date(2024, 4, 3), None, '{"Obs":"none yet"}'),
    ]


def test_json_dates_hold_between_loads(project):
    source(project, "data", mode="incremental")
    project.write("data/0.json", '[{"id":0,"dia":null}]')
    project.write("data/1.json", '[{"id":1,"dia":"28/02/2024"}]')
    load(project)
    project.write("data/2.json", '[{"id":2,"dia":"01/02/2024"}]')
    load(project)
    assert project.rows("SELECT dia FROM bronze.t ORDER BY id") == [(None,), (date(2024, 2, 28),), (date(2024, 2, 1),)]


def test_codes_decimal_commas_and_big_numbers_reach_gold_unchanged(project):
    project.write(
        "a.csv",
        "CPF;CNPJ;CEP;Preço;Grande;Longo\n01234567890;12ABC34501DE35;70040010;1.234,56;9007199254740993;"
        "1234567890,1234567891\n".encode("latin-1"),
    )
    layers = {
        "bronze": {"t": {"source": "file", "path": "a.csv"}},
        "silver": {"t": {"sql": "SELECT cpf, cnpj, cep, preco, grande, longo FROM bronze.t"}},
        "gold": {"t": {"sql": "SELECT * FROM silver.t"}},
    }
    project.pipeline("p", layers)
    project.run("p")
    assert project.rows("SELECT cpf, cnpj, cep, preco, grande, longo FROM gold.t") == [
        ("01234567890", "12ABC34501DE35", "70040010", Decimal("1234.56"), 2**53 + 1, Decimal("1234567890.1234567891"))
    ]


def test_raw_keeps_files_byte_for_byte(any_lake):
    project, contents = any_lake, {"scans/a.PDF": b"%PDF\0\xff", "scans/x/b.png": bytes(range(256)), "scans/c": b""}
    source(project, "scans", format="raw", mode="incremental")
    for path, content in contents.items():
        project.write(path, content)
    load(project)
    assert load(project).read == 0
    store = open_store(project.workspace)
    rows = project.rows("SELECT path, size, sha256, file FROM bronze.t")
    assert {path: (size, digest, store.get(f"01_bronze/t/{file}")) for path, size, digest, file in rows} == {
        path: (len(content), hashlib.sha256(content).hexdigest(), content) for path, content in contents.items()
    }


def test_globs_and_folders(project, tmp_path):
    for name in ("a.csv", "B.CSV", "x/c.csv", "x/y/d.json", "~$a.csv", ".e.csv", "f.csv.part", "g [1].csv"):
        project.write(f"data/{name}", "id\n")
    (project.root / "data/x/loop").symlink_to(project.root / "data")

    def names(path, **options):
        return [file.name.removeprefix("data/") for file in locate(path, project.workspace, tmp_path, **options)]

    assert names("data/*.csv") == names(str(project.root / "data/*.csv")) == ["B.CSV", "a.csv", "g [1].csv"]
    assert names("./data/**/c.csv") == names("data\\x\\c.csv") == ["x/c.csv"]
    assert names("data/", suffixes=[".json"]) == ["x/y/d.json"]
    assert names("data/g [1].csv") == ["g [1].csv"]


def test_an_uploaded_copy_stands_for_a_missing_file_and_is_not_loaded_twice(any_lake):
    project = any_lake
    source(project, mode="incremental")
    local = project.write("data/março 1.csv", "id\n1\n")
    load(project)
    local.unlink()
    store = open_store(project.workspace)
    store.put(f"{UPLOADS}/data/março 1.csv", b"id\n1\n")
    store.put(f"{UPLOADS}/data/b.csv", b"id\n2\n")
    assert (load(project).read, ids(project)) == (1, [1, 2])


def test_files_on_s3(project, minio):
    settings = minio.new_lake()
    url = settings.pop("PILAKE_LAKE")
    project.settings(settings)
    store = open_store(project.workspace, url)
    store.put("in/a.csv.gz", gzip.compress(b"id\n1\n"))
    store.put("in/2024/b.xlsx", workbook({"s": [["id"], [2]]}))
    store.put("input.csv", b"id\n9\n")
    source(project, f"{url}/in", mode="incremental")
    load(project)
    store.put("in/a.csv.gz", gzip.compress(b"id\n3\n"))
    assert (load(project).read, ids(project)) == (1, [2, 3])
    (file,) = locate(f"{url}/input.csv", project.workspace, project.root)
    store.put("input.csv", b"id\n8\n")
    assert file.changed()
    with pytest.raises(ConfigError, match=r"no bucket 'absent'.*correct `path`"):
        locate("s3://absent/in.csv", project.workspace, project.root)


@pytest.fixture
def site():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(server.status)
            for name, value in {"Content-Length": len(server.body), **server.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(server.body)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.body, server.headers = 200, b"id\n1\n", {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_file_on_the_web(project, site):
    source(project, f"{site.url}/get?year=2024&token=hunter2")
    load(project)
    assert not load(project).changed
    assert project.rows("SELECT id, _source FROM bronze.t") == [(1, f"{site.url}/get?year=2024")]
    site.body, site.headers = b"id\n2\n", {"Content-Length": 500}
    with pytest.raises(TransientError, match="whole") as cut:
        load(project)
    assert "hunter2" not in str(cut.value)
    for site.status, error in ((503, TransientError), (404, ConfigError)):
        with pytest.raises(error, match=str(site.status)):
            load(project)
    assert ids(project) == [1]


def test_an_address_loses_its_secrets_and_keeps_what_tells_it_from_another():
    kept = "https://example.org/a.csv?siglaUf=SP&author=7&keyword=x&passageiros=2"
    assert public_url(kept.replace("//", "//me:pw@") + "&api_key=1&sig=2&pwd=3&chave-api=4&Authorization=5") == kept


def test_add_names_nothing_after_a_login_and_takes_no_folder_for_an_address(project, site, monkeypatch):
    project.write("http_logs/a.csv", "id\n1\n")
    monkeypatch.chdir(project.root)
    add_pipeline(project.workspace, site.url.replace("//", "//me:hunter2@"), None, {}, force=False)
    add_pipeline(project.workspace, "http_logs", None, {}, force=False)
    assert not list(project.root.glob("dags/pipelines/*hunter2*"))
    assert "mode: incremental" in (project.root / "dags/pipelines/http_logs.yml").read_text()


def test_add_shows_what_it_detected_and_writes_a_pipeline_that_runs(project):
    project.write("data/2024 Preços: março.csv", "Título\nProduto;Preço\nCafé;1.234,56\nChá;2,5\n".encode("latin-1"))
    shown = project.cli("add", "data/2024 Preços: março.csv", check=True).stdout
    for fact in (r"encoding +cp1252", r"delimiter +;", r"header +2", r"preco +Preço +decimal\(38,4\) +1234\.56"):
        assert re.search(fact, shown), shown
    project.run("data_2024_precos_marco")
    assert project.rows("SELECT sum(preco) FROM bronze.data_2024_precos_marco") == [(Decimal("1237.06"),)]
    with pytest.raises(ConfigError, match="--force"):
        add_pipeline(project.workspace, str(project.root / "data/2024 Preços: março.csv"), None, {}, force=False)


def test_add_takes_an_address_a_folder_and_settings(project, site, monkeypatch):
    def added(name):
        return yaml.safe_load((project.root / f"dags/pipelines/{name}.yml").read_text())["bronze"][name]

    site.headers = {"Content-Disposition": 'attachment; filename="Vendas.csv"'}
    project.write("data/in/a.xlsx", workbook({"one": [["id"], [1]], "two": [["id"], [2]]}))
    monkeypatch.chdir(project.root / "data")
    add_pipeline(project.workspace, f"{site.url}/download", None, {}, force=False)
    add_pipeline(project.workspace, "in", None, {"sheet": "two"}, force=False)
    assert added("vendas") == {"source": "file", "path": f"{site.url}/download", "mode": "overwrite"}
    assert added("in") == {"source": "file", "path": "data/in", "sheet": "two", "mode": "incremental"}
    project.write("data/scan.pdf", b"%PDF-1.7")
    add_pipeline(project.workspace, "scan.pdf", None, {}, force=False)
    assert added("scan")["format"] == "raw"
    with pytest.raises(ConfigError, match="--decimal"):
        add_pipeline(project.workspace, "in", "other", {"decimal": ";"}, force=False)


def test_the_manual_s_examples_run(project):
    manual = (ROOT / "docs/files.md").read_text(encoding="utf-8")
    project.write("data/sales/jan.csv", "id;valor\n1;1,5\n")
    project.write("data/territory.tsv", "1\tNorthwest\t7887186.7882\n")
    project.write("data/budget.xlsx", workbook({"2024": [["Orçamento"], [], ["id", "valor"], [1, 2.5]]}))
    project.write("scans/a.pdf", b"%PDF")
    examples = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    assert examples
    for number, example in enumerate(examples):
        project.pipeline(f"p{number}", example)
        assert {report.written for report in project.run(f"p{number}").values()} == {1}
