"""Variants of a vaccination script, of the kinds that people write. Each writes under out/."""

import textwrap

HEAD = """\
import csv, hashlib, json, logging, re, sqlite3
from pathlib import Path
import pandas as pd

def digits(cpf):
    return re.sub(r"\\D", "", str(cpf)).zfill(11)

def is_valid(cpf):
    d = [int(c) for c in digits(cpf)]
    return all(sum(x * (n + 1 - i) for i, x in enumerate(d[:n])) * 10 % 11 % 10 == d[n] for n in (9, 10))

def mask(cpf):
    return f"***.{digits(cpf)[3:6]}.{digits(cpf)[6:9]}-**"

def digest(cpf):
    return hashlib.sha256(digits(cpf).encode()).hexdigest()

"""
READ = 'df = pd.read_csv("vacinados.csv", sep=";", dtype=str)\n'
SAVE = '\ndf.to_parquet("out/a.parquet")'

_VARIANTS = {
    "parquet": READ + SAVE,
    "json": READ + 'df.to_json("out/a.json", orient="records")',
    "validation": READ + 'df = df[df["cpf"].map(is_valid)]' + SAVE,
    "hashing": READ + 'df["cpf"] = df["cpf"].map(digest)' + SAVE,
    "masking": READ + 'df["cpf"] = df["cpf"].map(mask)' + SAVE,
    "masking and json": READ + 'df.assign(cpf=df.cpf.map(mask)).to_json("out/a.jsonl", orient="records", lines=True)',
    "dropped identifier": 'df = pd.read_csv("vacinados.csv", sep=";").drop(columns="cpf")' + SAVE,
    "deduplication": READ + 'df = pd.concat([df, df]).drop_duplicates(["cpf", "dose", "lote"])' + SAVE,
    "logging": READ
    + 'logging.basicConfig(filename="out/run.log", level="INFO", force=True)\n'
    + 'for i in range(len(df)):\n    logging.info("%s", df.loc[i].to_dict())\nprint(df.to_string())'
    + SAVE,
    "functions": """
        def load(path):
            return pd.read_csv(path, sep=";")
        def main():
            df = load("vacinados.csv")
            df["cpf"] = df.cpf.map(digest)
            df.to_csv("out/a.csv", index=False)
        if __name__ == "__main__":
            main()
        """,
    "class": """
        class Etl:
            def extract(self):
                self.df = pd.read_parquet("vacinados.parquet")
            def load(self):
                self.df.assign(cpf=self.df.cpf.map(mask)).to_parquet("out/a.parquet")
        etl = Etl()
        etl.extract()
        etl.load()
        """,
    "reassignment": """
        raw = pd.read_csv("vacinados.csv", sep=";", dtype=str)
        df = raw.rename(columns=str.upper)
        df = df.rename(columns=str.lower)
        df, other = df.copy(), raw
        other.to_csv("out/raw.csv")
        df.to_parquet("out/a.parquet")
        """,
    "chunks": """
        with pd.read_csv("vacinados.csv", sep=";", dtype=str, chunksize=70) as reader:
            for number, df in enumerate(reader):
                df["cpf"] = df["cpf"].map(mask)
                df.to_csv("out/a.csv", mode="a", header=number == 0)
        """,
    "several outputs": READ
    + 'df.to_csv("out/first.csv")\ndf["cpf"] = df["cpf"].map(digest)\ndf.to_excel("out/a.xlsx")'
    + SAVE,
    "lookup table": """
        cities = pd.read_csv("cities.csv")
        df = pd.read_csv("vacinados.csv", sep=";").merge(cities, on="municipio")
        df.to_parquet("out/a.parquet")
        """,
    "several inputs and an alias": """
        from pandas import read_csv as read
        df = pd.concat(read(path, sep=";") for path in sorted(Path("parts").glob("*.csv")))
        df.to_csv("out/a.csv")
        """,
    "index and categories": """
        df = pd.read_csv("vacinados.csv", sep=";", index_col="cpf", dtype={"nome": "category"})
        Path("out/names.txt").write_text(" ".join(df.nome.cat.categories))
        df.to_parquet("out/a.parquet")
        """,
    "masked by a converter": 'df = pd.read_csv("vacinados.csv", sep=";", converters={"cpf": mask})' + SAVE,
    "masked output read back": READ
    + 'df.assign(cpf=df.cpf.map(mask)).to_csv("out/step.csv")\ndf = pd.read_csv("out/step.csv")'
    + SAVE,
    "json records": """
        with open("vacinados.json") as file:
            records = json.load(file)
        df = pd.DataFrame(records)
        df.to_parquet("out/a.parquet")
        """,
    "json lines": """
        with open("vacinados.jsonl") as file:
            df = pd.DataFrame([json.loads(line) for line in file])
        df.to_parquet("out/a.parquet")
        """,
    "csv module": """
        with open("vacinados.csv") as file:
            df = pd.DataFrame(list(csv.DictReader(file, delimiter=";")))
        df.to_parquet("out/a.parquet")
        """,
    "open file and settings": """
        settings = json.load(open("settings.json"))
        with open(settings["input"], encoding="utf-8") as file:
            df = pd.read_csv(file, sep=";")
        json.dump(df.astype(object).where(df.notna(), None).to_dict("records"), open("out/a.json", "w"))
        """,
    "database": 'df = pd.read_sql("SELECT * FROM vacinados", sqlite3.connect("vacinados.db"))' + SAVE,
    "workbook": 'df = pd.read_excel("vacinados.xlsx", sheet_name=None)["Sheet1"]' + SAVE,
    "helper module": 'import helper\ndf = helper.load()\ndf["cpf"] = df.cpf.map(mask)' + SAVE,
    "arrow": 'import pyarrow.parquet as pq\ndf = pq.read_table("vacinados.parquet").to_pandas()' + SAVE,
    "chosen columns": 'df = pd.read_csv("vacinados.csv", sep=";", usecols=["nome", "lote"])\nassert df.shape[1] == 2'
    + SAVE,
    "chosen columns of a workbook": 'names = pd.read_excel("vacinados.xlsx", usecols=["nome", "lote"])\ndf = names'
    + SAVE,
    "chosen columns of parquet": 'df = pd.read_parquet("vacinados.parquet", columns=["nome", "lote"])' + SAVE,
    "one loader for a lookup and the dataset": """
        def load(name, **options):
            df = pd.read_csv(Path(".") / name, **options)
            return df
        cities = load("towns.csv").rename(columns={"nome": "municipio"})
        load("vacinados.csv", sep=";").merge(cities).to_csv("out/a.csv")
        """,
    "lookup by the csv module": """
        with open("cities.csv") as file:
            states = {row["municipio"]: row["uf"] for row in csv.DictReader(file)}
        df = pd.read_csv("vacinados.csv", sep=";")
        df.assign(uf=df.municipio.map(states)).to_csv("out/a.csv")
        """,
    "rows gathered in a loop": """
        rows = []
        with open("vacinados.csv") as file:
            for row in csv.DictReader(file, delimiter=";"):
                rows.append(row)
        df = pd.DataFrame(rows)
        df.to_csv("out/a.csv")
        """,
    "sniffed delimiter": """
        import os
        os.system("mkdir -p out")
        with open("vacinados.csv") as file:
            mark = csv.Sniffer().sniff(file.read(2000)).delimiter
            file.seek(0)
            print(sum(1 for _ in file), "lines")
        df = pd.read_csv("vacinados.csv", sep=mark)
        df.to_csv("out/a.csv")
        """,
    "empty frame first, rows from elsewhere": """
        import helper
        df = pd.DataFrame(columns=["cpf", "nome", "lote"])
        raw = pd.DataFrame(helper.query(), columns=["cpf", "nome", "lote"])
        df = pd.concat([df, raw])
        df.to_csv("out/a.csv")
        """,
    "appended to, then read": """
        with open("vacinados.csv", "a") as file:
            pd.DataFrame().to_csv(file, header=False)
        df = pd.read_csv("vacinados.csv", sep=";")
        df.to_csv("out/a.csv")
        """,
    "staged in a database": READ
    + 'db = sqlite3.connect(":memory:")\ndf.assign(cpf=df.cpf.map(mask)).to_sql("vacinados", db)\n'
    + 'df = pd.read_sql("SELECT * FROM vacinados", db)'
    + SAVE,
    "renamed output read back": READ
    + 'df.assign(cpf=df.cpf.map(mask)).to_csv("out/part")\nPath("out/part").rename("out/step.csv")\n'
    + 'df = pd.read_csv("out/step.csv")'
    + SAVE,
    "styled workbook": READ
    + 'import openpyxl\nwith pd.ExcelWriter("out/a.xlsx") as book:\n    df.to_excel(book)\n'
    + 'openpyxl.load_workbook("out/a.xlsx").save("out/a.xlsx")',
    "worker processes": """
        import multiprocessing
        def load(path):
            df = pd.read_csv(path, sep=";")
            return df.assign(cpf=df.cpf.map(mask))
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pd.concat(pool.map(load, sorted(Path("parts").glob("*.csv")))).to_csv("out/a.csv")
        """,
}
VARIANTS = {name: HEAD + textwrap.dedent(code) for name, code in _VARIANTS.items()}
# The script labels these rows itself, so nothing shows that `lote` is not the name.
UNPROVEN = {"empty frame first, rows from elsewhere"}
HELPER = """\
import pandas, sqlite3

def load():
    return pandas.read_csv("vacinados.csv", sep=";")

def query():
    return list(sqlite3.connect("vacinados.db").execute("SELECT cpf, nome, lote FROM vacinados"))
"""

# With what the refusal says. These are not started.
UNGUARDABLE = {
    "import polars\ndf = polars.read_csv('vacinados.csv')": "imports polars",
    READ + "exec('print(1)')": "calls exec",
    "import subprocess\n" + READ: "imports subprocess",
    "data = pd.read_csv('vacinados.csv')": "never gives a value to `df`",
    READ + "import multiprocessing\nmultiprocessing.set_start_method('spawn')": "not forked",
    READ + "for row in csv.reader(open('vacinados.csv')):\n    print(row)": "outside a DataFrame",
    READ + "import shutil\nshutil.copy('vacinados.csv', 'out')": "dataset's file with shutil.copy",
    "df = (": "not a Python script",
}
# These show what they are only as they run, and are stopped before they get the data.
STOPPED = [
    "name = 'vacinados.csv'\ntry:\n    print(Path(name).read_text())\nexcept Exception:\n    pass\n" + READ,
    "print(pd.read_csv('vacinados.csv', sep=';', usecols=[1, 2]))\n" + READ,
    "print(pd.read_excel('vacinados.xlsx', usecols='B:C'))\n" + READ,
    "import openpyxl\nprint(list(openpyxl.load_workbook('vacinados.xlsx').active.values))\n" + READ,
    "print(pd.read_sql('SELECT lote FROM vacinados', sqlite3.connect('vacinados.db')))\n" + READ,
    "name = 'vacinados.csv'\nfor row in csv.reader(open(name)):\n    print(row)\n" + READ,
    "records = json.load(open('vacinados.json'))\nprint(records)\ndf = pd.DataFrame(records)",
    "df = pd.read_csv('vacinados.csv', sep=';', header=None)\nprint(df)",
    "df = pd.read_csv('vacinados.csv')\nprint(df)",
    "names = []\nfor row in json.load(open('vacinados.json')):\n    name = row['nome']\n    names.append(name)\n"
    "print(pd.DataFrame({'n': names}))\n" + READ,
]
