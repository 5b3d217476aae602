"""What an awkward file costs beside a clean one.

The same table is written as clean UTF-8 CSV and as Latin-1 with semicolons, `1.234,56` and day-first dates. Both are
loaded into bronze with no settings. Reading alone is compared with pyarrow's parser when it is given the types.

    python -m benchmarks.files [--megabytes 1000] [--memory-megabytes 10000]

`--shapes` compares, for each byte, the other shapes that people's files have, many small files with DuckDB, and a
large workbook with openpyxl.
"""

import argparse
import csv
import io
import random
import shutil
import statistics
import sys
import tempfile
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path

import openpyxl

from benchmarks.measure import PILAKE, measure, target

NAMES = ["id", "nome", "email", "endereco", "cidade", "cpf", "quantidade", "valor", "nascimento", "criado_em"]
FIRST = ["Ana", "João", "Maria", "José", "Antônio", "Luíza", "Pedro", "Conceição", "Lucas", "Júlia", "Rafael", "Bruna"]
LAST = ["Silva", "Araújo", "Souza", "Gonçalves", "Lima", "Magalhães", "Pereira", "Ribeiro", "Carvalho", "Nogueira"]
CITIES = ["São Paulo", "Belém", "Recife", "Florianópolis", "Porto Alegre", "Maceió", "Curitiba", "Belo Horizonte"]
BLOCK_ROWS = 100_000

BARE_PARSE = """
import sys, pyarrow as pa
from pyarrow import csv
types = dict.fromkeys(["nome", "email", "endereco", "cidade", "cpf"], pa.string())
types.update(id=pa.int64(), quantidade=pa.int64(), valor=pa.decimal128(18, 2), nascimento=pa.date32())
types.update(criado_em=pa.timestamp("us"))
for batch in csv.open_csv(sys.argv[1], convert_options=csv.ConvertOptions(column_types=types)):
    pass
"""
READ = """
import hashlib, sys
from pathlib import Path
from pilake.sources.file import read_file
for event in read_file(Path(sys.argv[1])):
    pass
with open(sys.argv[1], "rb") as file:
    hashlib.file_digest(file, "sha256")
"""
DUCKDB_FOLDER = """
import sys, duckdb
duckdb.sql(f"COPY (FROM read_csv('{sys.argv[1]}/*.csv', filename = true)) TO '{sys.argv[1]}.parquet'")
"""
BARE_WORKBOOK = """
import sys, openpyxl
for row in openpyxl.load_workbook(sys.argv[1], read_only=True).active.values:
    pass
"""
REMARKS = [' casa, "azul"', "\nfundos, portão 2 ", " ", ", apto 3", ""]
SMALL_FILES, SMALL_ROWS = 20_000, 20


def make_rows():
    chance = random.Random(1)
    for _ in range(BLOCK_ROWS):
        first, last, number = chance.choice(FIRST), chance.choice(LAST), chance.randrange(10**11)
        yield [
            f"{first} {chance.choice(LAST)} {last}",
            f"user{chance.randrange(10**8)}@example.org",
            f"Rua {chance.choice(FIRST)} {chance.choice(LAST)}, {chance.randrange(1, 3000)}",
            chance.choice(CITIES),
            "{}{}{}.{}{}{}.{}{}{}-{}{}".format(*f"{number:011}"),
            chance.randrange(500),
            Decimal(chance.randrange(10**7)).scaleb(-2),
            (datetime(1950, 1, 1) + timedelta(days=chance.randrange(20_000))).date(),
            datetime(2020, 1, 1) + timedelta(seconds=chance.randrange(10**8)),
        ]


def brazilian(row):
    *rest, money, day, moment = row
    return [*rest, f"{money:,}".translate(str.maketrans(",.", ".,")), f"{day:%d/%m/%Y}", f"{moment:%d/%m/%Y %H:%M:%S}"]


def encoded(rows, delimiter, encoding, quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n\x1e", quoting=quoting).writerows(rows)
    return text.getvalue().encode(encoding).split(b"\x1e")[:-1]


def shapes(rows):
    """The lines of each shape. They all hold the same numbers and dates."""
    clean = encoded(rows, ",", "utf-8")
    free_text = ([*row[:2], row[2] + REMARKS[n % len(REMARKS)], *row[3:]] for n, row in enumerate(rows))
    padded = (" , ".join(f'"{cell}"' if "," in str(cell) else f"{cell!s:<12}" for cell in row) for row in rows)
    bad = [b"0,cut short\n", b"0" + b",x" * 12 + b"\n", b'0,"never closed,x\n']
    return {
        "clean": clean,
        "free-text": encoded(free_text, ",", "utf-8"),
        "all-quoted": encoded(rows, ",", "utf-8", csv.QUOTE_ALL),
        "padded": [f" {line}\n".encode() for line in padded],
        "bad-rows": [line + bad[n % 3] if n % 1000 == 500 else line for n, line in enumerate(clean)],
    }


def write(path, lines, delimiter, blocks):
    """The block of rows over and over, with new ids."""
    with path.open("wb") as file:
        file.write(delimiter.join(NAMES).encode() + b"\n")
        template = b"%d" + delimiter.encode() + b"%b"
        for block in range(blocks):
            file.writelines(template % pair for pair in enumerate(lines, block * BLOCK_ROWS + 1))


def load(folder, path, count, total, summed="sum(valor)"):
    """The cost of loading a file into a new lake. The table must have the file's rows and their exact sum."""
    workspace = folder / "workspace"
    (workspace / "dags" / "pipelines").mkdir(parents=True)
    (workspace / "dags" / "pipelines" / "load.yml").write_text(f"bronze:\n  t:\n    source: file\n    path: {path}\n")
    cost = measure([*PILAKE, "run", "load"], cwd=workspace)
    right = f"count(nascimento + 1) = {count} AND count(year(criado_em)) = {count} AND {summed} = {total}"
    measure([*PILAKE, "sql", f"SELECT CASE WHEN {right} THEN 1 ELSE error('wrong rows') END FROM bronze.t"], workspace)
    shutil.rmtree(workspace)
    size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
    print(f"load {path.name}, {size / 1e6:.0f} MB, {count:,} rows: {cost}", flush=True)
    return cost


def compare_shapes(folder, rows, megabytes, rounds):
    by_shape = shapes(rows)
    blocks = max(1, round(megabytes * 1e6 / sum(map(len, by_shape["clean"]))))
    total, costs = sum(row[6] for row in rows), {name: [] for name in by_shape}
    for _ in range(rounds):
        for name, lines in by_shape.items():
            write(path := folder / f"{name}.csv", lines, ",", blocks)
            costs[name].append(load(folder, path, blocks * BLOCK_ROWS, blocks * total).cpu / path.stat().st_size)
            path.unlink()
    clean = statistics.median(costs.pop("clean"))
    return [
        target(f"CPU for each byte, {name} over clean", statistics.median(each) / clean, at_most=2)
        for name, each in costs.items()
    ]


def compare_small_files(folder, rows, rounds):
    (small := folder / "small").mkdir()
    lines, count = encoded(rows, ",", "utf-8"), SMALL_FILES * SMALL_ROWS
    for number in range(SMALL_FILES):
        ids = range(number * SMALL_ROWS, (number + 1) * SMALL_ROWS)
        body = b"".join(b"%d,%b" % (n, lines[n % BLOCK_ROWS]) for n in ids)
        (small / f"{number:05}.csv").write_bytes(",".join(NAMES).encode() + b"\n" + body)
    total = sum(rows[n % BLOCK_ROWS][6] for n in range(count))
    ratios = []
    for _ in range(rounds):
        peer = measure([sys.executable, "-c", DUCKDB_FOLDER, small])
        print(f"DuckDB's read_csv of the folder, to Parquet: {peer}")
        ratios.append(load(folder, small, count, total).cpu / peer.cpu)
    return target(f"CPU, {SMALL_FILES:,} small files over DuckDB", statistics.median(ratios), at_most=3)


def compare_workbook(folder, rows, rounds):
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [NAMES, *([number, *row] for number, row in enumerate(rows))]:
        sheet.append(row)
    book.save(path := folder / "large.xlsx")
    ratios = []
    for _ in range(rounds):
        peer = measure([sys.executable, "-c", BARE_WORKBOOK, path])
        print(f"openpyxl's loop over the cells: {peer}")
        # A sheet holds binary fractions, and openpyxl writes them with 16 digits, so the sum is right only to the cent.
        ratios.append(
            load(folder, path, BLOCK_ROWS, sum(row[6] for row in rows), "round(sum(valor), 2)").cpu / peer.cpu
        )
    print(f"CPU, a workbook over openpyxl's loop: {statistics.median(ratios):.3g}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--memory-megabytes", type=int, default=0, help="also load a Latin-1 file of this size")
    parser.add_argument("--shapes", nargs="*", choices=["csv", "small", "xlsx"], help="all of them, if none is named")
    parser.add_argument("--rounds", type=int, default=3, help="of the shapes, whose median is taken")
    options = parser.parse_args()
    rows = list(make_rows())
    if options.shapes is not None:
        wanted, met = options.shapes or ["csv", "small", "xlsx"], []
        with tempfile.TemporaryDirectory(prefix="pilake-bench-") as name:
            if "csv" in wanted:
                met += compare_shapes(Path(name), rows, options.megabytes, options.rounds)
            if "small" in wanted:
                met.append(compare_small_files(Path(name), rows, options.rounds))
            if "xlsx" in wanted:
                compare_workbook(Path(name), rows, options.rounds)
        return 0 if all(met) else 1
    clean_lines, latin_lines = encoded(rows, ",", "utf-8"), encoded(map(brazilian, rows), ";", "latin-1")
    block_megabytes, block_sum = (sum(map(len, latin_lines)) + 8 * BLOCK_ROWS) / 1e6, sum(row[6] for row in rows)
    blocks = max(1, round(options.megabytes / block_megabytes))
    with tempfile.TemporaryDirectory(prefix="pilake-bench-") as name:
        folder = Path(name)
        clean_file, latin_file = folder / "clean.csv", folder / "latin1.csv"
        write(clean_file, clean_lines, ",", blocks)
        bare, read = (measure([sys.executable, "-c", script, clean_file]) for script in (BARE_PARSE, READ))
        print(f"pyarrow's typed parse: {bare}\ndetect, read and hash: {read} ({read.cpu / bare.cpu:.2f} times)")
        clean = load(folder, clean_file, blocks * BLOCK_ROWS, blocks * block_sum)
        clean_file.unlink()
        write(latin_file, latin_lines, ";", blocks)
        latin = load(folder, latin_file, blocks * BLOCK_ROWS, blocks * block_sum)
        peaks = [clean.peak_mib, latin.peak_mib]
        if options.memory_megabytes:
            blocks = round(options.memory_megabytes / block_megabytes)
            write(latin_file, latin_lines, ";", blocks)
            peaks.append(load(folder, latin_file, blocks * BLOCK_ROWS, blocks * block_sum).peak_mib)
    met = [
        target("CPU, Latin-1 with decimal commas over clean", latin.cpu / clean.cpu, at_most=2),
        target("peak memory, MiB", max(peaks), at_most=600),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
