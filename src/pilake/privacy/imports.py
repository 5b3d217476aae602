"""Changes to the registry: the import of a file, all of it or none, and a revocation."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pilake.lake.catalog import Lake
from pilake.lake.quoting import not_distinct
from pilake.lake.types import TIMESTAMP
from pilake.pipeline.names import plain_name
from pilake.pipeline.purposes import purpose_name
from pilake.privacy.consents import EVERY, SCHEMA
from pilake.privacy.identifiers import LONG_NUMBER, NUMBER, identify
from pilake.privacy.registry import Entry, Revision, revising
from pilake.privacy.sheet import Sheet
from pilake.tax_ids import CPF_LIMIT

# The bases of articles 7 and 11, each with the other names that it goes by.
BASES = {
    "consent": "consentimento",
    "contract": "contrato execucao_de_contrato",
    "legal_obligation": "legal_duty obrigacao_legal",
    "public_policy": "public_policies politica_publica politicas_publicas",
    "research": "research_body pesquisa estudo",
    "legal_proceedings": "exercise_of_rights legal_claims exercicio_de_direitos exercicio_regular_de_direitos",
    "protection_of_life": "life_protection vital_interest vital_interests protecao_da_vida",
    "health_care": "health healthcare health_protection tutela_da_saude",
    "legitimate_interest": "legitimate_interests legitimo_interesse",
    "credit_protection": "protecao_do_credito protecao_ao_credito",
    "fraud_prevention": "prevencao_a_fraude",
}
_BASIS_NAMES = {name: basis for basis, others in BASES.items() for name in (basis, *others.split())}


def import_rules(lake: Lake, sheet: Sheet, *, whole: bool = False) -> dict[str, int]:
    """Purposes or contracts. An entry replaces the one with the same names; with `whole`, the file replaces all."""
    columns = {"dataset": sheet.read("dataset", _dataset, pa.string())}
    columns["purpose"] = sheet.read("purpose", _purpose, pa.string())
    if sheet.kind == "purposes":
        identity: tuple[str, ...] = ("dataset", "purpose")
        columns["basis"] = sheet.read("basis", _bases, pa.list_(pa.string()))
    else:
        identity = ("contract", "dataset", "purpose")
        columns["contract"] = sheet.read("contract", _filled, pa.string())
        start = sheet.read("valid_from", lambda text: sheet.instant(_filled(text)), TIMESTAMP)
        end = sheet.read("valid_to", lambda text: sheet.instant(text, end=True), TIMESTAMP)
        sheet.refuse(pc.less_equal(end, start), "valid_to is before valid_from")
        columns |= {"valid_from": start.cast(pa.int64()), "valid_to": end.cast(pa.int64())}
    given: dict[tuple[str, ...], list[Entry]] = {}
    for row, entry in enumerate(pa.table(columns).to_pylist(), 2):
        same = given.setdefault(tuple(entry[name] for name in identity), [])
        if same and entry not in same and sheet.kind == "purposes":
            sheet.mistakes.append((row, "an earlier row gives this purpose another basis; join them with |"))
        same += [] if entry in same else [entry]
    sheet.verify()

    with revising(lake) as registry:
        new, replaced = [entry for same in given.values() for entry in same], 0
        for stored in registry.current(sheet.kind):
            if (entry := {name: stored[name] for name in columns}) in new:
                new.remove(entry)
            elif whole or tuple(stored[name] for name in identity) in given:
                stored["until"] = registry.next
                replaced += 1
        registry.book[sheet.kind] += [{**entry, "since": registry.next} for entry in new]
        if new or replaced:
            registry.save(f"import {sheet.kind}")
    return {"added": len(new), "replaced": replaced}


def import_consents(lake: Lake, sheet: Sheet, *, any_number: bool = False) -> dict[str, int]:
    people = identify(sheet.cells["subject"])
    sheet.refuse(~people.usable, "subject is empty, masked, or has lost digits in a spreadsheet")
    short = (people.kinds == NUMBER) & (people.numbers < CPF_LIMIT)
    if not any_number and (short & (people.numbers >= LONG_NUMBER)).any():
        sheet.refuse(short & ~people.is_cpf(), "subject is not a valid CPF (for other numbers, add --any-number)")
    purposes = sheet.read("purpose", _purpose, pa.string())
    attributes = sheet.read("attributes", attribute_list, pa.string())
    before = len(sheet.mistakes)
    granted, revoked = (sheet.read(name, sheet.instant, TIMESTAMP) for name in ("granted_at", "revoked_at"))
    if len(sheet.mistakes) == before:
        sheet.refuse(pc.and_(granted.is_null(), revoked.is_null()), "granted_at is empty")
    sheet.refuse(pc.less(revoked, granted), "revoked_at is before granted_at")
    sheet.verify()
    with revising(lake) as registry:
        rows = pa.table([registry.key.tokens(people), purposes, attributes, granted, revoked], SCHEMA.names[:5])
        rows = _without_erased(registry, rows)
        counts = _merge(registry, rows, "import consents")
        known = pa.array([entry["purpose"] for entry in registry.current("purposes")], pa.string())
    counts["skipped, of erased people"] = len(purposes) - rows.num_rows
    counts["for a purpose that is not registered"] = len(purposes.filter(pc.invert(pc.is_in(purposes, known))))
    return counts


def named_attributes(sheet: Sheet) -> dict[str, int]:
    """The attributes that a file of consents names, each with the first row that does."""
    cells = sheet.read("attributes", attribute_list, pa.string()).dictionary_encode()
    _, firsts = np.unique(cells.indices.to_numpy(), return_index=True)
    found: dict[str, int] = {}
    for names, first in zip(cells.dictionary.to_pylist(), firsts, strict=True):
        for name in names.split("|") if names != EVERY else ():
            found.setdefault(name, int(first) + 2)
    return found


def revoke(lake: Lake, token: int, purpose: str | None, attributes: str) -> list[str]:
    """End a person's consents from now on. Gives the purposes for which they had given any."""
    with revising(lake) as registry:
        own = registry.rows.filter(pc.equal(registry.rows["subject"], token)).to_pylist()
        held = sorted({row["purpose"] for row in own if purpose in (None, row["purpose"])})
        # Recorded for every purpose, so that an older consent that is imported later does not count.
        purposes = [purpose] if purpose else sorted({*held, *(e["purpose"] for e in registry.current("purposes"))})
        now = datetime.now(UTC)
        rows = []
        for name in purposes:
            # A grant that is dated ahead, if only by a time zone, must not outlive the revocation.
            last = max((row["granted_at"] or now for row in own if row["purpose"] == name), default=now)
            granted = last if last > now else None
            rows.append(dict(zip(SCHEMA.names, (token, name, attributes, granted, now), strict=False)))
        _merge(registry, pa.Table.from_pylist(rows, pa.schema(list(SCHEMA)[:5])), "revoke", corrects=False)
    return held


def _without_erased(registry: Revision, rows: pa.Table) -> pa.Table:
    """An old file must not bring an erased person back. A consent that they gave afterwards does."""
    tokens = rows["subject"].to_numpy()
    granted = rows["granted_at"].cast(pa.int64()).fill_null(0).to_numpy()
    keep = np.ones(len(tokens), bool)
    for erasure in registry.book["erasures"]:
        own = tokens == erasure["subject"]
        keep &= ~own | (granted > erasure["at"])
        if erasure["done"] and (own & keep & (granted <= registry.now)).any():
            erasure.setdefault("until", registry.next)
    return rows.filter(keep)


def _merge(registry: Revision, rows: pa.Table, operation: str, *, corrects: bool = True) -> dict[str, int]:
    """Add what is new. A grant that is given again with other attributes is corrected; a revocation never is."""
    import duckdb

    whole_row = not_distinct("g", "s", SCHEMA.names[:5])
    grant = not_distinct("g", "s", ["subject", "purpose", "granted_at"])
    restated = f"""s.until IS NULL AND s.revoked_at IS NULL AND {corrects}
        AND EXISTS (FROM given g WHERE {grant} AND g.revoked_at IS NULL)
        AND NOT EXISTS (FROM given g WHERE {whole_row})"""
    with duckdb.connect(config={"temp_directory": ""}) as database:
        with suppress(duckdb.InvalidInputException):  # In a notebook that cannot draw the bar, it is off already.
            database.execute("SET enable_progress_bar = false")
        database.register("given", rows)
        database.register("stored", registry.rows.cast(SCHEMA))
        merged = database.sql(
            f"""SELECT * REPLACE (if({restated}, {registry.next}, until) AS until) FROM stored s
                UNION ALL SELECT DISTINCT *, {registry.next}, NULL FROM given g
                WHERE NOT EXISTS (FROM stored s WHERE {whole_row} AND s.until IS NULL)"""
        ).to_arrow_table()
    added, replaced = (len(merged.filter(pc.field(name) == registry.next)) for name in ("since", "until"))
    if added or replaced:
        registry.save(operation, merged)
    return {"added": added, "replaced": replaced}


def _dataset(text: str) -> str:
    return _filled(plain_name(text.lower().removeprefix("bronze.")))


def attribute_list(text: str) -> str:
    names = {part.strip() if part.strip() == EVERY else plain_name(part) for part in re.split("[|;,\n]", text)} - {""}
    if not names:
        raise ValueError("is empty: write * or column names joined by |")
    return EVERY if EVERY in names else "|".join(sorted(names))


def _filled(text: str) -> str:
    if not text:
        raise ValueError("is empty")
    return text


def _purpose(text: str) -> str:
    if text == EVERY or "|" in text:
        raise ValueError("must name one purpose: a blanket consent is void")
    return purpose_name(_filled(text))


def _bases(text: str) -> list[str]:
    names = [_BASIS_NAMES.get(plain_name(part)) for part in text.split("|")]
    if None in names:
        raise ValueError(f"must be one or more of {', '.join(BASES)}, joined by |")
    return sorted(set(map(str, names)))
