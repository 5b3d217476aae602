"""Invoices from their source to committed bronze, beside lxml's parser alone and nfelib."""

import argparse
import os
import sys
import tempfile
import time
import zipfile
from contextlib import ExitStack
from pathlib import Path

import psycopg
from lxml import etree
from nfelib.nfe.bindings.v4_0.proc_nfe_v4_00 import NfeProc
from xsdata.formats.dataclass.parsers import XmlParser

from benchmarks.measure import PILAKE, measure, target
from tests.nfe.documents import receipts
from tests.support.project import Project
from tests.support.servers import postgres_server

PARTS = ["zip", "cores", "postgres", "folder", "memory"]
SAMPLE = 300  # documents for nfelib


def generate(folder, count, database_url, loose):
    """Write the documents to each source. Gives their totals, and the CPU that lxml takes to parse them in memory."""
    items = cents = lxml_cpu = 0
    with ExitStack() as stack:
        archive = stack.enter_context(zipfile.ZipFile(folder / "all.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1))
        if database_url:
            cursor = stack.enter_context(psycopg.connect(database_url)).cursor()
            cursor.execute("CREATE TABLE documents (id bigint PRIMARY KEY, xml text COMPRESSION lz4)")
            copy = stack.enter_context(cursor.copy("COPY documents FROM STDIN"))
        (folder / "loose").mkdir()
        for first in range(1, count + 1, 500):
            documents = []
            for number, xml, item_count, total in receipts(first, min(500, count + 1 - first)):
                documents.append(xml.encode())
                items, cents = items + item_count, cents + total
                archive.writestr(f"{number}.xml", documents[-1])
                if loose:
                    (folder / "loose" / f"{number}.xml").write_bytes(documents[-1])
                if database_url:
                    copy.write_row((number, xml))
            start = time.thread_time()
            for document in documents:
                etree.fromstring(document)
            lxml_cpu += time.thread_time() - start
    return (count, items, cents), lxml_cpu


def nfelib_rate():
    """Its fastest use: one parser for all the documents, warmed up."""
    parser, documents = XmlParser(), [xml.encode() for _, xml, *_ in receipts(1, SAMPLE + 10)]
    for document in documents[:10]:
        parser.from_bytes(document, NfeProc)
    start = time.thread_time()
    for document in documents[10:]:
        parser.from_bytes(document, NfeProc)
    return SAMPLE / (time.thread_time() - start)


def load(folder, label, source, expected, cores, settings=None):
    """One `pilake run` into a new lake, checked against the generator's totals."""
    with tempfile.TemporaryDirectory(dir=folder) as root:
        project = Project(root)
        project.settings(settings or {})
        project.pipeline("bench", {"bronze": {"nfe": {"source": "nfe", **source}}})
        placed = ["taskset", "-c", ",".join(map(str, cores))]
        cost = measure([*placed, *PILAKE, "run", "bench"], cwd=root)
        [found] = project.rows(
            "SELECT count(*), (SELECT count(*) FROM bronze.nfe_items), sum(vnf) * 100 FROM bronze.nfe_invoices"
        )
    if found != expected:
        raise SystemExit(f"{label}: the lake has {found}, and the source {expected}")
    print(f"{label}: {cost}; {expected[0] / cost.wall:,.0f} documents a second", flush=True)
    return cost


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--documents", type=int, default=125_000)
    arguments.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="`cores` needs an idle machine")
    options = arguments.parse_args()
    parts, cores, met = set(options.only), sorted(os.sched_getaffinity(0))[:2], []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pilake-bench-")))
        url = stack.enter_context(postgres_server()).url if "postgres" in parts else None
        totals, lxml_cpu = generate(folder, options.documents, url, "folder" in parts)
        nfelib = nfelib_rate()
        print(f"lxml: {options.documents / lxml_cpu:,.0f} documents a CPU-second; nfelib: {nfelib:,.0f}", flush=True)

        def compared(label, source, settings=None):
            cost = load(folder, label, source, totals, cores, settings)
            met.append(target(f"{label}, rate per core against nfelib", totals[0] / cost.cpu / nfelib, at_least=12))
            met.append(target(f"{label}, CPU against lxml alone", cost.cpu / lxml_cpu, at_most=3.5))
            return cost

        zipped = {"path": str(folder / "all.zip")}
        if parts & {"zip", "cores"}:
            two = compared("zip", zipped)
        if "cores" in parts:
            one = load(folder, "zip, on one core", zipped, totals, cores[:1])
            met.append(target("two cores against one", one.wall / two.wall, at_least=1.7))
        if "postgres" in parts:
            compared("PostgreSQL", {"connection": "db", "table": "documents"}, {"AIRFLOW_CONN_DB": url})
        if "folder" in parts:
            compared("folder", {"path": str(folder / "loose")})
        if "memory" in parts:
            (folder / "many").mkdir()
            for copy in range(10):  # generating ten batches would take longer than loading them
                os.link(folder / "all.zip", folder / "many" / f"{copy}.zip")
            tenfold = tuple(10 * figure for figure in totals)
            large = load(folder, "ten such zips", {"path": str(folder / "many")}, tenfold, cores)
            met.append(target("MiB in the largest process", large.peak_mib, at_most=600))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
