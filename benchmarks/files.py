"""What an awkward file costs beside a clean one.

The same table is written as clean UTF-8 CSV and as Latin-1 with semicolons, `1.234,56` and day-first dates. Both are
loaded into bronze with no settings. Reading alone is compared with pyarrow's parser when it is given the types.

    python -m benchmarks.files [--megabytes 1000] [--memory-megabytes 10000]
"""

import argparse
import csv
import io
import random
import shutil
import sys
import tempfile
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path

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


def encoded(rows, delimiter, encoding):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(encoding).splitlines(keepends=True)


def write(path, lines, delimiter, blocks):
    """The block of rows over and over, with new ids."""
    with path.open("wb") as file:
        file.write(delimiter.join(NAMES).encode() + b"\n")
        template = b"%d" + delimiter.encode() + b"%b"
        for block in range(blocks):
            file.writelines(template % pair for pair in enumerate(lines, block * BLOCK_ROWS + 1))


def load(folder, path, count, total):
    """The cost of loading a file into a new lake. The table must have the file's rows and their exact sum."""
    workspace = folder / "workspace"
    (workspace / "dags" / "pipelines").mkdir(parents=True)
    (workspace / "dags" / "pipelines" / "load.yml").write_text(f"bronze:\n  t:\n    source: file\n    path: {path}\n")
    cost = measure([*PILAKE, "run", "load"], cwd=workspace)
    right = f"count(nascimento + 1) = {count} AND count(year(criado_em)) = {count} AND sum(valor) = {total}"
    measure([*PILAKE, "sql", f"SELECT CASE WHEN {right} THEN 1 ELSE error('wrong rows') END FROM bronze.t"], workspace)
    shutil.rmtree(workspace)
    print(f"load {path.name}, {path.stat().st_size / 1e6:.0f} MB, {count:,} rows: {cost}", flush=True)
    return cost


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--memory-megabytes", type=int, default=0, help="also load a Latin-1 file of this size")
    options = parser.parse_args()
    rows = list(make_rows())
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
