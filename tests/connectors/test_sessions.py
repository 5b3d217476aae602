"""What a login and a connection's options change: row security, encodings and TLS."""

import psycopg
import pytest

from pilake.connections import parse_connection
from pilake.errors import ConfigError
from pilake.sources.sql import open_database
from tests.connectors.conftest import on


@on("postgres")
def test_a_login_that_sees_only_some_rows_is_warned(origin):
    reader = origin.name
    origin.execute(
        f"CREATE ROLE {reader} LOGIN PASSWORD '{origin.server.password}'",
        f"CREATE TABLE own AS SELECT g id, CASE WHEN g <= 2 THEN '{reader}' END tenant FROM generate_series(1, 5) g",
        "CREATE TABLE closed AS TABLE own",
        "CREATE TABLE open AS TABLE own",
        "ALTER TABLE own ENABLE ROW LEVEL SECURITY",
        "ALTER TABLE closed ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY own ON own USING (tenant = current_user)",
        "CREATE VIEW as_owner AS TABLE own",
        "CREATE VIEW as_reader WITH (security_invoker) AS TABLE own",
        f"GRANT USAGE ON SCHEMA {origin.name} TO {reader}",
        f"GRANT SELECT ON ALL TABLES IN SCHEMA {origin.name} TO {reader}",
    )
    assert not origin.query("TABLE own").warnings  # The owner sees every row.
    origin.project.settings({"AIRFLOW_CONN_SHOP": origin.address(origin.port).replace("tester", reader)})
    for table, rows in {"own": 2, "closed": 0, "open": 5, "as_owner": 5, "as_reader": 2}.items():
        origin.declare(table=table, mode="append")
        report = origin.load()
        assert (report.read, "may see only some rows" in str(report.warnings)) == (rows, rows < 5), table
    assert "BYPASSRLS" in str(origin.query("SELECT o.* FROM open o JOIN own USING (id)").warnings)


@on("postgres")
def test_a_sql_ascii_database_is_read_in_the_encoding_that_the_connection_names(origin):
    origin.execute(f"CREATE DATABASE {origin.name} ENCODING 'SQL_ASCII' TEMPLATE template0 LOCALE 'C'")
    url = origin.server.url.removesuffix("postgres") + origin.name
    with psycopg.connect(url, client_encoding="LATIN1", autocommit=True) as db:
        db.execute('CREATE TABLE cidades (nome text, "população" int, bairros text[])')
        db.execute("""INSERT INTO cidades VALUES ('Natal', 1, NULL), ('São Paulo', 2, '{Sé}')""")
        origin.declare(table="cidades", mode="incremental", cursor="nome")
        origin.project.settings({"AIRFLOW_CONN_SHOP": url})
        with pytest.raises(ConfigError, match="client_encoding=LATIN1"):
            origin.load()
        origin.project.settings({"AIRFLOW_CONN_SHOP": f"{url}?client_encoding=LATIN1"})
        origin.load()
        db.execute("""INSERT INTO cidades VALUES ('Vitória', 3, '{}')""")
    assert origin.load().written == 1
    assert origin.project.rows("SELECT nome, populacao, bairros FROM bronze.orders ORDER BY 2") == [
        ("Natal", 1, None),
        ("São Paulo", 2, ["Sé"]),
        ("Vitória", 3, []),
    ]
    query = r"SELECT nome FROM cidades WHERE nome IN ('São Paulo', 'é\') -- Só uma"
    origin.project.pipeline("one", {"bronze": {"one": {"source": "sql", "connection": "shop", "query": query}}})
    assert origin.project.run("one")["bronze.one"].read == 1
    with pytest.raises(ConfigError, match="view with a plain name"):
        origin.query('TABLE "região"')


@on("postgres")
def test_client_encoding_changes_nothing_in_a_database_that_knows_its_own(origin):
    origin.project.settings({"AIRFLOW_CONN_SHOP": f"{origin.address(origin.port)}&client_encoding=WIN1252"})
    origin.query("SELECT 1 AS id, 'São 😀' AS note")
    assert origin.loaded() == [(1, "São 😀")]


@on("mysql")
def test_mysql_options_mean_what_they_say(origin):
    def encrypted(options):
        with open_database(parse_connection("shop", f"{origin.address(origin.port)}?{options}")) as database:
            [[(_, cipher)]] = database.stream("SHOW STATUS LIKE 'Ssl_cipher'")
        return bool(cipher)

    authority = f"ssl_ca={origin.server.data}/data/ca.pem"
    for options in ["ssl_disabled=false", "ssl=true", "ssl-mode=REQUIRED", f"ssl_mode=VERIFY_CA&{authority}"]:
        assert encrypted(options), options
    assert encrypted(f"{authority}&ssl_verify_cert=true&ssl_verify_identity=false")
    assert encrypted("cursor=dictcursor&client=mysqlclient&charset=latin1&local_infile=false&connect_timeout=5")
    for options in ["ssl_disabled=true", "ssl=false", "ssl-mode=DISABLED"]:
        assert not encrypted(options), options
    for options, words in [
        ("ssl-mode=VERIFY_CA", "certificate verify failed"),  # Nobody trusts the server's own authority.
        (f"ssl-mode=VERIFY_IDENTITY&{authority}", "certificate verify failed"),  # It does not name 127.0.0.1.
        ("ssl-mode=VERIFY_CA&ssl_ca=/no/such.pem", "/no/such.pem"),
        ("ssl-mode=VERIFY_IDENTITY", "ssl_ca"),
        ("ssl-mode=always", "verify_identity"),
        ("ssl=maybe", "true or false"),
        ("ssl=true&ssl_disabled=true", "on and off"),
        ("colour=red", "colour"),
    ]:
        with pytest.raises(ConfigError, match=words):
            encrypted(options)
