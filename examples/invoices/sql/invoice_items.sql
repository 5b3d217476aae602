-- The items of the one copy that silver.invoices keeps of each invoice, with what reports group by.
SELECT
    items.* EXCLUDE (_load_id, _loaded_at, _source, _row, _rescued),
    coalesce(invoices.emit_cnpj, invoices.emit_cpf) AS issuer,
    invoices.demi,
    invoices.tpnf,
    invoices.finnfe,
    invoices.status
FROM bronze.nfe_items AS items
JOIN silver.invoices ON invoices.invoice_id = items.invoice_id AND invoices.bronze_load = items._load_id
