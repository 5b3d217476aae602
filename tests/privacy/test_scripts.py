"""`pilake privacy run` on generated vaccination data. Each row's batch number and name are its own."""

import re
import shlex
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
from tests.privacy.script_runner import outputs, script_runner
from tests.privacy.scripts import HEAD, HELPER, READ, STOPPED, UNGUARDABLE, UNPROVEN, VARIANTS
from tests.support.project import Project

pytestmark = pytest.mark.slow

PEOPLE = range(300)
# Neighbours differ only in the digits that a mask hides, which is how matching on masks leaks.
CPFS = [cpf_of((number % 6 * 137 + 5) * 10**6 + 100_000 + number // 6) for number in PEOPLE]
FULL, NO_NAME, REVOKED, OTHER_PURPOSE, NONE, MASKED = (set(PEOPLE[start::6]) for start in range(6))
OPTIONS = ["--frame", "df", "--dataset", "vacinados", "--purpose", "study", "--subject", "cpf"]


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
    with script_runner(site) as run:
        yield lambda code, *options: run(code, *OPTIONS, *options)


def numbers(prefix, text):
    return {int(number) for number in re.findall(rf"\b{prefix}(\d{{4}})\b", text)}


def assert_exactly_the_consenting(written, with_batch=FULL | NO_NAME):
    for name, text in written.items():
        assert numbers("L", text) <= FULL | NO_NAME and numbers("Pessoa", text) <= FULL, name
    results = [text for name, text in written.items() if name.startswith("a.")]
    assert results
    for text in results:
        assert (numbers("L", text), numbers("Pessoa", text)) == (with_batch, FULL)


@pytest.mark.parametrize("variant", VARIANTS)
def test_nothing_without_consent_is_written_and_nobody_who_consents_is_lost(guarded, variant):
    status, written = guarded(VARIANTS[variant])
    assert status == 0, written["stderr.txt"]
    assert_exactly_the_consenting(written, FULL if variant in UNPROVEN else FULL | NO_NAME)
    assert ("Warning" in written["stderr.txt"]) == (variant in UNPROVEN)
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


def test_the_example_of_the_scripts_page(project, pytestconfig):
    root = pytestconfig.rootpath
    shutil.copytree(root / "examples/vaccines", project.root / "examples/vaccines")
    shutil.copy(root / "dags/pipelines/vaccines.yml", project.root / "dags/pipelines")
    page = (root / "docs/scripts.md").read_text()
    commands, printed = (re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1] for language in ("sh", "text"))
    results = [project.cli(*shlex.split(line)[1:], check=True) for line in commands.splitlines()]
    assert results[-1].stdout + results[-1].stderr == printed
