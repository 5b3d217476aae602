"""Column names as they are stored: lower-case ASCII with underscores."""

import re
import unicodedata

_LETTERS = str.maketrans({"ß": "ss", "æ": "ae", "ø": "o", "œ": "oe", "đ": "d", "ł": "l"})


def plain_name(name: str) -> str:
    """`Preço unitário` gives `preco_unitario`. A name with no letter or digit gives an empty string."""
    letters = unicodedata.normalize("NFKD", name).lower().translate(_LETTERS)
    unaccented = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.sub(r"[^a-z0-9]+", "_", unaccented).strip("_")


def stored_column(name: str) -> str:
    """A result's column name as it is stored. Pilake's own columns keep their underscore."""
    return ("_" if name.startswith("_") else "") + plain_name(name)
