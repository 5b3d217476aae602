"""What people write in a cell that is not a value: marks for nothing, totals and notes."""

import re
import unicodedata

# Spellings of NULL. They say nothing, so nothing is kept.
NULLS = frozenset({"", "null", "\\n", "none", "nan", "nat", "na", "n/a", "<na>", "(null)", "nulo"})
# Signs with a meaning of their own: in official statistics `-` is zero and `X` is withheld. They go to _rescued.
SIGN = re.compile(
    r"(R?\$\s*)?[-–—]+|[.…*?]+|:( [a-z]{1,2})?|x|n[./]?d\.?|n\.a\.|s/[dni]|#.+[!?]|#n/[ad]|#nulo#|#ne#|#+"
    r"|[-+]?inf(inity)?|err:\d+|0000-00-00( 00:00:00)?|00/00/0000",
    re.IGNORECASE,
)
TOTAL = re.compile(
    r"(sub-?|grand |valor )?tota(l|is|ls)( gera(l|is)| general)?\s*(\(.{1,12}\)|R\$)?:?|soma:?"
    r"|total (de|do|da|dos|das|of) .{1,30}",
    re.IGNORECASE,
)
NOTE = re.compile(
    r"(fontes?|sources?|notas?|notes?|obs|observa\w+|legenda|legend|elabora\w+)(\(s\))?\.?\s*(\d*\s*:|$|- )"
    r"|(gerad|emitid|extra[ií]d|exportad|atualizad)[oa] (em|por)|(generated|exported|printed|updated) (on|at|by)"
    r"|\(\d+\) \w|\(\d+ (rows?|linhas?|registros?)\b|\*+ ?\w|# |©|```",
    re.IGNORECASE,
)
_DECOMPOSED = re.compile("[A-Za-z][\u0300-\u0333]+")


def composed(text: str) -> str:
    """macOS writes é as e and an accent, which looks the same and does not compare equal."""
    return _DECOMPOSED.sub(lambda match: unicodedata.normalize("NFC", match[0]), text)


def says_nothing(cell: str) -> bool:
    """Whether a cell has no bearing on its column's type."""
    cell = cell.strip()
    return cell.lower() in NULLS or bool(SIGN.fullmatch(cell) or TOTAL.fullmatch(cell))
