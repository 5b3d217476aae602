"""Fills an address, a path or a command so that no value can change what the rest of it means."""

import re
import shlex
from itertools import pairwise
from pathlib import PureWindowsPath
from urllib.parse import quote

from pilake.pipeline.context import TemplateContext
from pilake.pipeline.placeholders import Placeholder, TemplateError, as_text, placeholders, substitute


def fill_text(text: str, context: TemplateContext) -> str:
    return substitute(text, lambda placeholder, _: as_text(placeholder.value(context)))


def fill_url(url: str, context: TemplateContext) -> str:
    def write(placeholder: Placeholder, before: str) -> str:
        value = as_text(placeholder.value(context))
        if re.fullmatch(r"\w+://[^/?#]*", before) and not re.fullmatch(r"[A-Za-z0-9-]+", value):
            raise TemplateError(placeholder, "is part of a host's name, so it takes only letters, digits and -.")
        # The slashes of a date's format are the author's own, as in /2026/11/01.
        return quote(value, safe="" if placeholder.params else "/")

    filled = substitute(url, write)
    _stay_inside(url, _outline(url).partition("?")[0], filled.partition("?")[0])
    return filled


def fill_path(path: str, context: TemplateContext) -> str:
    if re.match(r"(?i)https?://", path):
        return fill_url(path, context)
    for placeholder in placeholders(path):
        if placeholder.params and re.search(r"[*?\[]", as_text(placeholder.value(context))):
            raise TemplateError(placeholder, "is part of a path, so its value may not hold *, ? or [.")
    filled = fill_text(path, context)
    _stay_inside(path, _outline(path), filled)
    return filled


def fill_command(command: str | list[str], context: TemplateContext) -> list[str]:
    """A command's words. It is split before it is filled, so a value is never more than one word."""
    own = placeholders(command) if isinstance(command, str) else []
    if isinstance(command, str):
        numbered = shlex.split(substitute(command, lambda placeholder, _: f"\0{own.index(placeholder)}\0"))
        command = [re.sub(r"\0(\d+)\0", lambda found: str(own[int(found[1])]), word) for word in numbered]
    for flag, word in pairwise(command):
        for placeholder in placeholders(word) if re.fullmatch(r"-[a-z]*[ce]", flag) else ():
            if placeholder.params and not re.fullmatch(r"[\w.:-]*", as_text(placeholder.value(context))):
                raise TemplateError(placeholder, "is part of a script, where its value could run. Pass it in `env`.")
    return [fill_text(word, context) for word in command]


def _outline(template: str) -> str:
    return substitute(template, lambda *_: "x")


def _stay_inside(template: str, outline: str, filled: str) -> None:
    """`outline` is the template with harmless values. The real ones may not climb higher, or start somewhere else."""

    def climbs(path: str) -> int:
        return re.split(r"[/\\]", path).count("..")

    def is_rooted(path: str) -> bool:
        return bool(PureWindowsPath(path).anchor or re.match(r"~|\w+://", path))

    if climbs(filled) > climbs(outline) or is_rooted(filled) > is_rooted(outline):
        found = placeholders(template)
        guilty = next((placeholder for placeholder in found if placeholder.params), found[0])
        raise TemplateError(guilty, "has a value that would leave its folder. Give one with no `..` and no root.")
