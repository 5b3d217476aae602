"""Where the boxes and lines of a lineage picture go. Data flows from left to right."""

from collections import defaultdict
from dataclasses import dataclass

Reads = dict[str, list[str]]

# In pixels: a box's height, the step between rows, the gap between columns, a letter's width, and a label's margins.
HEIGHT, ROW, GAP, LETTER, PADDING = 40, 50, 34, 7.4, 22


@dataclass(frozen=True)
class Box:
    name: str
    x: float
    y: float
    width: float

    @property
    def layer(self) -> str:
        return self.name.partition(".")[0]

    @property
    def label(self) -> str:
        return _label(self.name)


@dataclass(frozen=True)
class Picture:
    boxes: list[Box]
    lines: list[str]  # SVG paths
    width: float
    height: float


def _label(name: str) -> str:
    """It is never cut, since long names often differ in a single letter."""
    return name.partition(".")[2]


def _reach(start: str, *graphs: Reads) -> set[str]:
    found, waiting = {start}, [start]
    while waiting:
        name = waiting.pop()
        new = {other for graph in graphs for other in graph.get(name, [])} - found
        found |= new
        waiting += new
    return found


def _readers(reads: Reads) -> Reads:
    readers = defaultdict(list)
    for name, inputs in reads.items():
        for source in inputs:
            readers[source].append(name)
    return readers


def all_pictures(reads: Reads) -> list[Picture]:
    """One for each group of connected tables."""
    readers, pictures = _readers(reads), []
    seen: set[str] = set()
    for name in sorted(reads):
        if name not in seen:
            seen |= (group := _reach(name, reads, readers))
            if len(group) > 1:
                pictures.append(_draw(group, reads))
    return pictures


def picture_of(name: str, reads: Reads) -> Picture:
    """A table with what it is made from and what is made from it."""
    return _draw(_reach(name, reads) | _reach(name, _readers(reads)), reads)


def _depths(inputs: Reads) -> dict[str, int]:
    depths: dict[str, int] = {}
    while waiting := sorted(set(inputs) - set(depths)):
        # Summaries of different ages can form a cycle, which is cut anywhere.
        for name in [name for name in waiting if all(source in depths for source in inputs[name])] or waiting[:1]:
            depths[name] = 1 + max((depths.get(source, -1) for source in inputs[name]), default=-1)
    return depths


def _draw(names: set[str], reads: Reads) -> Picture:
    inputs = {name: [source for source in reads.get(name, []) if source in names] for name in names}
    columns = defaultdict(list)
    for name, depth in _depths(inputs).items():
        columns[depth].append(name)
    boxes: dict[str, Box] = {}
    x = 2.0
    for _, column in sorted(columns.items()):
        width = max(11, *(len(_label(name)) for name in column)) * LETTER + PADDING
        free = 2.0
        for wanted, name in sorted((_level(inputs[name], boxes), name) for name in column):
            boxes[name] = Box(name, x, max(free, wanted), width)
            free = boxes[name].y + ROW
        x += width + GAP
    lines = [_line(boxes[source], boxes[name]) for name in boxes for source in inputs[name]]
    return Picture(list(boxes.values()), lines, x - GAP + 2, max(box.y for box in boxes.values()) + HEIGHT + 2)


def _level(inputs: list[str], boxes: dict[str, Box]) -> float:
    levels = [boxes[source].y for source in inputs if source in boxes]
    return sum(levels) / len(levels) if levels else 0


def _line(start: Box, end: Box) -> str:
    x, y, to_y = start.x + start.width, start.y + HEIGHT / 2, end.y + HEIGHT / 2
    bend = max(x, end.x - GAP)  # a long line keeps its level until the last gap
    middle = (bend + end.x) / 2
    return f"M{x:.0f} {y:.0f}H{bend:.0f}C{middle:.0f} {y:.0f} {middle:.0f} {to_y:.0f} {end.x:.0f} {to_y:.0f}"
