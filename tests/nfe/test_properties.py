import re
from decimal import Decimal
from xml.etree import ElementTree
from xml.parsers import expat
from xml.sax.saxutils import escape

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from pilake.sources.nfe.doubts import SeenKeys
from pilake.sources.nfe.parser import LOADED, OTHER, READ, REJECTED, Parser
from pilake.sources.nfe.values import typed
from tests.nfe.conftest import Result
from tests.nfe.documents import DECLARATION, access_key, bare, event, invoice, item

TEXT = st.text(st.sampled_from("ab ç€😀<>&\"'/!?]-\t\n"), max_size=12)
WRITTEN = st.one_of(TEXT.map(escape), TEXT.map(lambda text: f"<![CDATA[{text.replace(']]>', '')}]]>"))
ITEMS = st.lists(st.builds(item, st.integers(1, 99), st.integers(1, 999), st.integers(0, 10**7), WRITTEN), max_size=4)
NUMBERS = st.integers(1, 10**6)
SOUND = st.one_of(
    st.builds(invoice, NUMBERS, ITEMS, note=WRITTEN),
    st.lists(st.builds(bare, NUMBERS, ITEMS), max_size=3).map(lambda notes: f"<enviNFe>{''.join(notes)}</enviNFe>"),
    NUMBERS.map(access_key).map(event),
)
JUNK = st.one_of(
    st.binary(max_size=3), st.sampled_from([b"<", b">", b"&", b"&#0;", b"<!--", b"]]>", b"<?", b'"', b"<x/>", b"\0"])
)
TAGS = "NFe infNFe ide det prod vProd pag detPag tPag infProt chNFe cStat infEvento infCanc resEvento total x docZip"
SOUP = st.recursive(
    st.sampled_from(["", "1", "1.5", "x", access_key(1), "&lt;infNFe/&gt;"]),
    lambda inner: st.builds(
        lambda tag, parts: f"<{tag}>{''.join(parts)}</{tag}>",
        st.sampled_from(TAGS.split()),
        st.lists(inner, max_size=4),
    ),
    max_leaves=30,
)
KEEPING = Parser(keep_xml=True)


@st.composite
def damaged(draw):
    """Bytes are changed, or whole elements are removed, repeated or moved."""
    data = draw(SOUND).removeprefix(DECLARATION).encode()
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        element = re.compile(rb"<(\w+)[^>]*>.*?</\1>", re.DOTALL).search(data, start)
        if element and draw(st.booleans()):
            data = data[: element.start()] + data[element.end() :]
            place = data.find(b">", draw(st.integers(0, len(data)))) + 1
            data = data[:place] + element[0] * draw(st.integers(0, 2)) + data[place:]
        else:
            data = data[:start] + draw(JUNK) + data[start + draw(st.sampled_from([0, 1, 20, 10**6])) :]
    return data


def well_formed(data):
    try:
        return bool(expat.ParserCreate("utf-8").Parse(data.rstrip(b"\0\x1a"), True))
    except expat.ExpatError:
        return False


@given(st.lists(SOUND, max_size=5))
def test_generated_documents_read_as_they_do_with_another_parser(documents):
    def text(node, path):
        return node.findtext(".//{*}" + path, "").strip(" \t\n") or None

    notes = [note for document in documents for note in ElementTree.fromstring(document).iterfind(".//{*}infNFe")]
    result = Result(*documents)
    assert [(row["chnfe"], row["vnf"], row["infcpl"], row["flags"]) for row in result.invoices] == [
        (note.get("Id")[3:], Decimal(text(note, "vNF")), text(note, "infCpl"), None) for note in notes
    ]
    assert [(row["chnfe"], row["nitem"], row["xprod"], row["vprod"]) for row in result.items] == [
        (note.get("Id")[3:], int(one.get("nItem")), text(one, "xProd"), Decimal(text(one, "vProd")))
        for note in notes
        for one in note.iterfind("{*}det")
    ]
    assert result.rejects == []


@settings(max_examples=100)
@given(st.lists(st.one_of(damaged(), SOUP.map(str.encode), SOUND.map(str.encode), st.binary(max_size=20)), max_size=5))
def test_the_counts_add_up_and_no_document_affects_another(documents):
    result = Result(*documents, parser=KEEPING)
    assert result.counts[READ] == len(documents) == sum(result.counts[name] for name in (LOADED, REJECTED, OTHER))
    loaded = {row["origin"] for row in result.invoices + result.events}
    rejected = {int(reject.origin) for reject in result.rejects}
    assert (len(loaded), len(rejected), loaded & rejected) == (result.counts[LOADED], result.counts[REJECTED], set())
    assert all(well_formed(documents[position]) for position in loaded)
    assert sum(row["item_count"] for row in result.invoices) == len(result.items)
    alone = [Result(document, parser=KEEPING) for document in documents]
    for table in ("invoices", "items", "payments", "events"):
        place = {"origin": 0, "invoice_id": 0, "event_id": 0}
        assert [row | place for row in getattr(result, table)] == [
            row | place for one in alone for row in getattr(one, table)
        ]


@settings(max_examples=300)
@given(
    st.text("0123456789.", min_size=1, max_size=45) | st.from_regex(r"-?[0-9]{0,24}\.?[0-9]{1,11}", fullmatch=True),
    st.sampled_from([(15, 2), (21, 10), (7, 4), (30, 10)]),
)
def test_a_decimal_is_exact_or_set_aside(text, size):
    values, misfits = typed(pa.array([text]), pa.decimal128(*size))
    whole, _, fraction = text.lstrip("-").partition(".")
    fits = (
        text != "."
        and "." not in fraction
        and len(whole.lstrip("0")) <= size[0] - size[1]
        and len(fraction.rstrip("0")) <= size[1]
    )
    assert (values.to_pylist(), misfits) == (([Decimal(text)], []) if fits else ([None], [0]))


@given(
    st.lists(st.lists(st.tuples(st.sampled_from([None, *"abcdefghij"]), st.sampled_from("xy")), min_size=1, max_size=5))
)
def test_a_key_is_flagged_when_it_comes_with_other_content_than_at_first(batches):
    seen, first = SeenKeys(), {}
    for batch in batches:
        expected = [key is not None and first.setdefault(key, digest) != digest for key, digest in batch]
        assert seen.reused(*map(list, zip(*batch, strict=True))).tolist() == expected
