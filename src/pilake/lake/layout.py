"""Where things lie in a lake."""

LAYER_FOLDERS = {"bronze": "01_bronze", "silver": "02_silver", "gold": "03_gold", "registry": "_privacy"}
UPLOADS = "_uploads"  # data files, under their path in the workspace
LOCKS = "_locks"
SUMMARIES = "_summaries"  # one small JSON file for each table
WORK = "_work"  # what a running Spark job reads and writes
SERVING = "_serving"  # which tables each read-only key reads
TOKENS = "_tokens"  # rotated OAuth tokens, encrypted
FORMAT = "_pilake.json"

LOG = "_delta_log"  # inside a table's folder
STATES = "_pilake"  # inside a table's folder
BLOBS = "_files"  # inside a table's folder


def table_folder(table: str) -> str:
    """`silver.orders` lies in `02_silver/orders`."""
    layer, _, name = table.partition(".")
    return f"{LAYER_FOLDERS[layer]}/{name}"


def commit_key(table: str, version: int) -> str:
    return f"{table_folder(table)}/{LOG}/{version:020}.json"
