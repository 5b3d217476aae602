"""Public invoices, against figures computed with another parser and against nfelib."""

import csv
import dataclasses
import typing
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from lxml import etree
from nfelib.nfe.bindings.v4_0.leiaute_nfe_v4_00 import Tnfe, TprotNfe
from xsdata.formats.dataclass.parsers import XmlParser
from xsdata.formats.dataclass.parsers.config import ParserConfig

from pilake.sources.nfe.layout import LIST
from tests.nfe.conftest import PARSER, Result, accounts
from tests.support.tools import sample

NS = "{http://www.portalfiscal.inf.br/nfe}"
COLUMNS = PARSER.layout.columns


def test_each_sample_matches_the_expected_figures(project, load):
    folder = sample("nfe")
    with open(folder / "expected.csv") as file:
        expected = list(csv.DictReader(file))
    files = {kind: {row["file"] for row in expected if row["kind"] == kind} for kind in ("other", "malformed")}
    count, others, malformed = len({row["file"] for row in expected}), len(files["other"]), len(files["malformed"])
    assert accounts(load(path=str(folder))) == (count, count - others - malformed, malformed, others)
    assert {row[0] for row in project.rows("SELECT parse_filename(_source) FROM bronze.nfe_rejects")} == files[
        "malformed"
    ]

    invoices = project.rows("""
        SELECT parse_filename(_source), chnfe, mod, coalesce(emit_cnpj, emit_cpf), versao, coalesce(cstat, ''),
            item_count, (SELECT sum(vprod) FROM bronze.nfe_items i WHERE i.invoice_id = n.invoice_id), vprod, vnf,
            demi, dhemi, coalesce(flags, '') NOT LIKE '%check_digit%'
        FROM bronze.nfe_invoices n ORDER BY 1, _row""")
    assert invoices == [
        (
            *(row[name] for name in ("file", "access_key", "model", "issuer_id", "layout", "protocol_cstat")),
            *(Decimal(row[name]) for name in ("item_count", "sum_vprod", "total_vprod", "vnf")),
            date.fromisoformat(row["issued"][:10]),
            datetime.fromisoformat(row["issued"]) if "T" in row["issued"] else None,
            row["key_check_ok"] == "yes",
        )
        for row in expected
        if row["kind"] == "invoice"
    ]
    assert project.rows(
        "SELECT parse_filename(_source), chnfe, tpevento, coalesce(cstat, '') FROM bronze.nfe_events ORDER BY 1"
    ) == [
        (row["file"], row["access_key"], row["event_type"], row["event_cstat"]) for row in expected if row["event_type"]
    ]


def members(binding):
    """A class or object of nfelib's: its attributes' names, by their names in XML."""
    fields = dataclasses.fields(binding) if dataclasses.is_dataclass(binding) else []
    return {
        ("@" if one.metadata.get("type") == "Attribute" else "") + one.metadata.get("name", one.name): one.name
        for one in fields
    }


def found(node, path):
    """(tag, value) for all that nfelib has at a path."""
    level = [("", node)]
    for step in path.removesuffix("/#").split("/"):
        children = [
            (tag, getattr(one, name)) for _, one in level for tag, name in members(one).items() if step in (tag, "*")
        ]
        level = [(tag, one) for tag, value in children for one in (value if isinstance(value, list) else [value])]
        level = [pair for pair in level if pair[1] is not None]
    return level


def value_in(node, column):
    pairs = [pair for path in column.paths for pair in found(node, path)]
    values = [tag if column.paths[0].endswith("#") else value for tag, value in pairs]
    texts = [text for value in values if (text := str(value.value if isinstance(value, Enum) else value).strip())]
    if column.type == LIST or not texts:
        return texts or None
    if pa.types.is_timestamp(column.type):
        moment = datetime.fromisoformat(texts[0])
        return moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo("America/Sao_Paulo"))
    if pa.types.is_date(column.type):
        return date.fromisoformat(texts[0][:10])
    return texts[0].removeprefix("NFe" * (column.name == "chnfe")) if column.type == pa.string() else Decimal(texts[0])


@pytest.mark.filterwarnings("ignore:Failed to convert value")
def test_every_mapped_field_agrees_with_nfelib():
    nfelib, compared = XmlParser(config=ParserConfig(fail_on_unknown_properties=False)), 0
    for path in sorted(set(sample("nfe").glob("*.xml")) - {sample("nfe", "derived-truncated.xml")}):
        root, ours = etree.parse(path).getroot(), Result(path.read_bytes())
        if not root.xpath("//n:infNFe[@versao='4.00']", namespaces={"n": NS[1:-1]}):
            continue  # nfelib has bindings for this layout only
        notes = [nfelib.from_bytes(etree.tostring(one), Tnfe).infNFe for one in root.iter(f"{NS}NFe")]
        answers = [nfelib.from_bytes(etree.tostring(one), TprotNfe).infProt for one in root.iter(f"{NS}protNFe")]
        for kind, rows, nodes in [
            ("invoice", ours.invoices, notes),
            ("protocol", ours.invoices[: len(answers)], answers),
            ("item", ours.items, [one for note in notes for one in note.det]),
            ("payment", ours.payments, [one for note in notes for _, one in found(note, "pag/detPag")]),
        ]:
            for row, node in zip(rows, nodes, strict=True):
                theirs = {column.name: value_in(node, column) for column in COLUMNS[kind]}
                assert {name: row[name] for name in theirs} == theirs, path.name
                compared += sum(value is not None for value in theirs.values())
    assert compared > 4000


def leaves(binding, above=()):
    """Every path that nfelib's bindings allow below a class."""
    hints = typing.get_type_hints(binding)
    for tag, name in members(binding).items():
        inner = next(filter(dataclasses.is_dataclass, (hints[name], *typing.get_args(hints[name]))), None)
        yield from leaves(inner, (*above, tag)) if inner else [(*above, tag)]


def test_every_column_and_every_icms_variant_has_its_place_in_the_official_layout():
    """Each tag of the layout, alone in an invoice: this reaches the taxes that no public sample has."""
    paths = [path for path in leaves(Tnfe.InfNfe) if path[-1][0] != "@"]
    nested = ["".join([*(f"<{tag}>" for tag in path), "7", *(f"</{tag}>" for tag in path[::-1])]) for path in paths]
    result, filled = Result(*(f"<infNFe><ide/>{one}</infNFe>" for one in nested)), {}
    for kind, rows in {"invoice": result.invoices, "item": result.items, "payment": result.payments}.items():
        for row in rows:
            names = {one.name for one in COLUMNS[kind] if row[one.name] in (7, "7", ["7"])} | set(row["rescued"] or ())
            filled.setdefault(paths[row["origin"]], set()).update((kind, name) for name in names)
    for path, columns in filled.items():
        assert all(name.rpartition("_")[2] in (path[-1].lower(), "demi", "dsaient") for _, name in columns), path
    taxes = [path for path in paths if path[:2] == ("det", "imposto") and path[2] in ("ICMS", "PIS", "COFINS")]
    assert len({path[3] for path in taxes}) >= 29
    assert [path for path in taxes if len(filled[path]) != 1] == []
    declared = {(kind, one.name) for kind in ("invoice", "item", "payment") for one in COLUMNS[kind]}
    unreached = {name for _, name in declared - set().union(*filled.values())}
    assert unreached == {"chnfe", "versao", "nitem", "icms_group"}  # attributes, and a tag's name
