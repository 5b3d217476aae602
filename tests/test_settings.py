"""The model of settings, and that nothing goes round it."""

import ast
import re
from datetime import timedelta
from pathlib import Path

import pytest

from pilake.errors import ConfigError
from pilake.settings import FLAG, PATHS, SECRET, TEXT, WORDS, Settings
from pilake.workspace import Workspace

ROOT = Path(__file__).parents[1]
FIELDS = Settings.fields()
NAME = re.compile(r"PILAKE_[A-Z0-9_]*[A-Z0-9](?![\w{*])")
# An image runs this file before the rest of the package is there.
ALONE = "src/pilake/engines/spark/jars.py"


def texts(*patterns):
    paths = (path for pattern in patterns for path in ROOT.glob(pattern) if "__pycache__" not in path.parts)
    return {path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8") for path in paths if path.is_file()}


def settings_read(source):
    """The names that are looked up in a mapping, or given to a function that does so."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
            keys = [node.slice]
        elif isinstance(node, ast.Call) and re.search(r"(get|getenv|pop|setting)$", ast.unparse(node.func)):
            keys = node.args
        else:
            continue
        yield from (key for key in map(ast.unparse, keys) if re.match(r"f?'PILAKE_", key))


def test_no_setting_is_read_outside_the_model():
    assert len(list(settings_read("os.environ['PILAKE_A'], w.setting(f'PILAKE_{b}'), os.getenv('PILAKE_C')"))) == 3
    sources = texts("src/pilake/**/*.py", "dags/*.py", "plugins/*.py")
    assert {path: read for path, text in sources.items() if (read := list(settings_read(text)))}.keys() == {ALONE}


@pytest.mark.parametrize(
    "where", [("README.md", "docs/**/*.md"), ("src/pilake/**/*.py",), ("*.yml", "stacks/**/*.y*ml")]
)
def test_each_setting_that_is_named_exists(where):
    found = texts(*where)
    found.pop("docs/testing.md", None)  # The test suite has variables of its own.
    named = {name for text in found.values() for name in NAME.findall(text)}
    assert len(named) > 30
    assert named - FIELDS.keys() == set()


def test_compose_files_have_the_models_defaults():
    composed = "".join(texts("*.yml", "stacks/**/*.y*ml").values())
    defaults = set(re.findall(r"\$\{(PILAKE_\w+):-([^${}]*)\}", composed)) - {("PILAKE_LAKE_FOLDER", "no-folder")}
    assert len(defaults) > 20
    assert {(name, FIELDS[name].default) for name, _ in defaults} == defaults


def test_every_setting_has_a_default_that_is_valid_and_one_sentence_about_it():
    for field in FIELDS.values():
        assert Settings().value_of(field) is not None
        assert field.description.endswith(".") and ". " not in field.description, field.name


def test_values_are_typed_and_the_environment_wins(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text(
        "PILAKE_DISK_RESERVE=2g\nPILAKE_RETENTION=2 weeks\nPILAKE_COMMIT_ROWS=5\n"
        "PILAKE_WAIT_NOTICE_EMAIL=a@x.br, b@x.br\n"
    )
    monkeypatch.setenv("PILAKE_COMMIT_ROWS", "7")
    monkeypatch.setenv("PILAKE_DISK_RESERVE", "")
    settings = Workspace(tmp_path).settings
    assert (settings.disk_reserve, settings.retention, settings.commit_rows) == (2 << 30, timedelta(days=14), 7)
    assert (settings.wait_notice_email, settings.stack_idle) == (["a@x.br", "b@x.br"], 120)


@pytest.mark.parametrize("value", ["hunter2", "-1", "nan", "1e999d"])
def test_a_wrong_value_is_named_and_not_shown_and_stops_nothing_else(value):
    checked = [field for field in FIELDS.values() if field.kind not in (TEXT, SECRET, FLAG, WORDS, PATHS)]
    settings = Settings({field.name: value for field in checked})
    for field in checked:
        with pytest.raises(ConfigError, match=f"^{field.name} must be") as raised:
            settings.value_of(field)
        assert value not in str(raised.value)
    assert settings.lake == "lake"


def test_a_required_setting_has_no_default():
    with pytest.raises(ConfigError, match="PILAKE_CLUSTER_KEY is not set"):
        Settings({"PILAKE_CLUSTER_KEY": ""}).required(Settings.cluster_key)


def test_a_wrong_setting_stops_only_the_commands_that_use_it(project):
    project.settings({"PILAKE_RETENTION": "soon"})
    assert project.cli("check").returncode == 0
    failed = project.cli("maintain")
    assert failed.returncode == 2 and "PILAKE_RETENTION must be a duration" in failed.stderr
