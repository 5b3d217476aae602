# yaml-language-server: $schema=pipeline.schema.json
description: NF-e and NFC-e files become invoices with their true status, and revenue and tax by issuer, day and NCM
when: changed

bronze:
  nfe:
    source: nfe
    path: examples/invoices/xml   # a folder of XML or zip files; these ones are made up

silver:
  invoice_status:
    sql_file: examples/invoices/sql/invoice_status.sql
    checks:
      - {unique: [tpamb, chnfe]}
      - {name: beyond_doubt, condition: flags IS NULL, on_fail: warn}
  invoices:
    sql: SELECT * FROM silver.invoice_status WHERE tpamb IS DISTINCT FROM '2'
  test_invoices:
    description: Issued in the authority's test environment, with no fiscal value
    sql: SELECT * FROM silver.invoice_status WHERE tpamb = '2'
  invoice_items:
    sql_file: examples/invoices/sql/invoice_items.sql

gold:
  invoice_revenue:
    sql_file: examples/invoices/sql/invoice_revenue.sql
