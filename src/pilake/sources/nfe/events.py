"""An event is written twice, as a request and as the authority's reply. Here the two become one row."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from pilake.sources.nfe.frames import Frame
from pilake.sources.nfe.tree import Tree

CANCELLATION = "110111"
_SUMMARY_CANCELLED, _CANCELLATION_ACCEPTED = "3", "101"


@dataclass
class Event:
    document: int
    element: int
    values: dict[str, Any]
    rescued: dict[str, str]


def merged_events(tree: Tree, frame: Frame) -> list[Event]:
    """Events of freight documents have the same tags but no chNFe, and are left out."""
    columns = {name: values.to_pylist() for name, values in frame.columns.items()}
    events: list[Event] = []
    requests: dict[tuple[int, str], list[Event]] = defaultdict(list)
    for row, tag in enumerate(tree.names(frame.roots).to_pylist()):
        values = {name: column[row] for name, column in columns.items() if column[row] is not None}
        if "chnfe" not in values:
            continue
        event = Event(int(frame.documents[row]), int(frame.roots[row]), values, frame.rescued.get(row, {}))
        if tag == "resNFe":
            if values.get("csitnfe") == _SUMMARY_CANCELLED:
                # A summary's protocol and time are those of the authorisation, and not of the cancellation.
                values.pop("dhregevento", None)
                values.update(tpevento=CANCELLATION, cstat=_CANCELLATION_ACCEPTED)
                values["detevento_nprot"] = values.pop("nprot", None)
                events.append(event)
            continue
        if tag == "infCanc":
            values["tpevento"] = CANCELLATION
            if "cstat" not in values:  # in a request, nProt is the invoice's own protocol
                values["detevento_nprot"] = values.pop("nprot", None)
        waiting = requests[event.document, values["chnfe"]]
        if "cstat" not in values:
            events.append(event)
            waiting += [event] if tag != "resEvento" else []
        elif request := _answered(waiting, values):
            request.values = values | request.values
            request.rescued = event.rescued | request.rescued
        else:
            events.append(event)
    return events


def _answered(waiting: list[Event], reply: dict[str, Any]) -> Event | None:
    """A reply that refuses an event may leave out its type and number."""
    for position, request in enumerate(waiting[:100]):  # a batch holds 20 events
        if all(reply.get(name) in (None, request.values.get(name)) for name in ("tpevento", "nseqevento")):
            return waiting.pop(position)
    return None
