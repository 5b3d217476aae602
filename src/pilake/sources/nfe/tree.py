"""The elements of many plain XML documents at once, as arrays, so that no Python code runs for each element."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pilake.sources.nfe.plain import unescape, without_strays

Indexes = NDArray[np.intp]

MAX_DEPTH = 100
OUTSIDE = 0
_NAME = re.compile(r"<(?:[^ \t\n/>:]*:)?([^ \t\n/>]*)")
_ATTRIBUTE = re.compile(r"""[ \t\n]([^ \t\n=]+)[ \t\n]*=[ \t\n]*(?:"([^"]*)"|'([^']*)')""")


class Paths:
    """An automaton that gives each element a state, from its parent's state and its own name.

    A path's first tag may lie at any depth, but not inside another path's first tag. `*` matches any tag.
    """

    def __init__(self, paths: Iterable[str]) -> None:
        start = frozenset((path, tuple(path.split("/"))) for path in paths)
        tags = sorted({tag for _, rest in start for tag in rest} - {"*"})
        self.codes = {tag: code for code, tag in enumerate(tags, 1)}  # 0 is any other tag
        self.ends: dict[str, list[int]] = defaultdict(list)
        numbers, states, rows = {start: OUTSIDE}, [start], []
        for number, state in enumerate(states):  # grows as states are found
            row = np.zeros(len(tags) + 1, np.uint16)
            for tag in ["*", *sorted({rest[0] for _, rest in state if rest} - {"*"})]:
                after = frozenset((path, rest[1:]) for path, rest in state if rest and rest[0] in (tag, "*"))
                after = start if number == OUTSIDE and not after else after
                if after not in numbers:
                    numbers[after] = len(states)
                    states.append(after)
                row[self.codes.get(tag, slice(None))] = numbers[after]
            rows.append(row)
            for path, rest in state:
                if not rest:
                    self.ends[path].append(number)
        self.table = np.stack(rows)


class Tree:
    """Elements are numbered in the order in which they open."""

    def __init__(self, documents: Sequence[bytes], paths: Paths) -> None:
        self._paths = paths
        self._xml, opens, closes = _brackets(documents)
        if len(opens) != len(closes):
            documents = list(map(without_strays, documents))
            self._xml, opens, closes = _brackets(documents)
        data = np.frombuffer(self._xml, np.uint8)
        is_end, is_empty = data[opens + 1] == ord("/"), data[closes - 1] == ord("/")
        tags = np.flatnonzero(~is_end)
        self._offsets = opens[tags]
        self._starts = np.cumsum([0, *map(len, documents)])

        # One array over the same bytes holds tag, text, tag, text and so on, and last an empty string.
        bounds = np.full(2 * len(opens) + 2, len(data), np.int32)
        bounds[0:-2:2], bounds[1:-2:2] = opens, closes + 1
        pieces = pa.StringArray.from_buffers(len(bounds) - 1, pa.py_buffer(bounds), pa.py_buffer(self._xml))
        encoded = pieces.take(2 * tags).dictionary_encode()
        self._spelling: NDArray[np.int32] = encoded.indices.to_numpy()
        self._spellings: list[str] = encoded.dictionary.to_pylist()
        self._names = [found[1] if (found := _NAME.match(tag)) else "" for tag in self._spellings]
        self._texts = self._read_texts(pieces, np.where(is_empty[tags], len(pieces) - 1, 2 * tags + 1))

        rise = 1 - 2 * is_end.view(np.int8) - is_empty.view(np.int8)
        self._follow_paths((np.cumsum(rise, dtype=np.int32) - rise)[tags])

    def find(self, *paths: str) -> Indexes:
        """The elements that any of these paths leads to, in order."""
        states = {state for path in paths for state in self._paths.ends[path]}
        found = [self._by_state[self._cuts[state] : self._cuts[state + 1]] for state in states]
        return found[0] if len(found) == 1 else np.sort(np.concatenate(found))

    def document_of(self, elements: Indexes) -> Indexes:
        return np.searchsorted(self._starts, self._offsets[elements], "right") - 1

    def texts(self, elements: Indexes) -> pa.Array:
        """Trimmed, and empty for an element with no text."""
        return self._texts.take(elements)

    def names(self, elements: Indexes) -> pa.Array:
        return pa.array(self._names, pa.string()).take(self._spelling[elements])

    def attributes(self, elements: Indexes, name: str) -> pa.Array:
        spellings, positions = np.unique(self._spelling[elements], return_inverse=True)
        values = []
        for spelling in spellings.tolist():
            found = [
                double or single for key, double, single in _ATTRIBUTE.findall(self._spellings[spelling]) if key == name
            ]
            values.append(unescape(found[0]).strip() if found else "")
        return pa.array(values, pa.string()).take(positions)

    def contents(self, roots: Indexes) -> Iterable[list[memoryview]]:
        """For elements that start a path: the texts inside and their tags, whatever the prefixes and spacing."""
        ends = np.append(self._tops, len(self._offsets))[np.searchsorted(self._tops, roots, "right")]
        _, offset_buffer, text_buffer = self._texts.buffers()
        offsets = np.frombuffer(offset_buffer, np.int32, len(self._texts) + 1)
        names = np.array([zlib.crc32(name.encode()) for name in self._names], np.uint32)
        lengths = np.diff(offsets).view(np.uint32)
        filled = np.flatnonzero(lengths)
        shapes, text = (names[self._spelling[filled]] + lengths[filled]).data, memoryview(text_buffer or b"")
        spans = np.column_stack([filled.searchsorted(roots), filled.searchsorted(ends), offsets[roots], offsets[ends]])
        for first, last, start, end in spans.tolist():
            yield [shapes[first:last], text[start:end]]

    def markup(self, element: int) -> bytes:
        """An element that holds no other of its own name, from its start tag to its end tag."""
        start = self._offsets[element]
        name = re.split(r"[ \t\n/>]", self._spellings[self._spelling[element]][1:])[0]
        end = re.compile(rb"</%s\s*>" % re.escape(name.encode())).search(self._xml, start)
        return self._xml[start : end.end() if end else start]

    @staticmethod
    def _read_texts(pieces: pa.Array, wanted: Indexes) -> pa.Array:
        texts = pieces.take(wanted)
        _, offsets, content = texts.buffers()
        bounds = np.frombuffer(offsets, np.int32, len(texts) + 1)
        marks = np.flatnonzero(np.frombuffer(content or b"", np.uint8, bounds[-1]) == ord("&"))
        if len(marks):
            escaped = np.unique(np.searchsorted(bounds, marks, "right") - 1)
            order = np.arange(len(texts))
            order[escaped] = len(texts) + np.arange(len(escaped))
            restored = pa.array(map(unescape, texts.take(escaped).to_pylist()), pa.string())
            texts = pa.concat_arrays([texts, restored]).take(order)
        return pc.ascii_trim_whitespace(texts)

    def _follow_paths(self, depths: NDArray[np.int32]) -> None:
        """Level by level, since an element's parent is the last one before it on the level above."""
        codes = np.array([self._paths.codes.get(name, 0) for name in self._names], np.int32)[self._spelling]
        levels = np.minimum(depths, MAX_DEPTH).astype(np.uint8)
        by_level, cuts = np.argsort(levels, kind="stable"), np.cumsum(np.bincount(levels, minlength=MAX_DEPTH + 1))
        self.too_deep = np.unique(self.document_of(by_level[cuts[MAX_DEPTH - 1] :]))
        self.parents = np.arange(len(levels))  # a root is its own parent
        states = np.zeros(len(levels), np.uint16)
        above = by_level[: cuts[0]]
        states[above] = self._paths.table[OUTSIDE, codes[above]]
        tops = [above]
        for level in range(1, min(int(levels.max(initial=0)) + 1, MAX_DEPTH)):
            here = by_level[cuts[level - 1] : cuts[level]]
            self.parents[here] = parents = above[np.searchsorted(above, here) - 1]
            inherited = states[parents]
            states[here] = self._paths.table[inherited, codes[here]]
            tops.append(here[inherited == OUTSIDE])
            above = here
        self._tops = np.sort(np.concatenate(tops))  # the elements that no path's first tag encloses
        self._by_state = np.argsort(states, kind="stable")
        self._cuts = [0, *np.cumsum(np.bincount(states, minlength=len(self._paths.table))).tolist()]


def _brackets(documents: Sequence[bytes]) -> tuple[bytes, Indexes, Indexes]:
    xml = b"".join(documents)
    data = np.frombuffer(xml, np.uint8)
    return xml, np.flatnonzero(data == ord("<")), np.flatnonzero(data == ord(">"))
