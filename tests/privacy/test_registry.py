"""Imports, the key, and the documented example."""

import re
import shlex
import shutil
import stat

import pandas as pd
import pytest

from pilake.errors import DataError
from pilake.privacy.registry import Registry
from pilake.privacy.sheet import COLUMNS
from tests.privacy.people import ANA, BIA, as_csv, consent, dotted, import_file, masked, person, register, revoke
from tests.privacy.test_erasure import traces


def may_use(project, subject, attribute="nome", **when):
    grants = Registry(project.lake).grants("study", **when)
    return bool(grants.may_use(attribute, grants.rows(pd.array([person(project, subject)["subject"]]).to_numpy()))[0])


@pytest.mark.parametrize("form", ["windows", "utf-16", "xlsx"])
def test_consents_are_imported_as_people_save_them(project, form):
    columns = ["Subject ", "Purpose", "Attributes", "Granted at", "Revoked at", "Observação"]
    frame = pd.DataFrame([(int(BIA), " Study", "CPF | Nome", "31/01/2024 9:30", None, "é")], columns=columns)
    path = project.root / f"consents.{'xlsx' if form == 'xlsx' else 'csv'}"
    if form == "xlsx":
        frame.assign(**{"Granted at": pd.Timestamp("2024-01-31")}).to_excel(path, index=False)
    else:
        options = {"sep": ";", "encoding": "cp1252"} if form == "windows" else {"sep": "\t", "encoding": form}
        frame.to_csv(path, index=False, lineterminator="\r\n", **options)
    assert [import_file(project, "consents", path)["added"] for _ in range(2)] == [1, 0]
    assert (may_use(project, dotted(BIA)), may_use(project, BIA, "city"), may_use(project, ANA)) == (True, False, False)


def test_one_mistake_imports_nothing_and_no_value_is_shown(project):
    rows = [(ANA, "*", "2024-01-01", ""), (masked(BIA), "*", "2024-01-01", ""), (BIA[:-1] + "7", "", "13/13/2024", "")]
    with pytest.raises(DataError) as raised:
        register(project, "consents", *((who, "study", *rest) for who, *rest in rows))
    told = re.findall(r"row (\d): (\w+)", str(raised.value))
    assert told == [("3", "subject"), ("4", "attributes"), ("4", "granted_at"), ("4", "subject")]
    assert BIA[3:6] not in str(raised.value)
    with pytest.raises(DataError, match="row 2: basis must be"):
        register(project, "purposes", ("people", "study", "because"))
    assert Registry(project.lake).version == 0


def test_versions_are_kept_and_an_old_file_does_not_undo_a_revocation(project):
    consent(project, ANA)
    revoke(project, ANA)
    consent(project, ANA)
    assert (may_use(project, ANA), may_use(project, ANA, version=1)) == (False, True)
    register(project, "purposes", ("a", "study", "consent"), ("b", "study", "Obrigação legal"))
    register(project, "purposes", ("b", "study", "legal_obligation"), whole=True)
    assert [Registry(project.lake).bases(name, "study") for name in "ab"] == [[], ["legal_obligation"]]


def test_attributes_may_be_on_several_lines_of_a_cell(project):
    consent(project, ANA)
    register(project, "consents", (ANA, "study", "city\nnome", "", "2024-02-01"))
    assert (may_use(project, ANA), may_use(project, ANA, "cpf")) == (False, True)


def test_the_lake_holds_neither_subjects_nor_the_key(project):
    consent(project, ANA, "bia@x.br")
    assert stat.S_IMODE((project.root / ".env").stat().st_mode) == 0o600
    assert traces(project, [ANA, "bia@x.br", project.workspace.setting("PILAKE_PRIVACY_KEY")]) == set()


@pytest.mark.slow
def test_the_commands_in_the_manual_run(project, pytestconfig):
    root = pytestconfig.rootpath
    shutil.copytree(root / "examples/vaccines", project.root / "examples/vaccines")
    shutil.copy(root / "dags/pipelines/vaccines.yml", project.root / "dags/pipelines")
    blocks = re.findall(r"```sh\n(.*?)```", (root / "docs/privacy.md").read_text(), re.DOTALL)
    printed = {}
    for line in "".join(blocks).replace("\\\n", "").splitlines():
        words = shlex.split(line, comments=True)[1:]
        printed[words[words[0] == "privacy"], words[0]] = project.cli(*words, check=True).stdout
    assert printed["sql", "sql"].splitlines() == ["cpf,nome,dose", *EXAMPLE_ROWS]
    assert re.search(r"silver.vaccinations +done +vaccine_study +consent .* 5 +2 +1", printed["report", "privacy"])
    assert project.rows("FROM gold.doses_by_city") == [("Olinda", 1)]


EXAMPLE_ROWS = ["***.444.777-**,,1", "***.456.789-**,Pessoa Um,1", "***.456.789-**,Pessoa Um,2"]


@pytest.mark.parametrize("personal", [{"subject": "cpf", "columns": ["nome"]}, {"subject": "cpf"}])
def test_revoking_a_misspelt_attribute_gives_a_warning(clinic, personal):
    clinic.declare({"t": clinic.table()}, personal=personal)
    consent(clinic.project, ANA)
    clinic.load((1, ANA, "Ana", "Recife"))
    said = clinic.project.cli("privacy", "revoke", ANA, "--attributes", "nomes|CPF", check=True).stderr
    assert re.fullmatch(r"Warning: `nomes` is not a personal column.* Did you mean `nome`\?\n", said)
    many = "|".join(f"field_{number}" for number in range(13))
    said = clinic.project.cli("privacy", "revoke", ANA, "--attributes", many, check=True).stderr
    assert said.splitlines()[10:] == ["Warning: 3 more name(s) match no personal column."]


def test_importing_a_misspelt_attribute_gives_a_warning_that_quotes_no_cell(clinic):
    clinic.declare({"t": clinic.table()}, personal={"subject": "cpf", "columns": ["nome"]})
    rows = [(ANA, "*"), (BIA, "cpf|Nome"), (ANA, "cpf|nomes"), (BIA, "Bia Souza"), (BIA, "nomes")]
    text = as_csv(",".join(COLUMNS["consents"]), [(who, "study", what, "", "2024-06-01") for who, what in rows])
    said = clinic.project.cli("privacy", "import", "consents", clinic.project.write("c.csv", text), check=True).stderr
    assert [re.sub(r" is not .*affected\.", ":", line) for line in said.splitlines()] == [
        "Warning: an attribute in row 4: Did you mean `nome`?",
        "Warning: an attribute in row 5: They are: cpf, nome.",
    ]
