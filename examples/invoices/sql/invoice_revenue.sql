-- Authorised outbound invoices, other than returns, by the issuer's local day.
-- Transfers and other shipments that are not sales are outbound too: leave their CFOPs out here.
SELECT
    issuer,
    demi AS day,
    ncm,
    count(DISTINCT chnfe) AS invoices,
    count(*) AS items,
    coalesce(sum(vprod - coalesce(vdesc, 0)) FILTER (indtot IS DISTINCT FROM '0'), 0) AS revenue,
    coalesce(sum(vicms), 0) AS icms,
    coalesce(sum(vicmsst), 0) AS icms_st,
    coalesce(sum(vipi), 0) AS ipi,
    coalesce(sum(vpis), 0) AS pis,
    coalesce(sum(vcofins), 0) AS cofins,
    coalesce(sum(vissqn), 0) AS issqn,
    coalesce(sum(vibs), 0) AS ibs,
    coalesce(sum(vcbs), 0) AS cbs
FROM silver.invoice_items
WHERE status = 'authorised' AND tpnf = '1' AND finnfe IS DISTINCT FROM '4'
GROUP BY ALL
ORDER BY ALL
