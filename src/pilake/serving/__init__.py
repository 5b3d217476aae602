"""Showing the lake: read-only keys, Superset, Dremio, mailed reports and the Lake page."""

ANALYTICS, DREMIO = "analytics", "dremio"
PRODUCT_STACKS = (ANALYTICS, DREMIO)  # The stacks in which the lake is published. Superset is in `analytics`.
