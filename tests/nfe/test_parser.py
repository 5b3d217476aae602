import base64
import gzip
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from xml.sax.saxutils import escape

import pytest
from lxml import etree

from pilake.errors import ConfigError
from pilake.sources.nfe.parser import LOADED, OTHER, Parser
from pilake.sources.nfe.plain import MAX_BYTES
from tests.nfe.conftest import Result
from tests.nfe.documents import DECLARATION, NS, access_key, bare, event, invoice, item, protocol

CLEAN = invoice(7, [item(3), item(6, 3, 999)], note="Até já &gt; ok")
BODY = CLEAN.removeprefix(DECLARATION)
SOAP = '<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope"><s:Body><msg>{}</msg></s:Body></s:Envelope>'
PRETTY = etree.tostring(etree.fromstring(CLEAN.encode()), pretty_print=True, encoding="unicode")
ZIPPED = base64.encodebytes(gzip.compress(CLEAN.encode())).decode()

SAME = {
    "BOM": b"\xef\xbb\xbf" + CLEAN.encode(),
    "Latin-1": CLEAN.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
    "converted to UTF-8 under a Latin-1 declaration": CLEAN.replace("UTF-8", "ISO-8859-1"),
    "UTF-8 that declares UTF-16": CLEAN.replace("UTF-8", "utf-16"),
    "UTF-16": CLEAN.replace("UTF-8", "UTF-16").encode("utf-16"),
    "numbered characters": CLEAN.encode("ascii", "xmlcharrefreplace"),
    "a blank line first and padding last": f"\r\n {CLEAN}\r\n\0\0",
    "indented, with Windows line ends": PRETTY.replace("\n", "\r\n"),
    "no namespace": CLEAN.replace(NS, ""),
    "a prefix": re.sub(r"<(/?)(\w)", r"<\1ns2:\2", CLEAN).replace("xmlns=", "xmlns:ns2="),
    "an undeclared prefix": re.sub(r"<(/?)(\w)", r"<\1n:\2", CLEAN),
    "single quotes": CLEAN.replace('"', "'").replace("Id=", "Id = "),
    "comments and instructions": CLEAN.replace("<emit>", "<!-- <det> --><emit><?app <a> ?>").replace(
        "VENDA", "VEN<!---->DA"
    ),
    "CDATA": CLEAN.replace("Até já &gt; ok", "<![CDATA[Até já >]]> ok"),
    "bare angle brackets": CLEAN.replace("&gt;", ">").replace("<emit>", '<emit a="/>">'),
    "empty tags": CLEAN.replace("<IE>", "<xFant/><IM> </IM><IE>"),
    "SOAP": SOAP.format(BODY),
    "SOAP, escaped": SOAP.format(escape(CLEAN)),
    "SOAP, in CDATA": SOAP.format(f"<![CDATA[{CLEAN}]]>"),
    "docZip": f'<retDistDFeInt><lote><docZip NSU="1">{ZIPPED}</docZip></lote></retDistDFeInt>',
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("shape", SAME)
def test_a_document_as_people_save_it_gives_the_same_rows(shape):
    clean, other = Result(CLEAN), Result(SAME[shape])
    assert (other.invoices, other.items, other.payments) == (clean.invoices, clean.items, clean.payments)
    assert (clean.invoices[0]["infcpl"], clean.items[0]["xprod"]) == ("Até já > ok", "PÃO & TORRADA INTEGRAL 3")


def test_values_are_exact_and_the_local_date_is_kept():
    exact = invoice(issued="2026-03-31T22:45:00-03:00", issuer="12ABC34501DE35")
    result = Result(exact.replace("<vUnCom>10.5000000000", "<vUnCom>99999999999.0000000001"))
    [row] = result.invoices
    assert (row["dhemi"], row["demi"]) == (datetime(2026, 4, 1, 1, 45, tzinfo=UTC), date(2026, 3, 31))
    assert (row["emit_cnpj"], row["vnf"], row["cstat"], row["flags"]) == (
        "12ABC34501DE35",
        Decimal("21.00"),
        "100",
        None,
    )
    assert [result.items[0][name] for name in ("vuncom", "ncm", "icms_group", "icms_cst")] == [
        Decimal("99999999999.0000000001"),
        "07133399",
        "ICMS00",
        "00",
    ]


def test_older_layouts_have_a_date_alone_and_payments_without_detpag():
    old = re.sub("<dhEmi>.*</dhEmi>", "<dEmi>2012-05-06</dEmi>", invoice()).replace("23:59:00-03:00", "10:00:00")
    old = re.sub(
        "<pag>.*</pag>", "<pag><tPag>01</tPag><vPag>1</vPag></pag><pag><tPag>03</tPag><vPag>20</vPag></pag>", old
    )
    result = Result(old)
    assert [result.invoices[0][name] for name in ("dhemi", "demi")] == [None, date(2012, 5, 6)]
    assert result.invoices[0]["dhrecbto"] == datetime(2026, 3, 31, 13, tzinfo=UTC)
    assert [(row["npag"], row["tpag"], row["vpag"]) for row in result.payments] == [(1, "01", 1), (2, "03", 20)]


def test_in_a_batch_each_invoice_gets_its_own_items_and_its_own_answer():
    answers = protocol(access_key(3), 302) + protocol(access_key(1))
    batch = f"<lote>{bare(1)}{bare(2, [item(), item()])}{bare(3)}{answers}</lote>"
    result = Result(batch, f"<retEnviNFe>{protocol(access_key(2))}</retEnviNFe>")
    assert [(row["nnf"], row["item_count"], row["cstat"]) for row in result.invoices] == [
        (1, 1, "100"),
        (2, 2, None),
        (3, 1, "302"),
    ]
    assert [row["chnfe"] for row in result.items] == list(map(access_key, (1, 2, 2, 3)))
    assert (result.counts[LOADED], result.counts[OTHER]) == (1, 1)


@pytest.mark.parametrize(
    "other",
    [
        f"<cteProc><infDoc><infNFe><chave>{access_key(1)}</chave></infNFe></infDoc></cteProc>",
        f"<MDFe><infNFe><chNFe>{access_key(1)}</chNFe></infNFe></MDFe>",
        event(access_key(1)).replace("chNFe", "chCTe"),
        f"<resNFe><chNFe>{access_key(1)}</chNFe><vNF>1.00</vNF></resNFe>",
        "<a/>",
    ],
)
def test_freight_documents_and_summaries_are_not_invoices(other):
    result = Result(other, invoice())
    assert ([row["origin"] for row in result.invoices], result.events, result.counts[OTHER]) == ([1], [], 1)


def test_events_in_all_their_forms():
    key = access_key(1)
    requests = [re.search("<evento.*</evento>", event(key, "110110", sequence=number))[0] for number in (1, 2)]
    replies = [re.search("<retEvento.*</retEvento>", event(key, "110110", *pair))[0] for pair in ((573, 2), (135, 1))]
    result = Result(
        event(key),
        event(key, status=None),
        f"<lote>{''.join(requests + replies)}</lote>",
        invoice().replace("</nfeProc>", replies[1] + "</nfeProc>"),
        f"<resEvento><chNFe>{key}</chNFe><tpEvento>110111</tpEvento><nProt>9</nProt></resEvento>",
        f"<cancNFe><infCanc><chNFe>{key}</chNFe><nProt>8</nProt></infCanc></cancNFe>",
        f"<retCancNFe><infCanc><cStat>101</cStat><chNFe>{key}</chNFe><nProt>7</nProt></infCanc></retCancNFe>",
    )
    assert [
        tuple(row[name] for name in ("origin", "tpevento", "nseqevento", "cstat", "nprot")) for row in result.events
    ] == [
        (0, "110111", 1, "135", "325269000000001"),
        (1, "110111", 1, None, None),
        (2, "110110", 1, "135", "325269000000001"),
        (2, "110110", 2, "573", "325269000000001"),
        (3, "110110", 1, "135", "325269000000001"),
        (4, "110111", None, None, "9"),
        (5, "110111", None, None, None),
        (6, "110111", None, "101", "7"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "flags"),
    [
        (access_key(1), access_key(1)[:43] + "X", "check_digit"),
        (access_key(1), access_key(2)[:34] + access_key(1)[34:], "check_digit"),
        (f"<chNFe>{access_key(1)}", f"<chNFe>{access_key(2)}", "protocol_key"),
        (f'Id="NFe{access_key(1)}"', "", None),
        ("<vProd>21.00</vProd><cEANTrib>", "<vProd>21.01</vProd><cEANTrib>", "items_total"),
        ("<indTot>1", "<indTot>0", "items_total"),
        ("<vNF>21.00", "<vNF>20.00", "invoice_total"),
        ("<vST>0.00</vST>", "<vST>5.00</vST>", None),
        ("<vOutro>0.00</vOutro><vNF>21.00", "<vOutro>1.50</vOutro><vNF>22.50", None),
        ("<pICMS>18.0000", "<pICMS>18,00", "bad_value"),
    ],
)
def test_a_doubtful_invoice_is_loaded_and_flagged(old, new, flags):
    assert old in invoice()
    assert [row["flags"] for row in Result(invoice(5), invoice().replace(old, new)).invoices] == [None, flags]


@pytest.mark.parametrize(
    "text", ["1,50", "1.005", "1e2", "0x10", "NaN", "1.2.3", ".", "9" * 14, "9" * 27, str(2**128 + 5)]
)
def test_a_number_that_does_not_fit_is_kept_as_text(text):
    result = Result(invoice().replace("<vPag>21.00", f"<vPag>{text}"), invoice(2))
    assert [(row["vpag"], row["rescued"]) for row in result.payments] == [(None, {"vpag": text}), (21, None)]


LAUGHS = '<!DOCTYPE a [<!ENTITY a "ha"><!ENTITY b "&a;&a;&a;&a;">]><a>&b;</a>'


@pytest.mark.parametrize(
    ("data", "line", "reason"),
    [
        ("", None, "empty"),
        (f"{DECLARATION}\n{PRETTY}".replace("<natOp>VENDA", "<natOp>A & B"), 8, "not well-formed XML"),
        (CLEAN[:-30], 1, "not well-formed XML"),
        (CLEAN + BODY, 1, "two files are joined"),
        (CLEAN.replace('versao="4.00"', 'a="1" a="2"'), 1, "duplicate attribute"),
        (CLEAN.encode("latin-1"), 1, "set `encoding: latin-1`"),
        (CLEAN.replace("UTF-8", "klingon").encode("latin-1"), 1, "unknown encoding"),
        (f"{DECLARATION}\n{LAUGHS}", 2, "DOCTYPE"),
        ('<!DOCTYPE a SYSTEM "absent.dtd"><a/>', 1, "DOCTYPE"),
        (SOAP.format(escape(LAUGHS.replace("a>", "infNFe>"))), None, "DOCTYPE"),
        ("<a>" * 5000 + "</a>" * 5000, None, "nested deeper than the limit"),
        ("<infNFe>" + "<det/>" * 5000 + "</infNFe>", None, "more items than"),
        (gzip.compress(b" " * (MAX_BYTES + 1), 1), None, "larger than the limit of 32 MiB"),
        (gzip.compress(CLEAN.encode())[:-9], None, "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_reject_has_its_line_reason_and_bytes_and_spares_its_neighbours(data, line, reason):
    result = Result(invoice(1), data, invoice(2))
    [reject] = result.rejects
    assert (reject.origin, reject.line, reject.raw) == ("1", line, data.encode() if isinstance(data, str) else data)
    assert reason in reject.reason
    assert [(row["origin"], row["nnf"]) for row in result.invoices] == [(0, 1), (2, 2)]


def test_the_encoding_setting_applies_only_where_utf8_fails():
    result = Result(CLEAN.encode("latin-1"), CLEAN, parser=Parser(encoding="latin-1"))
    assert [row["infcpl"] for row in result.invoices] == ["Até já > ok"] * 2


def test_a_user_adds_columns_by_their_paths():
    columns = {
        "lots": ("det/prod/rastro/nLote", "list"),
        "plain_icms": ("det/imposto/ICMS/ICMS00/vICMS", "decimal(10,3)"),
        "due": ("/nfeProc/NFe/infNFe/cobr/dup/dVenc", "date"),
        "label": ("infAdic/obsCont/@xCampo", "text"),
        "app": ("protNFe/infProt/verAplic", "text"),
        "version": ("infEvento/verEvento", "text"),
    }
    more = "<cobr><dup><dVenc>2026-04-01</dVenc></dup><dup><dVenc>2026-05-01</dVenc></dup></cobr>"
    more += '<infAdic><obsCont xCampo="a&amp;b"/></infAdic>'
    document = invoice(1, [item(), item()]).replace("</infNFe>", more + "</infNFe>")
    document = document.replace(
        "</prod>", "<rastro><nLote>A</nLote></rastro><rastro><nLote>B</nLote></rastro></prod>", 1
    )
    result = Result(document, event(access_key(1)), parser=Parser(columns))
    assert [result.invoices[0][name] for name in ("due", "label", "app")] == [date(2026, 4, 1), "a&b", "1.0"]
    assert [(row["lots"], row["plain_icms"], row["vicms"]) for row in result.items] == [
        (["A", "B"], Decimal("3.78"), Decimal("3.78")),
        (None, Decimal("3.78"), Decimal("3.78")),
    ]
    assert result.events[0]["version"] == "1.00"
    with pytest.raises(ConfigError, match="items table already has a column 'ncm'"):
        Parser({"ncm": ("det/prod/NCM", "text")})


def test_the_xml_is_kept_on_request_and_a_batch_is_not_kept_once_for_each_invoice():
    cancellation = event(access_key(1))
    result = Result(
        SAME["Latin-1"], f"<enviNFe>{bare(1)}{bare(2)}</enviNFe>", cancellation, parser=Parser(keep_xml=True)
    )
    kept = [gzip.decompress(row["xml_gz"]) for row in result.invoices + result.events]
    assert kept == [SAME["Latin-1"], bare(1).encode(), bare(2).encode(), cancellation.encode()]
    assert "xml_gz" not in Result(CLEAN).invoices[0]


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
def test_latin_1_as_windows_writes_it_keeps_its_quotes(start):
    document = invoice(note="“Ação” por 5 €").replace("UTF-8", "ISO-8859-1").encode("cp1252")
    assert Result(start + document).invoices[0]["infcpl"] == "“Ação” por 5 €"
