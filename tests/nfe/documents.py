"""Made-up invoices and events. Their keys have the right check digit, and their totals add up."""

import base64
import random
from dataclasses import dataclass
from functools import cache

NS = 'xmlns="http://www.portalfiscal.inf.br/nfe"'
DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>'
ISSUER = "11222333000181"
GOODS = [
    ("CAFÉ TORRADO E MOÍDO", "09012100"),
    ("FEIJÃO CARIOCA TIPO 1", "07133399"),
    ("AÇÚCAR CRISTAL", "17019900"),
    ("PÃO &amp; TORRADA INTEGRAL", "19054000"),
    ("ARROZ BRANCO LONGO FINO", "10063021"),
    ("SABONETE DE GLICERINA", "34011190"),
]


def money(cents):
    return f"{cents // 100}.{cents % 100:02d}"


def access_key(number, issuer=ISSUER, model=65, month="2603"):
    start = f"25{month}{issuer}{model}001{number:09d}1{number * 7919 % 10**8:08d}"
    total = sum((ord(character) - 48) * (2 + place % 8) for place, character in enumerate(reversed(start)))
    return start + str((11 - total % 11) if total % 11 > 1 else 0)


@dataclass(frozen=True)
class Item:
    xml: str  # what lies inside det
    cents: int
    icms: int
    pis: int
    cofins: int


def item(code=1, quantity=2, price=1050, name=None):
    label, ncm = GOODS[code % len(GOODS)]
    cents = quantity * price
    icms, pis, cofins = cents * 18 // 100, cents * 165 // 10_000, cents * 76 // 1000
    ean, base = f"789{code * 104_729 % 10**10:010d}", f"<vBC>{money(cents)}</vBC>"
    xml = (
        f"<prod><cProd>{code:06d}</cProd><cEAN>{ean}</cEAN><xProd>{name or f'{label} {code}'}</xProd><NCM>{ncm}</NCM>"
        f"<CEST>17{code % 10**5:05d}</CEST><CFOP>5102</CFOP><uCom>UN</uCom><qCom>{quantity}.0000</qCom>"
        f"<vUnCom>{money(price)}00000000</vUnCom><vProd>{money(cents)}</vProd><cEANTrib>{ean}</cEANTrib>"
        f"<uTrib>UN</uTrib><qTrib>{quantity}.0000</qTrib><vUnTrib>{money(price)}00000000</vUnTrib><indTot>1</indTot>"
        f"</prod><imposto><vTotTrib>{money(icms + pis + cofins)}</vTotTrib><ICMS><ICMS00><orig>0</orig><CST>00</CST>"
        f"<modBC>3</modBC>{base}<pICMS>18.0000</pICMS><vICMS>{money(icms)}</vICMS></ICMS00></ICMS>"
        f"<PIS><PISAliq><CST>01</CST>{base}<pPIS>1.6500</pPIS><vPIS>{money(pis)}</vPIS></PISAliq></PIS>"
        f"<COFINS><COFINSAliq><CST>01</CST>{base}<pCOFINS>7.6000</pCOFINS><vCOFINS>{money(cofins)}</vCOFINS>"
        "</COFINSAliq></COFINS></imposto>"
    )
    return Item(xml, cents, icms, pis, cofins)


def bare(
    number=1, items=None, *, issuer=ISSUER, model=65, issued="2026-03-10T14:30:00-03:00", env=1, note="", signed=""
):
    """An NFe element. `note` is XML text."""
    items = [item()] if items is None else items
    key = access_key(number, issuer, model)
    total, icms, pis, cofins = (
        money(sum(getattr(one, part) for one in items)) for part in ("cents", "icms", "pis", "cofins")
    )
    details = "".join(f'<det nItem="{place}">{one.xml}</det>' for place, one in enumerate(items, 1))
    return (
        f'<NFe {NS}><infNFe Id="NFe{key}" versao="4.00"><ide><cUF>25</cUF><cNF>{key[35:43]}</cNF><natOp>VENDA</natOp>'
        f"<mod>{model}</mod><serie>1</serie><nNF>{number}</nNF><dhEmi>{issued}</dhEmi><tpNF>1</tpNF><idDest>1</idDest>"
        f"<cMunFG>2507507</cMunFG><tpImp>4</tpImp><tpEmis>1</tpEmis><cDV>{key[43]}</cDV><tpAmb>{env}</tpAmb>"
        "<finNFe>1</finNFe><indFinal>1</indFinal><indPres>1</indPres><procEmi>0</procEmi><verProc>1.0</verProc></ide>"
        f"<emit><CNPJ>{issuer}</CNPJ><xNome>MERCEARIA DE EXEMPLO {issuer[:2]} LTDA</xNome><enderEmit>"
        "<xLgr>RUA DE EXEMPLO</xLgr><nro>100</nro><xBairro>CENTRO</xBairro><cMun>2507507</cMun><xMun>João Pessoa</xMun>"
        "<UF>PB</UF><CEP>58010000</CEP><cPais>1058</cPais><xPais>BRASIL</xPais></enderEmit><IE>160000000</IE>"
        f"<CRT>3</CRT></emit>{details}<total><ICMSTot><vBC>{total}</vBC><vICMS>{icms}</vICMS>"
        "<vICMSDeson>0.00</vICMSDeson><vFCP>0.00</vFCP><vBCST>0.00</vBCST><vST>0.00</vST><vFCPST>0.00</vFCPST>"
        f"<vFCPSTRet>0.00</vFCPSTRet><vProd>{total}</vProd><vFrete>0.00</vFrete><vSeg>0.00</vSeg><vDesc>0.00</vDesc>"
        f"<vII>0.00</vII><vIPI>0.00</vIPI><vIPIDevol>0.00</vIPIDevol><vPIS>{pis}</vPIS><vCOFINS>{cofins}</vCOFINS>"
        f"<vOutro>0.00</vOutro><vNF>{total}</vNF></ICMSTot></total><transp><modFrete>9</modFrete></transp>"
        f"<pag><detPag><tPag>01</tPag><vPag>{total}</vPag></detPag></pag>"
        f"{note and f'<infAdic><infCpl>{note}</infCpl></infAdic>'}</infNFe>{signed}</NFe>"
    )


def protocol(key, status=100, env=1):
    return (
        f'<protNFe versao="4.00"><infProt><tpAmb>{env}</tpAmb><verAplic>1.0</verAplic><chNFe>{key}</chNFe>'
        f"<dhRecbto>2026-03-31T23:59:00-03:00</dhRecbto><nProt>325260{key[25:34]}</nProt><cStat>{status}</cStat>"
        f"<xMotivo>{'Autorizado o uso da NF-e' if status == 100 else 'Outra resposta'}</xMotivo></infProt></protNFe>"
    )


def invoice(number=1, items=None, *, status=100, **options):
    """An nfeProc document: the invoice and the authority's answer."""
    nfe = bare(number, items, **options)
    answer = protocol(nfe.partition('Id="NFe')[2][:44], status, options.get("env", 1))
    return f'{DECLARATION}<nfeProc {NS} versao="4.00">{nfe}{answer}</nfeProc>'


def event(key, kind="110111", status=135, sequence=1, env=1):
    """A request and, unless `status` is None, its reply."""
    about = f"<chNFe>{key}</chNFe>", f"<tpEvento>{kind}</tpEvento><nSeqEvento>{sequence}</nSeqEvento>"
    request = (
        f'<evento versao="1.00"><infEvento Id="ID{kind}{key}{sequence:02d}"><cOrgao>25</cOrgao><tpAmb>{env}</tpAmb>'
        f"<CNPJ>{key[6:20]}</CNPJ>{about[0]}<dhEvento>2026-03-10T15:00:00-03:00</dhEvento>{about[1]}"
        f'<verEvento>1.00</verEvento><detEvento versao="1.00"><descEvento>Cancelamento</descEvento>'
        f"<nProt>325260{key[25:34]}</nProt><xJust>O cliente desistiu da compra</xJust></detEvento></infEvento></evento>"
    )
    reply = (
        f'<retEvento versao="1.00"><infEvento><tpAmb>{env}</tpAmb><verAplic>1.0</verAplic><cOrgao>25</cOrgao>'
        f"<cStat>{status}</cStat><xMotivo>Resposta ao evento</xMotivo>{''.join(about)}"
        f"<dhRegEvento>2026-03-10T15:00:05-03:00</dhRegEvento><nProt>325269{key[25:34]}</nProt></infEvento></retEvento>"
    )
    return f'{DECLARATION}<procEventoNFe {NS} versao="1.00">{request}{reply if status else ""}</procEventoNFe>'


@cache
def _catalogue():
    chance = random.Random(1)
    return [item(code, chance.randint(1, 12), chance.randint(99, 19_999)) for code in range(1, 20_001)]


@cache
def _certificate(issuer):
    return base64.b64encode(random.Random(issuer).randbytes(1950)).decode()


def receipts(first, count):
    """Signed NFC-e documents of about 12 KB and 8 items, as (number, xml, items, total in cents)."""
    chance, catalogue = random.Random(first), _catalogue()
    for number in range(first, first + count):
        items = chance.choices(catalogue, k=4 + number % 9)
        issuer, noise = f"{10 + number % 89}222333000181", base64.b64encode(chance.randbytes(318)).decode()
        signed = (
            f"<infNFeSupl><qrCode><![CDATA[https://nfce.example/consulta?p={number:044d}|2|1|1|{noise[:40]}]]></qrCode>"
            "<urlChave>https://nfce.example/consulta</urlChave></infNFeSupl>"
            '<Signature xmlns="http://www.w3.org/2000/09/xmldsig#"><SignedInfo>'
            '<CanonicalizationMethod Algorithm="http://www.w3.org/TR/2001/REC-xml-c14n-20010315"/>'
            f'<SignatureMethod Algorithm="http://www.w3.org/2000/09/xmldsig#rsa-sha1"/>'
            f'<Reference URI="#NFe{number:044d}">'
            '<Transforms><Transform Algorithm="http://www.w3.org/2000/09/xmldsig#enveloped-signature"/>'
            '<Transform Algorithm="http://www.w3.org/TR/2001/REC-xml-c14n-20010315"/></Transforms>'
            '<DigestMethod Algorithm="http://www.w3.org/2000/09/xmldsig#sha1"/>'
            f"<DigestValue>{noise[40:68]}</DigestValue></Reference></SignedInfo><SignatureValue>{noise[80:]}"
            f"</SignatureValue><KeyInfo><X509Data><X509Certificate>{_certificate(issuer)}</X509Certificate></X509Data>"
            "</KeyInfo></Signature>"
        )
        issued = f"2026-03-{1 + number % 28:02d}T{number % 24:02d}:{number % 59:02d}:{number % 53:02d}-03:00"
        note = f"Pedido {number}. Tributos aproximados conforme a Lei 12.741/2012. Obrigado pela preferência."
        xml = invoice(number, items, issuer=issuer, issued=issued, note=note, signed=signed)
        yield number, xml, len(items), sum(one.cents for one in items)
