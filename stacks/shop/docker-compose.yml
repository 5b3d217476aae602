# A made-up shop for the price_tracker example to scrape, and the smallest example of a stack.
services:
  shop:
    build: .
    image: pilake-shop
    init: true
    mem_limit: 64m
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/8000"]
      interval: 2s
      retries: 30
