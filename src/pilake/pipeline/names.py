"""Column names as they are stored, in lower-case ASCII with underscores, and the names of a job's arguments."""

import re
import unicodedata
from collections.abc import Sequence

_LETTERS = str.maketrans({"ß": "ss", "æ": "ae", "ø": "o", "œ": "oe", "đ": "d", "ł": "l"})


def plain_name(name: str) -> str:
    """`Preço unitário` gives `preco_unitario`. A name with no letter or digit gives an empty string."""
    letters = unicodedata.normalize("NFKD", name).lower().translate(_LETTERS)
    unaccented = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.sub(r"[^a-z0-9]+", "_", unaccented).strip("_")


def stored_column(name: str) -> str:
    """A result's column name as it is stored. Pilake's own columns keep their underscore."""
    return ("_" if name.startswith("_") else "") + plain_name(name)


def stored_columns(names: list[str]) -> list[str]:
    """A result's column names as they are stored. One that is empty or taken is told apart by its position."""
    found: list[str] = []
    for position, name in enumerate(names, 1):
        stored = stored_column(name) if stored_column(name).strip("_") else f"column_{position}"
        while stored in found:
            stored = f"{stored}_{position}"
        found.append(stored)
    return found


def argument_names(inputs: Sequence[str]) -> dict[str, str]:
    """`silver.orders` is the argument `orders`, or `silver_orders` if another input has the same name."""
    short = [name.partition(".")[2] for name in inputs]
    return {
        name: own if short.count(own) == 1 else name.replace(".", "_") for name, own in zip(inputs, short, strict=True)
    }
