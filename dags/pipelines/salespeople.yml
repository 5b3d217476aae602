# yaml-language-server: $schema=pipeline.schema.json
description: A salesperson dimension with history, and sales joined to it as it was on the day
when: changed

bronze:
  staff: {source: file, path: examples/salespeople/staff/*.csv, mode: incremental}
  sales: {source: file, path: examples/salespeople/sales/*.csv, mode: incremental}
  pay_grades: {source: file, path: examples/salespeople/pay_grades.csv}

silver:
  salespeople:
    sql_file: examples/salespeople/dimension.sql
    incremental: [bronze.staff]
    write: history
    key: [id]
    track: [territory, monthly_pay, manager]
    ignore: [hired_on]
    as_of: exported_on
    deleted_when: status = 'left'
  sales:
    sql: SELECT id, salesperson_id, sold_on, amount FROM bronze.sales
    incremental: true
    write: upsert
    key: [id]

gold:
  sales_fact:
    sql: |
      SELECT s.id, s.sold_on, s.amount, p._sk AS salesperson_sk, p.territory
      FROM silver.sales s
      LEFT JOIN silver.salespeople p
        ON p.id = s.salesperson_id
        AND s.sold_on >= p._valid_from
        AND (s.sold_on < p._valid_to OR p._valid_to IS NULL)
    checks:
      - {unique: id}
      - {not_null: salesperson_sk, on_fail: warn}
