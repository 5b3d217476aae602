# yaml-language-server: $schema=pipeline.schema.json
description: Orders from CSV files become revenue by region and month
schedule: "0 */4 * * *"
timezone: America/Sao_Paulo
when: changed

bronze:
  orders:
    source: file
    path: examples/shop/orders/*.csv
    mode: incremental
  stores:
    source: file
    path: examples/shop/stores.csv

silver:
  stores:
    sql: SELECT id, trim(city) AS city, region FROM bronze.stores
  orders:
    sql: SELECT id, store_id, ordered_on, product, quantity, quantity * unit_price AS total FROM bronze.orders
    incremental: true
    write: upsert
    key: [id]
    checks:
      - {name: positive_total, condition: total > 0, on_fail: reject}
      - {column: store_id, references: silver.stores.id, on_fail: reject}

gold:
  revenue:
    description: What each region sold in each month
    column_descriptions:
      month: The first day of the month of the order
      revenue: Quantity times unit price, without the rejected orders
    sql: |
      SELECT region, CAST(date_trunc('month', ordered_on) AS DATE) AS month, count(*) AS orders, sum(total) AS revenue
      FROM silver.orders
      JOIN silver.stores ON stores.id = orders.store_id
      GROUP BY ALL
      ORDER BY ALL

# For reading: `pilake sql "FROM application.region_ranking"`, or Superset with `pilake stack up analytics`.
views:
  business:
    sales: SELECT region, month, orders, revenue FROM staging.gold_revenue
  application:
    region_ranking: |
      SELECT region, sum(orders) AS orders, sum(revenue) AS revenue, rank() OVER (ORDER BY sum(revenue) DESC) AS place
      FROM business.sales
      GROUP BY region

dashboards:
  shop:
    title: Shop
    charts:
      - {title: Revenue, type: number, view: business.sales, value: sum(revenue)}
      - {title: Orders, type: number, view: business.sales, value: sum(orders)}
      - {title: Revenue by month, type: bar, view: business.sales, value: sum(revenue), by: [month, region], grain: month}
      - {title: Share of each region, type: pie, view: business.sales, value: sum(revenue), by: region}
      - {title: Regions, type: table, view: application.region_ranking}
