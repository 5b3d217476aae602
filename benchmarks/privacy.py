"""The cost of the gate, on a pandas script and on a `sql:` table, as ratios to the same work without it.

python -m benchmarks.privacy [ROWS] [ROUNDS]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

from benchmarks.measure import PILAKE, measure, target

SCRIPTS = {
    # Validation, hashing, deduplication and one output, as such scripts go.
    "typical script": """
import hashlib
import pandas as pd

def is_valid(cpf):
    d = [int(c) for c in cpf]
    return all(sum(x * (n + 1 - i) for i, x in enumerate(d[:n])) * 10 % 11 % 10 == d[n] for n in (9, 10))

df = pd.read_csv("vacinados.csv", sep=";", dtype=str)
df["cpf"] = df["cpf"].str.replace(r"\\D", "", regex=True)
df = df[df["cpf"].map(is_valid)].drop_duplicates(["cpf", "dose"])
df["cpf"] = df["cpf"].map(lambda cpf: hashlib.sha256(cpf.encode()).hexdigest())
df.to_parquet("out.parquet")
""",
    # The worst case for a ratio: the script does nothing but convert the file.
    "bare script": """
import pandas as pd

df = pd.read_csv("vacinados.csv", sep=";", dtype=str)
df.to_parquet("out.parquet")
""",
}
SQL = "SELECT cpf, upper(nome) AS nome, sexo, grupo, vacina, lote, dose, data_vacinacao, local_vacinacao FROM bronze.{}"
GUARDED = ["--frame", "df", "--dataset", "vacinados", "--purpose", "study", "--subject", "cpf"]


def check_digit(digits, length):
    terms = " + ".join(f"{digits}[{place + 1}]::INT * {length + 1 - place}" for place in range(length))
    return f"{digits} || ({terms}) * 10 % 11 % 10"


def generate(root, rows):
    """Every row is another person, in no order, and all consent: the largest registry for this many rows."""
    duckdb.sql(f"""
        SET enable_progress_bar = false;
        CREATE TABLE people AS
        SELECT i, {check_digit("ten", 10)} AS cpf FROM (
            SELECT i, {check_digit("nine", 9)} AS ten
            FROM (SELECT i, lpad(((i * 7919317 + 13) % 999999937)::VARCHAR, 9, '0') AS nine FROM range({rows}) t(i)));
        COPY (SELECT cpf[1:3] || '.' || cpf[4:6] || '.' || cpf[7:9] || '-' || cpf[10:] AS cpf,
                'Maria ' || md5(cpf)[:8] || ' da Silva' AS nome, ['FEMININO', 'MASCULINO'][i % 2 + 1] AS sexo,
                'GRUPO ' || i % 20 AS grupo, ['CORONAVAC', 'PFIZER', 'ASTRAZENECA'][i % 3 + 1] AS vacina,
                'L' || i % 500 AS lote, i % 3 + 1 AS dose, DATE '2021-01-01' + (i % 700)::INT AS data_vacinacao,
                'UNIDADE DE SAUDE ' || i % 150 AS local_vacinacao FROM people) TO '{root}/vacinados.csv' (SEP ';');
        COPY (SELECT cpf AS subject, 'study' AS purpose, '*' AS attributes,
                TIMESTAMP '2021-01-01' + to_seconds(i * 31) AS granted_at, NULL AS revoked_at FROM people)
            TO '{root}/consents.csv';
        COPY (SELECT cpf AS subject, 'study' AS purpose, if(i % 20 = 0, '*', 'nome') AS attributes, NULL AS granted_at,
                DATE '2025-01-01' AS revoked_at FROM people WHERE i % 10 = 0) TO '{root}/revocations.csv'""")
    (root / "purposes.csv").write_text("dataset,purpose,basis\nvacinados,study,consent\n")
    personal = "personal: {subject: cpf, columns: [cpf, nome, sexo]}"
    pipelines = {
        "load": f"bronze:\n  vacinados: {{source: file, path: vacinados.csv, {personal}}}\n"
        "  open: {source: file, path: vacinados.csv}\n",
        "plain": f"silver:\n  plain:\n    sql: {SQL.format('open')}\n",
        "gated": f"silver:\n  gated:\n    sql: {SQL.format('vacinados')}\n    purpose: study\n",
    }
    (root / "dags/pipelines").mkdir(parents=True)
    for name, text in pipelines.items():
        (root / f"dags/pipelines/{name}.yml").write_text(text)


def compare(label, root, rounds, plain, gated):
    """The least CPU time of each, from alternating rounds."""
    costs = [(measure(plain, root), measure(gated, root)) for _ in range(rounds)]
    without, guarded = (min(side, key=lambda cost: cost.cpu) for side in zip(*costs, strict=True))
    print(f"{label}: plain {without}; gated {guarded}; CPU ratio {guarded.cpu / without.cpu:.3f}", flush=True)
    return guarded.cpu / without.cpu


def main(rows=1_000_000, rounds=3):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        generate(root, rows)
        measure([*PILAKE, "privacy", "import", "purposes", "purposes.csv"], root)
        print("import of consents:", measure([*PILAKE, "privacy", "import", "consents", "consents.csv"], root))
        measure([*PILAKE, "run", "load"], root)
        ratios = {}
        for label, code in SCRIPTS.items():
            (root / "etl.py").write_text(code)
            gated = [*PILAKE, "privacy", "run", "etl.py", *GUARDED]
            ratios[label] = compare(label, root, rounds, [sys.executable, "etl.py"], gated)
            assert duckdb.sql(f"SELECT count(*) FROM '{root}/out.parquet'").fetchall() == [(rows,)]
        tables = [*PILAKE, "run", "plain"], [*PILAKE, "run", "gated"]
        ratios["table"] = compare("sql table", root, rounds, *tables)
        count = [*PILAKE, "sql", "SELECT count(nome) FROM silver.gated", "--format", "csv"]
        assert int(subprocess.check_output(count, cwd=root).split()[-1]) == rows
        measure([*PILAKE, "privacy", "import", "consents", "revocations.csv"], root)
        compare("sql table, a tenth revoking all or their name", root, rounds, *tables)
    met = [target(f"{label}, gated / plain", ratios[label], at_most=1.1) for label in SCRIPTS]
    return all([*met, target("sql table, gated / plain", ratios["table"], at_most=1.25)])


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
