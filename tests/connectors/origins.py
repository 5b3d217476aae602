"""One table of orders, kept in each kind of source, so that the same tests can run on all of them."""

import secrets
import sqlite3
from datetime import UTC, datetime, timedelta

import psycopg
import pymongo
import pymysql

START = datetime(2024, 5, 1, 12, tzinfo=UTC)


def at(seconds):
    return None if seconds is None else START + timedelta(seconds=seconds)


class Origin:
    """Rows are (id, note, seconds after START or None)."""

    port = None

    def __init__(self, project):
        self.project, self.name = project, f"t{secrets.token_hex(6)}"

    def connect(self, port):
        self.project.settings({"AIRFLOW_CONN_SHOP": self.address(port)})

    def declare(self, **settings):
        self.project.pipeline("shop", {"bronze": {"orders": {**self.source(), **settings}}})

    def load(self):
        return self.project.run("shop")["bronze.orders"]

    def loaded(self, layer="bronze"):
        return self.project.rows(f"SELECT id, note FROM {layer}.orders ORDER BY id, note")

    def close(self):
        pass


class Sql(Origin):
    mark, time_type = "%s", "timestamptz"

    def source(self):
        return {"source": "sql", "connection": "shop", "table": "orders"}

    def execute(self, *statements):
        for statement in statements:
            self.db.cursor().execute(statement)

    def create(self):
        self.execute(f"CREATE TABLE orders (id bigint, note text, updated_at {self.time_type})")

    def time(self, seconds):
        return at(seconds)

    def insert(self, *rows):
        for start in range(0, len(rows), 5000):
            some = rows[start : start + 5000]
            marks = ", ".join([f"({self.mark}, {self.mark}, {self.mark})"] * len(some))
            values = [value for key, note, seconds in some for value in (key, note, self.time(seconds))]
            self.db.cursor().execute(f"INSERT INTO orders VALUES {marks}", values)

    def delete(self, key):
        self.execute(f"DELETE FROM orders WHERE id = {key}")

    def query(self, query, **settings):
        source = {"source": "sql", "connection": "shop", "query": query}
        self.project.pipeline("shop", {"bronze": {"orders": {**source, **settings}}})
        return self.load()

    def close(self):
        self.db.close()


class Postgres(Sql):
    def __init__(self, project, server):
        super().__init__(project)
        self.server, self.port = server, server.port
        # A schema of its own, which is much quicker to make than a database.
        self.db = psycopg.connect(server.url, autocommit=True, options=f"-c search_path={self.name}")
        self.execute(f"CREATE SCHEMA {self.name}")

    def address(self, port):
        options = f"options=-csearch_path%3D{self.name}%20-cTimeZone%3DAmerica/Sao_Paulo"
        return f"postgresql://tester:{self.server.password}@127.0.0.1:{port}/postgres?{options}"


class Mysql(Sql):
    """MySQL or MariaDB."""

    time_type = "datetime(6)"

    def __init__(self, project, server):
        super().__init__(project)
        self.server, self.port = server, server.port
        self.db = pymysql.connect(
            host="127.0.0.1", port=server.port, user=server.user, password=server.password, autocommit=True
        )
        self.execute(f"CREATE DATABASE {self.name} CHARACTER SET utf8mb4", f"USE {self.name}")

    def address(self, port):
        return f"mysql://tester:{self.server.password}@127.0.0.1:{port}/{self.name}"


class Sqlite(Sql):
    mark, time_type = "?", "datetime"

    def __init__(self, project):
        super().__init__(project)
        self.db = sqlite3.connect(project.root / "shop.db", isolation_level=None)
        self.execute("PRAGMA synchronous = OFF")

    def address(self, port):
        return "sqlite:///shop.db?timeout=0.1"

    def time(self, seconds):
        return at(seconds) and at(seconds).replace(tzinfo=None).isoformat(" ")


class Mongodb(Origin):
    def __init__(self, project, server):
        super().__init__(project)
        self.port, self.client = server.port, pymongo.MongoClient(server.url)
        self.collection = self.client[self.name].orders

    def address(self, port):
        return f"mongodb://127.0.0.1:{port}/{self.name}?serverSelectionTimeoutMS=3000"

    def source(self):
        return {"source": "mongodb", "connection": "shop", "collection": "orders"}

    def create(self):
        self.client[self.name].create_collection("orders")

    def insert(self, *rows):
        self.collection.insert_many([{"key": key, "note": note, "updated_at": at(time)} for key, note, time in rows])

    def delete(self, key):
        self.collection.delete_many({"key": key})

    def declare(self, **settings):
        super().declare(**settings | ({"key": "key"} if "key" in settings else {}))

    def loaded(self, layer="bronze"):
        return self.project.rows(f"SELECT key, note FROM {layer}.orders ORDER BY key, note")

    def close(self):
        self.client.close()


class Http(Origin):
    """An API that gives the records changed strictly after `after`, oldest first, by offset."""

    page = 50

    def __init__(self, project, api):
        super().__init__(project)
        self.port, self.rows, api.answer = api.port, [], self.answer

    def address(self, port):
        return f"http://127.0.0.1:{port}"

    def source(self):
        return {"source": "http", "connection": "shop", "url": "/orders", "paging": "offset", "attempts": 1}

    def declare(self, **settings):
        super().declare(**settings | ({"since": "after", "ascending": True} if "cursor" in settings else {}))

    def create(self):
        pass

    def insert(self, *rows):
        self.rows += [(key, note, at(seconds)) for key, note, seconds in rows]
        self.rows.sort(key=lambda row: (row[2] is None, row[2]))

    def delete(self, key):
        self.rows = [row for row in self.rows if row[0] != key]

    def answer(self, asked):
        after, offset = (
            datetime.fromisoformat(asked.query.get("after", "2000-01-01T00:00Z")),
            int(asked.query["offset"]),
        )
        rows = [row for row in self.rows if row[2] is None or row[2] > after][offset : offset + self.page]
        return {
            "data": [{"id": key, "note": note, "updated_at": time and time.isoformat()} for key, note, time in rows]
        }
