# yaml-language-server: $schema=pipeline.schema.json
description: One Airbyte sync reads a grocer's receipts, and PySpark turns them into revenue by product
when: changed

bronze:
  grocer:
    source: airbyte
    command: [source-nfe]             # the connector for Brazilian invoices that comes with Pilake
    config: {path: examples/grocer}   # these ones are made up
    mode: incremental
    streams:                          # each fills bronze.grocer_NAME
      invoices: {key: invoice_id}
      items: {key: [invoice_id, nitem]}
      events: {key: event_id}
      unreadable: {stream: rejects}

# PILAKE_SPARK_MASTER says where the jobs run: `sail` needs no Java, and a cluster has `stack` and `pool`.
silver:
  sold_items:
    spark_job: sold_items.py
    inputs: [bronze.grocer_invoices, bronze.grocer_items, bronze.grocer_events]
    checks:
      - {unique: [receipt, line]}
      - {name: positive_quantity, condition: quantity > 0, on_fail: reject}

gold:
  product_revenue:
    spark_job: product_revenue.py
    inputs: [silver.sold_items]
    checks:
      - {not_null: revenue}

dashboards:
  grocer:
    title: Grocer
    charts:
      - {title: Revenue, type: number, view: staging.gold_product_revenue, value: sum(revenue)}
      - {title: Revenue by product, type: bar, view: staging.gold_product_revenue, value: sum(revenue), by: product}
      - {title: Revenue by day, type: line, view: staging.silver_sold_items, value: sum(total), by: day}
