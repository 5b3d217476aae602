<?xml version="1.0" encoding="UTF-8"?>
<procEventoNFe xmlns="http://www.portalfiscal.inf.br/nfe" versao="1.00">
 <evento versao="1.00">
  <infEvento Id="ID1101112526031122233300018165001000000003100023757501">
   <cOrgao>25</cOrgao>
   <tpAmb>1</tpAmb>
   <CNPJ>11222333000181</CNPJ>
   <chNFe>25260311222333000181650010000000031000237575</chNFe>
   <dhEvento>2026-03-10T15:00:00-03:00</dhEvento>
   <tpEvento>110111</tpEvento>
   <nSeqEvento>1</nSeqEvento>
   <verEvento>1.00</verEvento>
   <detEvento versao="1.00">
    <descEvento>Cancelamento</descEvento>
    <nProt>325260000000003</nProt>
    <xJust>O cliente desistiu da compra</xJust>
   </detEvento>
  </infEvento>
 </evento>
 <retEvento versao="1.00">
  <infEvento>
   <tpAmb>1</tpAmb>
   <verAplic>1.0</verAplic>
   <cOrgao>25</cOrgao>
   <cStat>135</cStat>
   <xMotivo>Resposta ao evento</xMotivo>
   <chNFe>25260311222333000181650010000000031000237575</chNFe>
   <tpEvento>110111</tpEvento>
   <nSeqEvento>1</nSeqEvento>
   <dhRegEvento>2026-03-10T15:00:05-03:00</dhRegEvento>
   <nProt>325269000000003</nProt>
  </infEvento>
 </retEvento>
</procEventoNFe>
