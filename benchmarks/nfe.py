"""Invoices from their source to committed bronze, beside lxml's parser alone and nfelib."""

import argparse
import os
import sys
import tempfile
import time
import zipfile
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import mean, median

import psycopg
from lxml import etree
from nfelib.nfe.bindings.v4_0.proc_nfe_v4_00 import NfeProc
from xsdata.formats.dataclass.parsers import XmlParser

from benchmarks.measure import PILAKE, measure, target
from tests.nfe.documents import receipts
from tests.support.project import Project
from tests.support.servers import postgres_server

PARTS = ["zip", "cores", "postgres", "folder", "memory", "listing"]
LISTED = (50_000, 250_000)
SAMPLE = 500  # documents for the peers


def generate(folder, count, database_url, loose):
    """Write the documents to each source. Gives their totals."""
    items = cents = 0
    with ExitStack() as stack:
        archive = stack.enter_context(zipfile.ZipFile(folder / "all.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1))
        if database_url:
            cursor = stack.enter_context(psycopg.connect(database_url)).cursor()
            cursor.execute("CREATE TABLE documents (id bigint PRIMARY KEY, xml text COMPRESSION lz4)")
            copy = stack.enter_context(cursor.copy("COPY documents FROM STDIN"))
        (folder / "loose").mkdir()
        for number, xml, item_count, total in receipts(1, count):
            items, cents = items + item_count, cents + total
            archive.writestr(f"{number}.xml", xml)
            if loose:
                (folder / "loose" / f"{number}.xml").write_bytes(xml.encode())
            if database_url:
                copy.write_row((number, xml))
    return count, items, cents


def uncache(folder):
    """Invoices that arrived over a month are not in the page cache."""
    os.sync()
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class Peers:
    """A shared machine's speed drifts from minute to minute, so they are timed just before and after each load."""

    def __init__(self):
        self._documents = [xml.encode() for _, xml, *_ in receipts(1, SAMPLE)]
        self._nfelib = partial(XmlParser().from_bytes, clazz=NfeProc)  # its fastest use: one parser, warmed up
        self._nfelib(self._documents[0])

    def timed(self):
        """The CPU-seconds that lxml and nfelib take for a document."""
        return _cpu_each(etree.fromstring, self._documents * 40), _cpu_each(self._nfelib, self._documents)


def _cpu_each(parse, documents):
    start = time.thread_time()
    for document in documents:
        parse(document)
    return (time.thread_time() - start) / len(documents)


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


def listing(folder):
    """Print what listing and remembering loose files takes. They hold no invoice, so nothing else hides it."""
    (loose := folder / "listed").mkdir()
    peaks, count = [], 0
    for wanted in LISTED:
        for number in range(count, wanted):
            (loose / f"{number:044}-procNFe.xml").write_text("<other/>")
        count = wanted
        with tempfile.TemporaryDirectory(dir=folder) as root:
            project = Project(root)
            project.pipeline("bench", {"bronze": {"nfe": {"source": "nfe", "path": str(loose), "mode": "incremental"}}})
            cost = measure([*PILAKE, "run", "bench"], cwd=root)
        print(f"{count:,} loose files: {cost}", flush=True)
        peaks.append(cost.peak_mib)
    print(f"MiB for each 100,000 loose files: {(peaks[1] - peaks[0]) / (LISTED[1] - LISTED[0]) * 1e5:.1f}")


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--documents", type=int, default=125_000)
    arguments.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="`cores` needs an idle machine")
    arguments.add_argument("--rounds", type=int, default=3, help="each ratio is the median of these")
    options = arguments.parse_args()
    parts, cores = set(options.only), sorted(os.sched_getaffinity(0))[:2]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pilake-bench-")))
        if "listing" in parts:
            listing(folder)
        if parts == {"listing"}:
            return 0
        url = stack.enter_context(postgres_server()).url if "postgres" in parts else None
        totals, peers, ratios = generate(folder, options.documents, url, "folder" in parts), Peers(), defaultdict(list)

        def compared(label, source, settings=None):
            before = peers.timed()
            cost = load(folder, label, source, totals, cores, settings)
            lxml, nfelib = (totals[0] * mean(pair) for pair in zip(before, peers.timed(), strict=True))
            print(f"  lxml alone: {lxml:.1f} CPU-s; nfelib: {nfelib:,.0f}", flush=True)
            ratios[f"{label}, rate per core against nfelib", "at_least", 12].append(nfelib / cost.cpu)
            ratios[f"{label}, CPU against lxml alone", "at_most", 3.5].append(cost.cpu / lxml)
            return cost

        zipped = {"path": str(folder / "all.zip")}
        for _ in range(options.rounds):
            if parts & {"zip", "cores"}:
                two = compared("zip", zipped)
            if "cores" in parts:
                one = load(folder, "zip, on one core", zipped, totals, cores[:1])
                ratios["two cores against one", "at_least", 1.7].append(one.wall / two.wall)
            if "postgres" in parts:
                compared("PostgreSQL", {"connection": "db", "table": "documents"}, {"AIRFLOW_CONN_DB": url})
            if "folder" in parts:
                uncache(folder / "loose")
                compared("folder", {"path": str(folder / "loose")})
        met = [target(label, median(found), **{side: bound}) for (label, side, bound), found in ratios.items()]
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
