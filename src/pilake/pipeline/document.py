"""YAML as editors save it, with the line of every key."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from pilake.text import EncodingError, to_text

MAX_BYTES = 2 << 20
MAX_DEPTH = 50
MAX_VALUES = 200_000
_TOO_DEEP = f"Blocks are nested more than {MAX_DEPTH} deep."

Location = tuple[str | int, ...]


class UnreadableError(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    pass


@dataclass
class Document:
    data: Any = None
    lines: dict[Location, int] = field(default_factory=dict)
    text_lines: dict[Location, int] = field(default_factory=dict)  # where the text of a `|` block starts
    repeats: list[tuple[int, str]] = field(default_factory=list)

    def line(self, *location: str | int) -> int:
        """The line of a key, or of the nearest block around it."""
        while location and location not in self.lines:
            location = location[:-1]
        return self.lines.get(location, 1)


def read_text(path: Path) -> str:
    """A text file in UTF-8, or in the UTF-16 and Windows-1252 that Windows tools write."""
    if path.stat().st_size > MAX_BYTES:
        raise UnreadableError(1, f"The file is over the limit of {MAX_BYTES >> 20} MiB. Split it.")
    raw = path.read_bytes()
    try:
        return to_text(raw).replace("\r\n", "\n")
    except EncodingError as error:
        raise UnreadableError(error.line_in(raw), f"The file's encoding is wrong: {error}. Save it as UTF-8.") from None


def read_document(path: Path) -> Document:
    text = read_text(path)
    document = Document()
    try:
        _limit_depth(text)
        loader = _Loader(text)
        if root := loader.get_single_node():
            _index(root, (), document)
            document.data = loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        if error.problem == "but found another document":
            raise UnreadableError(line + 1, "A file is one pipeline. Remove this `---`, or split the file.") from None
        invalid = f"This is not valid YAML: {error.problem}. {_advice(text, line)}"
        raise UnreadableError(line + 1, _TOO_DEEP if "nesting depth" in invalid else invalid) from None
    except (yaml.YAMLError, ValueError) as error:
        raise UnreadableError(1, f"This is not valid YAML: {str(error).splitlines()[0]}.") from None
    return document


def _advice(text: str, line: int) -> str:
    if "\t" in "".join(text.split("\n")[line : line + 1]):
        return "Indent with spaces, not tabs."
    if re.search(r"[:\[,-]\s*\{\{", "".join(text.split("\n")[line : line + 1])):
        return 'Quote a value that starts with {{, as in day: "{{ ds }}".'
    return "Check the indentation, and quote a value that holds `: ` or starts with * @ or %."


def _limit_depth(text: str) -> None:
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise UnreadableError(getattr(event.start_mark, "line", 0) + 1, _TOO_DEEP)


def _index(node: yaml.Node, at: Location, document: Document) -> None:
    if len(at) > MAX_DEPTH or len(document.lines) > MAX_VALUES:
        raise UnreadableError(
            node.start_mark.line + 1, f"Aliases expand past {MAX_VALUES} values or {MAX_DEPTH} levels."
        )
    if isinstance(node, yaml.SequenceNode):
        for position, item in enumerate(node.value):
            document.lines[*at, position] = item.start_mark.line + 1
            _index(item, (*at, position), document)
    elif isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            name = str(key.value)
            if name != "<<":
                key.tag = "tag:yaml.org,2002:str"  # a column called `no` or `2024` is still a name
                if (*at, name) in document.lines:
                    document.repeats.append((key.start_mark.line + 1, name))
                    document.lines = {
                        where: line for where, line in document.lines.items() if where[: len(at) + 1] != (*at, name)
                    }
            document.lines[*at, name] = key.start_mark.line + 1
            _index(value, (*at, name), document)
    elif isinstance(node, yaml.ScalarNode) and node.style == "|":
        document.text_lines[at] = node.start_mark.line + 2
