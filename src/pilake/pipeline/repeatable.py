"""Whether a DuckDB query gives the same rows whenever its tables hold the same rows.

A test compares the names below with DuckDB's own list of the functions that vary.
"""

from sqlglot import Dialect, exp
from sqlglot.tokens import Token, TokenType

from pilake.pipeline.reach import sql_paths
from pilake.pipeline.references import BadSqlError, parse_query

# These need no brackets.
_VARYING_WORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
_VARYING_CALLS = {
    *("now", "today", "ago", "get_current_time", "get_current_timestamp", "transaction_timestamp"),
    *("current_localtime", "current_localtimestamp", "pg_conf_load_time", "pg_postmaster_start_time"),
    *("random", "setseed", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "reservoir_quantile"),
    *("nextval", "currval", "setval", "txid_current", "current_transaction_id", "current_connection_id"),
    *("current_query", "current_query_id", "current_setting", "getvariable", "getenv", "version"),
    *("sleep_ms", "pg_sleep", "stats", "vector_type", "write_log"),
    *("get_block_size", "pg_get_viewdef", "pg_get_constraintdef"),
}
# Any other function after FROM may read a file or describe the session.
_PURE_TABLE_FUNCTIONS = {"range", "generate_series", "unnest", "repeat", "repeat_row", "json_each", "json_tree"}
_OPENING = (TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE)
_CLOSING = (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE)


def is_repeatable(sql: str) -> bool | None:
    """False if it uses the clock, chance or a file. None if it cannot be parsed."""
    try:
        query = parse_query(sql)
    except BadSqlError:
        return None
    # The parser gives many functions names of its own, so calls are looked for among the tokens.
    tokens = Dialect.get_or_raise("duckdb").tokenize(sql)
    varies = any(_varies(tokens, place) for place in range(len(tokens)))
    sources = (source.this for source in query.find_all(exp.Table, exp.Lateral))
    calls = {call.sql("duckdb").partition("(")[0].lower() for call in sources if isinstance(call, exp.Func)}
    return not (varies or calls - _PURE_TABLE_FUNCTIONS or query.find(exp.TableSample) or sql_paths([sql]))


def _varies(tokens: list[Token], place: int) -> bool:
    word = "" if tokens[place].token_type == TokenType.STRING else tokens[place].text.lower()
    called = place + 1 < len(tokens) and tokens[place + 1].token_type == TokenType.L_PAREN
    if called and word == "age":  # With one argument, it counts up to today.
        return not _has_second_argument(tokens[place + 1 :])
    return word in _VARYING_WORDS or (called and word in _VARYING_CALLS)


def _has_second_argument(tokens: list[Token]) -> bool:
    depth = 0
    for token in tokens:
        depth += (token.token_type in _OPENING) - (token.token_type in _CLOSING)
        if depth == 0 or (depth == 1 and token.token_type == TokenType.COMMA):
            break
    return depth == 1
