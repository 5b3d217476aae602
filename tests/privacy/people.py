"""Made-up people, and the registry as a user would fill it."""

import csv
import io
import itertools

from pilake.privacy import erasure, imports
from pilake.privacy.registry import settled_key
from pilake.privacy.search import person_named
from pilake.privacy.sheet import COLUMNS, Sheet
from pilake.sources.file import read_table

PERSONAL = {"subject": "cpf", "columns": ["cpf", "nome"]}
_files = itertools.count()


def cpf_of(base):
    """The valid CPF that starts with these nine digits."""
    digits = [int(digit) for digit in f"{base:09}"]
    for size in (9, 10):
        rest = sum(digit * weight for digit, weight in zip(digits, range(size + 1, 1, -1), strict=True)) % 11
        digits.append(0 if rest < 2 else 11 - rest)
    return "".join(map(str, digits))


def dotted(cpf):
    return f"{cpf[:3]}.{cpf[3:6]}.{cpf[6:9]}-{cpf[9:]}"


def masked(cpf):
    return f"***.{cpf[3:6]}.{cpf[6:9]}-**"


ANA, BIA, CAIO, DUDA = (cpf_of(base) for base in (123456789, 45678912, 987654320, 314159265))


def as_csv(header, rows):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header.split(","), *rows])
    return text.getvalue()


def register(project, kind, *rows, **options):
    path = project.write(f"registry/{next(_files)}.csv", as_csv(",".join(COLUMNS[kind]), rows))
    return import_file(project, kind, path, **options)


def import_file(project, kind, path, **options):
    sheet = Sheet(path.name, kind, read_table(path, text=True))
    return (imports.import_consents if kind == "consents" else imports.import_rules)(project.lake, sheet, **options)


def consent(project, *people, attributes="*", at="2024-01-01", purpose="study"):
    return register(project, "consents", *((person, purpose, attributes, at, "") for person in people))


def person(project, subject):
    return person_named(settled_key(project.lake), subject)


def revoke(project, subject, attributes="*"):
    return imports.revoke(project.lake, person(project, subject)["subject"], None, attributes)


def erase(project, subject):
    return erasure.erase(erasure.request_run(project.workspace, **project.options), person(project, subject))
