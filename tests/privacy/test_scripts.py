"""`pilake privacy run` on generated vaccination data. Each row's batch number and name are its own."""

import re
import shutil
import sqlite3
import subprocess
import sys

import pandas as pd
import pytest

from pilake.errors import ConfigError
from pilake.privacy.records import read_records
from pilake.privacy.script.running import prepare
from tests.privacy.people import PERSONAL, consent, cpf_of, dotted, masked, register
from tests.privacy.scripts import HEAD, HELPER, READ, STOPPED, UNGUARDABLE, VARIANTS
from tests.support.project import Project

PEOPLE = range(300)
# Neighbours differ only in the digits that a mask hides, which is how matching on masks leaks.
CPFS = [cpf_of((number % 6 * 137 + 5) * 10**6 + 100_000 + number // 6) for number in PEOPLE]
FULL, NO_NAME, REVOKED, OTHER_PURPOSE, NONE, MASKED = (set(PEOPLE[start::6]) for start in range(6))
OPTIONS = ["--frame", "df", "--dataset", "vacinados", "--purpose", "study", "--subject", "cpf"]

# The real command, in a fork for each script: starting Python and pandas thirty times would take a minute.
_SERVER = """
import os, sys, traceback
import openpyxl, pandas, pilake.privacy.script.guard, pilake.privacy.script.running
from pilake.cli import build_app, main
build_app()
for line in sys.stdin:
    if not os.fork():
        for number, name in ((1, "out/stdout.txt"), (2, "out/stderr.txt")):
            os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT), number)
        sys.argv = ["pilake", *line.split()]
        main()
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("vaccination"))
    spelt = [
        masked(cpf) if n in MASKED else (dotted(cpf), cpf, cpf.lstrip("0"))[n // 6 % 3] for n, cpf in enumerate(CPFS)
    ]
    data = pd.DataFrame({"cpf": spelt, "nome": [f"Pessoa{n:04}" for n in PEOPLE], "lote": [f"L{n:04}" for n in PEOPLE]})
    data = data.assign(dose=1, municipio="Recife")
    root = project.root
    data.to_csv(root / "vacinados.csv", sep=";", index=False)
    data.to_parquet(root / "vacinados.parquet")
    data.to_json(root / "vacinados.json", orient="records")
    data.to_json(root / "vacinados.jsonl", orient="records", lines=True)
    data.to_excel(root / "vacinados.xlsx", index=False)
    data.to_sql("vacinados", sqlite3.connect(root / "vacinados.db"), index=False)
    for number, part in enumerate((data[:100], data[100:])):
        project.write(f"parts/{number}.csv", part.to_csv(sep=";", index=False))
    project.write("cities.csv", "municipio,uf\nRecife,PE\nNatal,RN\n")
    project.write("towns.csv", "nome,uf\nRecife,PE\n")
    project.write("settings.json", '{"input": "vacinados.csv", "cpf": "masked"}')
    project.write("helper.py", HELPER)
    project.pipeline("v", {"bronze": {"vacinados": {"source": "file", "path": "vacinados.csv", "personal": PERSONAL}}})
    register(project, "purposes", ("vacinados", "study", "consent"), ("undeclared", "study", "consent"))
    consent(project, *(CPFS[n] for n in FULL | MASKED))
    consent(project, *(CPFS[n] for n in NO_NAME), attributes="cpf|lote")
    consent(project, *(CPFS[n] for n in OTHER_PURPOSE), purpose="sales")
    register(project, "consents", *((CPFS[n], "study", "*", "2024-01-01", "2024-06-01") for n in REVOKED))
    return project


@pytest.fixture(scope="module")
def guarded(site):
    """Runs a script. Gives the exit status, and every output as text."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-W", "ignore", "-c", _SERVER], cwd=site.root, **pipes) as server:

        def run(code, *options):
            shutil.rmtree(site.root / "out", ignore_errors=True)
            (site.root / "out").mkdir()
            script = site.write("etl.py", code)
            print("privacy run etl.py", *OPTIONS, *options, file=server.stdin, flush=True)
            status = int(server.stdout.readline())
            assert script.read_text() == code
            return status, outputs(site)

        yield run


def outputs(site):
    readers = {".parquet": pd.read_parquet, ".xlsx": pd.read_excel}
    paths = (site.root / "out").iterdir()
    return {p.name: readers[p.suffix](p).to_csv() if p.suffix in readers else p.read_text() for p in paths}


def numbers(prefix, text):
    return {int(number) for number in re.findall(rf"\b{prefix}(\d{{4}})\b", text)}


def assert_exactly_the_consenting(written):
    for name, text in written.items():
        assert numbers("L", text) <= FULL | NO_NAME and numbers("Pessoa", text) <= FULL, name
    results = [text for name, text in written.items() if name.startswith("a.")]
    assert results
    for text in results:
        assert (numbers("L", text), numbers("Pessoa", text)) == (FULL | NO_NAME, FULL)


@pytest.mark.parametrize("variant", VARIANTS)
def test_nothing_without_consent_is_written_and_nobody_who_consents_is_lost(guarded, variant):
    status, written = guarded(VARIANTS[variant])
    assert status == 0, written["stderr.txt"]
    assert_exactly_the_consenting(written)
    assert "300 row(s) read, 200 withheld (50 for a masked" in written["stderr.txt"]


def test_with_no_declaration_every_column_is_personal(site, guarded):
    assert guarded(VARIANTS["parquet"], "--dataset", "undeclared")[0] == 0
    result = pd.read_parquet(site.root / "out/a.parquet")
    assert result.count().to_dict() == {"cpf": 100, "lote": 100, "nome": 50, "dose": 50, "municipio": 50}
    record = list(read_records(site.lake.store))[-1]
    assert (record["activity"], record["rows_withheld"], record["values_withheld"]) == ("script etl.py", 200, 150)


def test_without_an_authorised_purpose_the_script_does_not_start(guarded):
    status, written = guarded("open('out/started', 'w')\n" + VARIANTS["parquet"], "--purpose", "sales")
    assert (status, sorted(written)) == (1, ["stderr.txt", "stdout.txt"])
    assert "not authorised" in written["stderr.txt"]


def test_the_shown_script_is_guarded_when_run_by_itself(site, guarded):
    status, written = guarded(VARIANTS["json records"], "--show")
    assert (status, sorted(written)) == (0, ["stderr.txt", "stdout.txt"])
    subprocess.run([sys.executable, site.write("shown.py", written["stdout.txt"])], cwd=site.root, check=True)
    assert_exactly_the_consenting(outputs(site))


def test_a_script_gets_its_arguments_and_its_failure_is_the_commands(guarded):
    status, written = guarded(HEAD + READ + "import sys\nprint(sys.argv[1:])\nsys.exit(3)", "--", "--year", "2024")
    assert (status, written["stdout.txt"]) == (1, "['--year', '2024']\n")


def test_a_file_that_the_script_never_closes_is_written_as_python_would(guarded):
    status, written = guarded(HEAD + READ + "log = open('out/log.txt', 'w')\nlog.write('done')")
    assert (status, written["log.txt"]) == (0, "done")


@pytest.mark.parametrize("code", UNGUARDABLE)
def test_a_script_that_cannot_be_guarded_is_refused_with_the_reason(site, monkeypatch, code):
    monkeypatch.chdir(site.root)
    with pytest.raises(ConfigError, match=re.escape(UNGUARDABLE[code]) + ".*not run"):
        prepare(site.workspace, site.write("bad.py", HEAD + code), "df", "vacinados", "study", [])


@pytest.mark.parametrize("code", STOPPED)
def test_a_script_that_goes_round_the_gate_is_stopped_before_it_has_the_data(guarded, code):
    status, written = guarded(HEAD + code)
    assert (status, written["stdout.txt"]) == (2, "")
    assert "cannot be guarded" in written["stderr.txt"]
