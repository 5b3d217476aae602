"""Publishing in Superset: the database, a dataset for each view, and the dashboards of the pipeline files."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pilake.lake.layout import table_folder
from pilake.lake.store import BucketStore
from pilake.serving.dashboards import publish_dashboards
from pilake.serving.http import Login, RefusedError
from pilake.serving.offer import Offer
from pilake.serving.superset_api import Superset

DATABASE = "Lake"
THROUGH_DREMIO = "Lake through Dremio"
MOUNT = "/lake"  # where the stack has a lake that is a folder


def publish_superset(superset: Superset, offer: Offer, dremio: Login | None = None) -> list[str]:
    """Gives what could not be published, which does not hold back the rest. `dremio` is its Arrow Flight address.

    Datasets are never deleted, because the charts that people made on them would be lost.
    """
    superset.secrets += [key.secret for key in offer.keys]
    known = {row["database_name"]: row["id"] for row in superset.listed("database", "database_name")}
    problems: list[str] = []
    # Superset stores this field encrypted, and hides it in its pages and exports.
    extra = json.dumps({"connect_args": {"catalog": json.dumps(engine_catalog(offer))}})
    database = _database(superset, known, DATABASE, "duckdb+pilake://", masked_encrypted_extra=extra)
    datasets = _datasets(superset, database, offer, problems)
    problems += publish_dashboards(superset, offer.plan, datasets)
    if dremio:
        superset.secrets.append(dremio.password)
        address = f"{quote(dremio.user, safe='')}:{quote(dremio.password, safe='')}@{dremio.url}"
        try:
            database = _database(
                superset, known, THROUGH_DREMIO, f"dremio+flight://{address}/dremio?UseEncryption=false"
            )
            _datasets(superset, database, offer, problems)
        except RefusedError as error:
            problems.append(f"{THROUGH_DREMIO}: {error}")
    return problems


def engine_catalog(offer: Offer) -> dict[str, Any]:
    """What stacks/analytics/lake_engine.py reads."""
    store = offer.lake.store
    views = {name: {"sql": view.sql, "reads": view.reads} for name, view in offer.served.views.items()}
    if not isinstance(store, BucketStore):
        tables = {table: {"uri": f"{MOUNT}/{table_folder(table)}", "options": {}} for table in offer.served.tables}
        return {"tables": tables, "views": views}
    shared = {"aws_region": store.s3.region, "allow_http": "true", "max_retries": "3", "retry_timeout": "20s"}
    if offer.endpoint:
        shared["aws_endpoint_url"] = offer.endpoint
    tables = {
        table: {
            "uri": offer.lake.uri(table),
            "options": {**shared, "aws_access_key_id": key.id, "aws_secret_access_key": key.secret},
        }
        for key in offer.keys
        for table in key.tables
        if table in offer.schemas
    }
    certificate = Path(store.s3.ca_file).read_text() if store.s3.ca_file else None
    return {"tables": tables, "views": views, "certificate": certificate}


def _database(superset: Superset, known: dict[str, int], name: str, uri: str, **fields: str) -> int:
    read_only = dict.fromkeys(("allow_dml", "allow_ctas", "allow_cvas", "allow_file_upload"), False)
    body = {"database_name": name, "sqlalchemy_uri": uri, "expose_in_sqllab": True, **read_only, **fields}
    return superset.save("database", known.get(name), body)


def _datasets(superset: Superset, database: int, offer: Offer, problems: list[str]) -> dict[str, int]:
    ids = {
        f"{row['schema']}.{row['table_name']}": row["id"]
        for row in superset.listed("dataset", "schema", "table_name", "database.id")
        if row["database"]["id"] == database
    }
    stale = offer.stale_views()
    for name in offer.served.views:
        schema, _, table = name.partition(".")
        try:
            if name not in ids:
                ids[name] = superset.save(
                    "dataset", None, {"database": database, "schema": schema, "table_name": table}
                )
            elif name in stale:
                superset.call("PUT", f"/api/v1/dataset/{ids[name]}/refresh")
        except RefusedError as error:
            problems.append(f'{name}: {error} Try it with `pilake sql "FROM {name}"`.')
    return {name: ids[name] for name in offer.served.views if name in ids}
