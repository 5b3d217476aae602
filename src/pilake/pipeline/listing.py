"""A pipeline file as everyone who can log in to Airflow may read it. Secrets belong in connections, yet some stray."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

import yaml

from pilake.pipeline.details import without_values
from pilake.pipeline.document import UnreadableError, read_text
from pilake.pipeline.files import PipelineFile
from pilake.redaction import is_secret_name, without_secrets
from pilake.tax_ids import with_cpfs_masked

MAX_LETTERS = 30_000  # Airflow keeps the text in each version of the DAG.
HIDDEN = "***"
# What a source passes on under these keys has names of another's choosing, so any of the values may be a secret.
_PASSED_ON = {"headers", "params", "body", "config", "env", "command"}
_NAMES_ONLY = {"key", "token_header", "token_param"}
_SQL = {"sql", "query", "condition", "deleted_when"}
_PLACEHOLDER = r"\{\{[^{}]*\}\}"
_PLAIN = re.compile(rf"\d{{1,5}}|true|false|{_PLACEHOLDER}|\$\{{\w+\}}|")
_IN_COMMENT = re.compile(r"""[\w"'-]+(?:: +|=)(?=\S)""")
_TOKEN_IN_PATH = re.compile(r"(?<=/)(?=[\w:-]*\d)[\w:-]{20,}")
_ASSIGNED = re.compile(r"(?i)((?:password|pwd|secret|token)=)[^\s;&]+")  # As in a connection string within a query.
_Span = tuple[int, int]


def as_markdown(file: PipelineFile, root: Path, private: Collection[str] = ()) -> str | None:
    """`private` names the tables, as the file does, whose queries may hold somebody's name or identifier."""
    try:
        text = _masked(read_text(root / file.path), private)
    except (OSError, UnreadableError, yaml.YAMLError):  # It has been changed since it was parsed.
        return None
    if len(text) > MAX_LETTERS:
        text = text[:MAX_LETTERS].rpartition("\n")[0] + "\n# The file goes on."
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"`{file.path}`\n\n{fence}yaml\n{text}\n{fence}\n"


def _masked(text: str, private: Collection[str]) -> str:
    text = re.sub(r"(?m)^# yaml-language-server:.*\n", "", text)
    root = yaml.compose(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    scalars: dict[_Span, bool] = {}
    for node, at in _scalars(root, ()) if root else ():
        secret = _is_secret(at, node.value) or (".".join(at[:2]) in private and _queries_values(at, node.value))
        span = (node.start_mark.index, node.end_mark.index)
        scalars[span] = scalars.get(span, False) or secret  # An alias puts one value in several places.
    pieces, end = [], 0
    for (start, stop), secret in sorted(scalars.items()):
        written = text[start:stop]
        pieces += [_between(text[end:start]), HIDDEN + written[len(written.rstrip()) :] if secret else written]
        end = stop
    parts = re.split(rf"({_PLACEHOLDER})", "".join([*pieces, _between(text[end:])]))
    text = "".join(without_secrets(part, set()) for part in parts)
    text = re.sub(r"https?://\S+", lambda address: _TOKEN_IN_PATH.sub(HIDDEN, address[0]), text)
    return with_cpfs_masked(_ASSIGNED.sub(rf"\1{HIDDEN}", text)).strip()


def _scalars(node: yaml.Node, at: tuple[str, ...]) -> Iterator[tuple[yaml.Node, tuple[str, ...]]]:
    """Each value with the keys that lead to it, and each key with none."""
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            yield key, ()
            yield from _scalars(value, at if key.value == "<<" else (*at, str(key.value)))
    elif isinstance(node, yaml.SequenceNode):
        for position, item in enumerate(node.value):
            is_program = at[2:] == ("command",) and position == 0
            yield from _scalars(item, () if is_program else at)
    else:
        yield node, at


def _queries_values(at: tuple[str, ...], value: str) -> bool:
    if at[2:3] == ("filter",):
        return not _PLAIN.fullmatch(value)
    return at[-1] in _SQL and without_values(value) != value.rstrip()


def _is_secret(at: tuple[str, ...], value: str) -> bool:
    if at[:1] == ("params",):
        return len(at) > 1 and is_secret_name(at[1])
    if at[:1] != ("bronze",) or len(at) < 3:
        return False
    if at[2] not in _PASSED_ON:
        return is_secret_name(at[2]) and at[2] not in _NAMES_ONLY
    return not _PLAIN.fullmatch(value) or (value.isdigit() and any(map(is_secret_name, at[3:])))


def _between(text: str) -> str:
    """A comment that looks like a setting may be one that was switched off, with its secret."""

    def masked(comment: re.Match[str]) -> str:
        found = _IN_COMMENT.search(comment[0])
        switched_off = found and not comment[0][: found.start()].strip("# -{")
        named = next((one for one in _IN_COMMENT.finditer(comment[0]) if is_secret_name(one[0].strip(":= "))), None)
        cut = found if switched_off else named
        return comment[0][: cut.end()] + HIDDEN if cut else comment[0]

    return re.sub(r"#.*", masked, text)
