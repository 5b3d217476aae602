description: Tracks the prices on a wish list. It needs Docker and Spark. To run it every four hours, add
  schedule "0 */4 * * *".
when: changed

bronze:
  wish_list:
    source: scraper
    build: scrapers/prices
    env:
      URL: http://shop:8000/
    stacks: [shop]  # the made-up shop; a real one needs no stack

silver:
  prices:
    spark_job: clean_prices.py
    inputs: [bronze.wish_list]
    incremental: true
    write: append
    checks:
      - {name: positive_price, condition: price IS NULL OR price > 0, on_fail: reject}

gold:
  best_prices:
    spark_job: best_prices.py
    inputs: [silver.prices]
