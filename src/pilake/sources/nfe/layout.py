"""Which tags become which columns. Paths start at infNFe, at infProt, or at the element that holds an event."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from pilake.errors import ConfigError

TEXT, LIST, INTEGER = pa.string(), pa.list_(pa.string()), pa.int64()
DATE, MOMENT = pa.date32(), pa.timestamp("us", "UTC")
_TYPES = {
    "text": TEXT,
    "list": LIST,
    "integer": INTEGER,
    "date": DATE,
    "timestamp": MOMENT,
    "money": pa.decimal128(15, 2),
    "rate": pa.decimal128(7, 4),
    "quantity": pa.decimal128(16, 4),
    "price": pa.decimal128(21, 10),
    "decimal": pa.decimal128(25, 10),
}

# The elements that make a row of each kind. A protocol is merged into its invoice.
ROOTS = {
    "invoice": ("infNFe",),
    "protocol": ("infProt",),
    "item": ("infNFe/det",),
    "payment": ("infNFe/pag/detPag", "infNFe/pag"),  # layout 3.10 repeats pag itself
    # The distribution service sends summaries of events and of invoices. infCanc is a cancellation before layout 3.10.
    "event": ("infEvento", "resEvento", "resNFe", "infCanc"),
}
# A freight document lists its invoices in elements that are also named infNFe, and have none of these parts.
PARTS = ("infNFe/ide", "infNFe/emit", "infNFe/det", "infNFe/total", "infNFe/pag")


@dataclass(frozen=True)
class Column:
    """A path ends in a tag, for its text; in `@name`, for an attribute; or in `#`, for the name of the last tag."""

    name: str
    type: pa.DataType
    paths: tuple[str, ...]


def _group(folder: str, prefix: str = "", **tags: str) -> list[Column]:
    """Columns by type. `icms_vBC` is the tag vBC in the column icms_vbc."""
    return [
        Column((prefix + word).lower().replace("@", ""), _TYPES[kind], (f"{folder}/{word.split('_')[-1]}".lstrip("/"),))
        for kind, words in tags.items()
        for word in words.split()
    ]


_ADDRESS = "xLgr nro xCpl xBairro cMun xMun UF CEP cPais xPais fone"

_INVOICE = [
    Column("chnfe", TEXT, ("@Id",)),
    *_group("", text="@versao"),
    *_group("ide", text="cUF cNF natOp mod", integer="serie nNF", timestamp="dhEmi"),
    Column("demi", DATE, ("ide/dhEmi", "ide/dEmi")),
    *_group("ide", timestamp="dhSaiEnt dhCont"),
    Column("dsaient", DATE, ("ide/dhSaiEnt", "ide/dSaiEnt")),
    *_group("ide", text="tpNF idDest cMunFG tpImp tpEmis cDV tpAmb finNFe tpNFDebito tpNFCredito indFinal indPres"),
    *_group("ide", text="indIntermed procEmi verProc xJust"),
    *_group("ide/NFref", list="refNFe"),
    *_group("emit", "emit_", text="CNPJ CPF xNome xFant IE IEST IM CNAE CRT"),
    *_group("emit/enderEmit", "emit_", text=_ADDRESS),
    *_group("dest", "dest_", text="CNPJ CPF idEstrangeiro xNome indIEDest IE ISUF IM email"),
    *_group("dest/enderDest", "dest_", text=_ADDRESS),
    *_group("retirada", "retirada_", text="CNPJ CPF xLgr nro xCpl xBairro cMun xMun UF CEP"),
    *_group("entrega", "entrega_", text="CNPJ CPF xLgr nro xCpl xBairro cMun xMun UF CEP"),
    *_group(
        "total/ICMSTot",
        money="vBC vICMS vICMSDeson vFCPUFDest vICMSUFDest vICMSUFRemet vFCP vBCST vST vFCPST vFCPSTRet vICMSMono "
        "vICMSMonoReten vICMSMonoRet vProd vFrete vSeg vDesc vII vIPI vIPIDevol vPIS vCOFINS vOutro vNF vTotTrib",
    ),
    *_group("total/ISSQNtot", money="vServ issqn_vBC vISS issqn_vPIS issqn_vCOFINS vISSRet"),
    *_group("total/retTrib", money="vRetPIS vRetCOFINS vRetCSLL vIRRF vRetPrev"),
    *_group("total/ISTot", money="vIS"),
    *_group("total/IBSCBSTot", money="vBCIBSCBS"),
    *_group("total/IBSCBSTot/gIBS/*", money="vIBSUF vIBSMun"),
    *_group("total/IBSCBSTot/*", money="vIBS vCBS vIBSMono vCBSMono"),
    *_group("total", money="vNFTot"),
    *_group("transp", text="modFrete"),
    *_group("transp/transporta", "transporta_", text="CNPJ CPF xNome IE UF"),
    *_group("cobr/fat", text="nFat", money="vOrig fat_vDesc vLiq"),
    *_group("pag", money="vTroco"),
    *_group("infAdic", text="infAdFisco infCpl"),
]

_PROTOCOL = _group("", text="cStat xMotivo nProt prot_chNFe", timestamp="dhRecbto")

_IBSCBS = "imposto/IBSCBS/gIBSCBS"
_ITEM = [
    *_group("", integer="@nItem"),
    *_group("prod", text="cProd cEAN xProd NCM CEST cBenef EXTIPI CFOP uCom", quantity="qCom", price="vUnCom"),
    *_group("prod", money="vProd", text="cEANTrib uTrib", quantity="qTrib", price="vUnTrib"),
    *_group("prod", money="vFrete vSeg vDesc vOutro", text="indTot xPed nItemPed"),
    *_group("prod/*", text="cProdANP cProdANVISA"),
    *_group("imposto", money="vTotTrib"),
    Column("icms_group", TEXT, ("imposto/ICMS/*/#",)),
    *_group(
        "imposto/ICMS/*",
        text="orig icms_CST CSOSN modBC modBCST motDesICMS motDesICMSST indDeduzDeson cBenefRBC motRedAdRem UFST",
        money="icms_vBC vICMS vBCFCP vFCP vBCST vICMSST vBCFCPST vFCPST vICMSDeson vICMSSTDeson vICMSOp vICMSDif "
        "vFCPDif vFCPEfet vBCSTRet vICMSSubstituto vICMSSTRet vBCFCPSTRet vFCPSTRet vBCSTDest vICMSSTDest vBCEfet "
        "vICMSEfet vCredICMSSN vICMSMono vICMSMonoReten vICMSMonoOp vICMSMonoDif vICMSMonoRet",
        rate="pICMS pRedBC pFCP pMVAST pRedBCST pICMSST pFCPST icms_pDif pFCPDif pST pFCPSTRet pRedBCEfet pICMSEfet "
        "pBCOp pCredSN adRemICMS adRemICMSReten adRemICMSDif adRemICMSRet pRedAdRem",
        quantity="qBCMono qBCMonoReten qBCMonoDif qBCMonoRet",
    ),
    *_group(
        "imposto/ICMSUFDest",
        money="vBCUFDest vBCFCPUFDest vFCPUFDest vICMSUFDest vICMSUFRemet",
        rate="pFCPUFDest pICMSUFDest pICMSInter pICMSInterPart",
    ),
    *_group("imposto/IPI", text="cEnq"),
    *_group("imposto/IPI/*", text="ipi_CST", money="ipi_vBC vIPI", rate="pIPI", quantity="qUnid vUnid"),
    *_group("impostoDevol/IPI", money="vIPIDevol"),
    *_group("imposto/II", money="ii_vBC vDespAdu vII vIOF"),
    *_group("imposto/PIS/*", text="pis_CST", money="pis_vBC vPIS", rate="pPIS", quantity="pis_qBCProd pis_vAliqProd"),
    *_group("imposto/PISST", "pisst_", money="vBC vPIS", rate="pPIS"),
    *_group("imposto/COFINS/*", text="cofins_CST", money="cofins_vBC vCOFINS", rate="pCOFINS"),
    *_group("imposto/COFINS/*", "cofins_", quantity="qBCProd vAliqProd"),
    *_group("imposto/COFINSST", "cofinsst_", money="vBC vCOFINS", rate="pCOFINS"),
    *_group("imposto/ISSQN", money="issqn_vBC vISSQN vDeducao vISSRet", rate="vAliq", text="cMunFG cListServ indISS"),
    *_group("imposto/IS", text="CSTIS cClassTribIS", money="vBCIS vIS", rate="pIS"),
    *_group("imposto/IBSCBS", text="ibscbs_CST cClassTrib"),
    *_group(_IBSCBS, money="ibscbs_vBC vIBS"),
    *_group(f"{_IBSCBS}/*", rate="pIBSUF pIBSMun pCBS", money="vIBSUF vIBSMun vCBS"),
    *(
        column
        for tax in ("IBSUF", "IBSMun", "CBS")
        for column in _group(f"{_IBSCBS}/g{tax}/*", f"{tax}_", rate="pDif pRedAliq pAliqEfet", money="vDif vDevTrib")
    ),
    *_group(f"{_IBSCBS}/gTribRegular", text="CSTReg cClassTribReg", money="vTribRegIBSUF vTribRegIBSMun vTribRegCBS"),
    *_group("imposto/IBSCBS/gIBSCBSMono", money="vTotIBSMonoItem vTotCBSMonoItem"),
    *_group("imposto/IBSCBS/gTransfCred", "transfcred_", money="vIBS vCBS"),
    *_group("imposto/IBSCBS/gAjusteCompet", "ajustecompet_", money="vIBS vCBS"),
    *_group("", money="vItem", text="infAdProd"),
]

_PAYMENT = [
    *_group("", text="indPag tPag xPag", money="vPag", date="dPag"),
    *_group("card", text="tpIntegra card_CNPJ tBand cAut"),
]

_EVENT = [
    *_group("", text="chNFe tpEvento", integer="nSeqEvento", timestamp="dhEvento"),
    *_group("", text="cOrgao tpAmb CNPJ CPF"),
    *_group("detEvento", text="descEvento xCorrecao chNFeRef detevento_nProt"),
    Column("xjust", TEXT, ("detEvento/xJust", "xJust")),
    *_group("", text="cStat xMotivo xEvento nProt cSitNFe"),
    Column("dhregevento", MOMENT, ("dhRegEvento", "dhRecbto")),
]

# Columns that come from no tag.
_OF_DOCUMENT = [pa.field("document", TEXT), pa.field("flags", TEXT)]
_OF_INVOICE = [pa.field("chnfe", TEXT), pa.field("invoice_id", INTEGER)]
_MADE = [pa.field("invoice_id", INTEGER), pa.field("item_count", INTEGER), pa.field("digest", TEXT), *_OF_DOCUMENT]
_XML = pa.field("xml_gz", pa.binary())


class Layout:
    """The built-in columns and the user's, given as {name: (path, type)}."""

    def __init__(self, extra: Mapping[str, tuple[str, str]], keep_xml: bool) -> None:
        built_in = {"invoice": _INVOICE, "protocol": _PROTOCOL, "item": _ITEM, "payment": _PAYMENT, "event": _EVENT}
        self.columns = {kind: list(columns) for kind, columns in built_in.items()}
        for name, (path, type_name) in extra.items():
            kind, below = _place(name, path)
            self.columns[kind].append(Column(name, _arrow_type(name, type_name), (below,)))
        fields = {kind: [pa.field(one.name, one.type) for one in columns] for kind, columns in self.columns.items()}
        xml = [_XML] if keep_xml else []
        self.schemas = {
            "_invoices": pa.schema([*fields["invoice"], *fields["protocol"], *_MADE, *xml]),
            "_items": pa.schema([*_OF_INVOICE, *fields["item"]]),
            "_payments": pa.schema([*_OF_INVOICE, pa.field("npag", INTEGER), *fields["payment"]]),
            "_events": pa.schema([*fields["event"], pa.field("event_id", INTEGER), *_OF_DOCUMENT, *xml]),
        }
        for suffix, schema in self.schemas.items():
            if taken := [name for name in extra if schema.names.count(name) > 1]:
                raise ConfigError(
                    f"The {suffix[1:]} table already has a column '{taken[0]}'.", "Use it, or rename yours."
                )


def _place(name: str, path: str) -> tuple[str, str]:
    """The kind of row that a user's path belongs to, and the path from that row's element."""
    path = re.sub(r"^/?(nfeProc/)?(NFe/)?(infNFe/)?", "", path)
    starts = {"item": "det/", "payment": "pag/detPag/", "protocol": "(protNFe/)?infProt/", "event": "(.*/)?infEvento/"}
    for kind, start in starts.items():
        if found := re.match(start, path):
            return kind, path[found.end() :]
    if path.startswith(("infNFeSupl/", "Signature/")):
        raise ConfigError(f"The column '{name}' lies outside infNFe.", "Set `keep_xml: true` to keep those parts.")
    return "invoice", path


def _arrow_type(name: str, type_name: str) -> pa.DataType:
    if type_name in _TYPES:
        return _TYPES[type_name]
    precision, scale = map(int, re.findall(r"\d+", type_name))
    if scale > precision or not precision:
        raise ConfigError(f"The column '{name}' has more decimal places than digits.", "Write it as decimal(15,2).")
    return pa.decimal128(precision, scale)
