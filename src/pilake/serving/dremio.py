"""Publishing in Dremio: a source on the lake, each served table promoted and refreshed, and three spaces of views."""

from typing import Any
from urllib.parse import urlsplit

from pilake.errors import ConfigError
from pilake.lake.layout import table_folder
from pilake.lake.store import BucketStore
from pilake.pipeline.served import staging_name
from pilake.pipeline.serving import TIERS
from pilake.serving.access import ReaderKey
from pilake.serving.dremio_api import Dremio
from pilake.serving.dremio_sql import path_sql, staging_sql, translate
from pilake.serving.http import RefusedError
from pilake.serving.offer import Offer

MARK = "/* Pilake replaces this view when it publishes. */"
_TRUST = (
    "Dremio trusts only the authorities in its Java's trust store. Add the certificate in PILAKE_S3_CA_FILE there, "
    "as docs/serving.md shows."
)


def publish_dremio(dremio: Dremio, offer: Offer) -> list[str]:
    """Gives what could not be published, which does not hold back the rest."""
    store = offer.lake.store
    if not isinstance(store, BucketStore):
        raise ConfigError("Dremio needs the lake on S3, and this one is a folder.", "Use the analytics stack instead.")
    dremio.secrets += [key.secret for key in offer.keys]
    for tier in TIERS:
        if not dremio.at([tier], maxChildren=0):
            dremio.create({"entityType": "space", "name": tier})
    if dremio.is_new:
        dremio.execute('ALTER SYSTEM SET "dremio.ui.outside_communication_disabled" = true')

    problems, queries, stale = [], {}, offer.stale_tables()
    for number, key in enumerate(offer.keys, 1):
        source = "lake" if number == 1 else f"lake_{number}"
        try:
            _provide_source(dremio, source, _source_config(offer, store, key))
        except RefusedError as error:
            if not (store.s3.ca_file and offer.endpoint.startswith("https:")):
                raise
            raise ConfigError(error.message, _TRUST) from None
        for table in filter(offer.schemas.__contains__, key.tables):
            path = [source, store.bucket, *f"{store.prefix}/{table_folder(table)}".strip("/").split("/")]
            try:
                _promote(dremio, path, refresh=table in stale)
                queries[staging_name(table)] = staging_sql(path, offer.schemas[table])
            except RefusedError as error:
                problems.append(f"{table}: {error}")
    problems += _provide_views(dremio, offer, queries)
    _remove_old_views(dremio, offer)
    return problems


def _source_config(offer: Offer, store: BucketStore, key: ReaderKey) -> dict[str, Any]:
    address = urlsplit(offer.endpoint)
    properties = {"fs.s3a.endpoint": address.netloc, "fs.s3a.path.style.access": "true"} if offer.endpoint else {}
    properties["dremio.s3.region"] = store.s3.region
    return {
        "credentialType": "ACCESS_KEY",
        "accessKey": key.id,
        "accessSecret": key.secret,
        "secure": address.scheme != "http",
        "compatibilityMode": bool(offer.endpoint),
        "rootPath": "/",
        "whitelistedBuckets": [store.bucket],  # the key may not list buckets
        "isCachingEnabled": False,  # a copy on Dremio's disk would outlive an erasure
        "propertyList": [{"name": name, "value": value} for name, value in properties.items()],
    }


def _provide_source(dremio: Dremio, name: str, config: dict[str, Any]) -> None:
    found = dremio.at([name], maxChildren=0)
    if not found:
        dremio.create({"entityType": "source", "type": "S3", "name": name, "config": config})
    elif any(found["config"].get(field) != value for field, value in config.items() if field != "accessSecret"):
        kept = {field: value for field, value in found.items() if field not in ("children", "state")}
        dremio.change("PUT", found, {**kept, "config": {**found["config"], **config}})


def _promote(dremio: Dremio, path: list[str], *, refresh: bool) -> None:
    found = dremio.at(path, maxChildren=0)
    if found is None:
        raise RefusedError(
            f"Dremio does not see {'/'.join(path[1:])}.",
            "If its container reaches the S3 server at another address, set PILAKE_READER_ENDPOINT.",
        )
    if found["entityType"] != "dataset":
        dataset = {"entityType": "dataset", "type": "PHYSICAL_DATASET", "path": path, "format": {"type": "Delta"}}
        dremio.change("POST", found, {**dataset, "id": found["id"]})
    elif refresh:
        dremio.execute(f"ALTER TABLE {path_sql(path)} REFRESH METADATA FORCE UPDATE")


def _provide_views(dremio: Dremio, offer: Offer, staging: dict[str, str]) -> list[str]:
    problems = []
    failed = {table for table in offer.served.tables if staging_name(table) not in staging}
    replaced: set[str] = set()  # Dremio keeps a view's columns as they were, so those above these are saved again
    for name, view in offer.served.views.items():
        if failed.intersection(view.reads):
            failed.add(name)
            continue
        try:
            sql = f"{staging.get(name) or (view.dremio_sql or translate(view.sql)).strip().rstrip(';')}\n{MARK}"
            found = dremio.at(path := name.split("."))
            if found and MARK not in found.get("sql", ""):
                problems.append(f"{name}: Dremio has a view of that name that Pilake did not make. Rename one of them.")
                continue
            if not found:
                dremio.create({"entityType": "dataset", "type": "VIRTUAL_DATASET", "path": path, "sql": sql})
            elif found["sql"] != sql or replaced.intersection(view.reads):
                kept = {field: found[field] for field in ("entityType", "type", "id", "path", "tag")}
                dremio.change("PUT", found, {**kept, "sql": sql})
                replaced.update([name, *(view.reads if name in staging else ())])
        except (RefusedError, ConfigError) as error:
            failed.add(name)
            problems.append(f"{name}: {error}" + ("" if name in staging else " Give the view a `dremio_sql`."))
    return problems


def _remove_old_views(dremio: Dremio, offer: Offer) -> None:
    for tier in reversed(TIERS):
        for child in list(dremio.children([tier])):
            if child["type"] == "DATASET" and ".".join(child["path"]) not in offer.served.views:
                found = dremio.at(child["path"])
                if found and MARK in found.get("sql", ""):
                    dremio.change("DELETE", found)
