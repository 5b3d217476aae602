"""Follows people's identifiers through a query, from the columns of its inputs to those of its result.

Only the query's structure counts. Whatever this module does not understand gives no proof, which is always safe.

Grouping needs no rule of its own. An identifier gets through GROUP BY or DISTINCT only as one of the keys, so a result
that still names everybody has not put two people in one group.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from sqlglot import exp
from sqlglot.errors import SqlglotError

from pilake.pipeline.names import stored_column
from pilake.pipeline.ownership import NOT_PERSONAL, UNPROVED, Ownership
from pilake.pipeline.references import BadSqlError, parse_query, untyped_schema

Key = tuple[str, str]  # A table's alias in a SELECT, and a column's name.

_KEEPS = {"pseudonym", "normalize_cpf"}
_DESTROYS = {"md5", "md5_number", "sha", "sha1", "sha2", "sha256", "hash", "mask_cpf", "count", "length"}
_CASTS = ("text", "varchar", "int", "bigint", "int128")
_RANKS = (exp.RowNumber, exp.Rank, exp.DenseRank)


@dataclass(frozen=True)
class Relation:
    columns: Sequence[str]
    ownership: Ownership = NOT_PERSONAL
    related: frozenset[str] = frozenset()  # Columns that are computed from an identifier in some unknown way.


class _NoProofError(Exception):
    """The query does something with personal rows that cannot be followed."""


def trace(sql: str, inputs: Mapping[str, Relation]) -> Ownership:
    """The ownership of a query's result, with its columns under their stored names."""
    from sqlglot.optimizer.qualify import qualify

    schema = untyped_schema({name: relation.columns for name, relation in inputs.items()})
    try:
        query = parse_query(sql)
        _prepare(query)
        result = _relation(qualify(query, dialect="duckdb", schema=schema, validate_qualify_columns=False), inputs)
    except (_NoProofError, BadSqlError, SqlglotError, RecursionError):
        return UNPROVED
    # Of two columns with the same stored name, the first keeps it.
    stored = {stored_column(name): name for name in reversed(result.columns)}
    people = tuple(frozenset(s for s, name in stored.items() if name in names) for names in result.ownership.people)
    # A column of an input that is not personal, a whole row or a chained call may hold an identifier unnoticed.
    understood = all(one.ownership.personal for one in inputs.values()) and not query.find(exp.Dot, exp.TableColumn)
    discards = understood and not (any(result.ownership.people) or result.related)
    return replace(result.ownership, people=people, discards=discards)


def _prepare(query: exp.Expr) -> None:
    """Name the result's bare expressions as DuckDB does, and refuse what renames columns by position or pattern."""
    renamed = (alias for alias in query.find_all(exp.TableAlias) if alias.columns and alias.parent)
    if query.find(exp.Columns) or any(table.name for alias in renamed for table in _tables(alias.parent)):
        raise _NoProofError
    for select in query.find_all(exp.Select):
        for column in list(select.expressions):
            if not (isinstance(column, exp.Alias | exp.Column) or column.is_star):
                column.replace(exp.alias_(column.copy(), column.sql("duckdb"), quoted=True))


def _relation(query: exp.Expr, known: Mapping[str, Relation]) -> Relation:
    """`known` has the inputs under their full names, and the common table expressions that are in scope."""
    if not _reads_people(query, known):
        return Relation(query.named_selects if isinstance(query, exp.Query) else [])
    if query.args.get("pivots") or (query.args.get("joins") is not None and not isinstance(query, exp.Select)):
        raise _NoProofError
    if ctes := query.args.get("with_"):
        if ctes.args.get("recursive"):
            raise _NoProofError
        for cte in ctes.expressions:
            known = {**known, cte.alias: _relation(cte.this, known)}
    if isinstance(query, exp.Table):
        found = known.get(_name(query))
    elif isinstance(query, exp.Subquery):
        found = _relation(query.this, known)
    elif isinstance(query, exp.Union):
        found = _union(query, _relation(query.left, known), _relation(query.right, known))
    else:
        found = _Select(query, known).result() if isinstance(query, exp.Select) else None
    if found is None:
        raise _NoProofError
    # With a limit or a sample, which rows are kept depends on the other rows.
    if any(query.args.get(name) for name in ("limit", "offset", "sample")):
        return replace(found, ownership=replace(found.ownership, exact=False))
    return found


def _union(query: exp.Union, left: Relation, right: Relation) -> Relation:
    if query.args.get("by_name"):
        columns, names = [*left.columns, *right.columns], {name: name for name in right.columns}
    elif len(left.columns) == len(right.columns) == len(set(left.columns)) == len(set(right.columns)):
        columns, names = list(left.columns), dict(zip(right.columns, left.columns, strict=True))
    else:
        raise _NoProofError
    theirs = replace(
        right.ownership, people=tuple(frozenset(map(names.__getitem__, p)) for p in right.ownership.people)
    )
    related = left.related.union(map(names.__getitem__, right.related), *left.ownership.people, *theirs.people)
    return Relation(list(dict.fromkeys(columns)), left.ownership.merged_with(theirs), related)


@dataclass
class _Person:
    """One of the people whom a row of a FROM clause draws on."""

    columns: set[Key]
    echoes: set[Key] = field(default_factory=set)  # Each holds the identifier too, or NULL after an outer join.
    optional: bool = False  # An outer join may leave the person out of a row.

    def merged_with(self, other: "_Person") -> "_Person":
        """The one person whom both turn out to be. A column names them only if it does whenever either is there."""
        present = [one.columns for one in (self, other) if not one.optional]
        columns = set().union(*present) if present else self.columns & other.columns
        echoes = self.columns | other.columns | self.echoes | other.echoes
        return _Person(columns, echoes - columns, optional=not present)

    def is_named_by(self, value: exp.Expr) -> bool:
        value = _unwrapped(value)
        if isinstance(value, exp.Coalesce):  # This is what the column of a join's USING stands for.
            keys = {_key(part) for part in (value.this, *value.expressions)}
            return bool(keys & self.columns) and keys <= self.columns | self.echoes
        return _key(value) in self.columns


class _Select:
    def __init__(self, query: exp.Select, known: Mapping[str, Relation]) -> None:
        self._query, self._known = query, known
        self._people: list[_Person] = []
        self._related: set[Key] = set()
        self._exact, self._nullable = True, False

    def result(self) -> Relation:
        query = self._query
        if not query.args.get("from_") or any(column.is_star for column in query.expressions):
            raise _NoProofError
        self._people = self._source(query.args["from_"].this)
        for join in query.args.get("joins") or []:
            self._join(join)
        self._equate(_equalities(query.args.get("where")))
        self._judge_clauses()

        first = {column.alias_or_name: column.unalias() for column in reversed(query.expressions)}
        # The fields of an unnested struct become columns, and take their names from any column that follows.
        plain = takewhile(lambda column: not isinstance(column.unalias(), exp.Explode | exp.Unnest), query.expressions)
        certain = {column.alias_or_name for column in plain}
        people = tuple(frozenset(name for name in certain if p.is_named_by(first[name])) for p in self._people)
        calls = (_function(call) for name in set().union(*people) for call in first[name].find_all(exp.Func))
        nullable = self._nullable or "normalize_cpf" in calls
        identifiers = self._related.union(*(person.columns | person.echoes for person in self._people))
        related = frozenset(name for name, value in first.items() if identifiers & set(_recoverable(value)))
        # Rows that were only filtered by personal data are about people whom they do not name.
        return Relation(query.named_selects, Ownership(people or UNPROVED.people, self._exact, nullable), related)

    def _source(self, source: exp.Expr) -> list[_Person]:
        relation, alias = _relation(source, self._known), source.alias_or_name
        ownership = relation.ownership
        self._exact &= ownership.exact
        self._nullable |= ownership.nullable
        self._related.update((alias, name) for name in (relation.related if ownership.personal else ()))
        return [_Person({(alias, name) for name in names}, optional=not ownership.exact) for names in ownership.people]

    def _join(self, join: exp.Join) -> None:
        joined, equal = self._source(join.this), list(_equalities(join.args.get("on")))
        if join.kind in ("SEMI", "ANTI"):
            self._exact &= not joined
            return
        if join.method in ("ASOF", "POSITIONAL"):  # The row that is matched depends on which others there are.
            self._exact &= not joined and join.method == "ASOF"
        if join.side == "FULL":
            self._people = [replace(person, optional=True) for person in (*self._people, *joined)]
            self._exact = False
        elif join.side:
            self._outer_join(*((self._people, joined) if join.side == "LEFT" else (joined, self._people)), equal)
        else:
            self._people += joined
            self._equate(equal)

    def _outer_join(self, kept: list[_Person], optional: list[_Person], equal: list[tuple[Key, Key]]) -> None:
        self._people = list(kept)
        for person in kept:
            person.echoes |= {other for one, other in equal if one in person.columns}
        for person in optional:
            partners = {other for one, other in equal if one in person.columns}
            joined = _Person(person.columns | partners, person.echoes, optional=True)
            if same := next((other for other in self._people if other.columns & partners), None):
                self._people[self._people.index(same)] = same.merged_with(joined)
            else:
                # Without this person, the rows of the other side stay, with NULL in place of the person's values.
                self._people.append(joined)
                self._exact = False

    def _equate(self, equalities: Iterable[tuple[Key, Key]]) -> None:
        """A column that equals an identifier holds it too, and two people with equal identifiers are one."""
        equal = list(equalities)
        merged: list[_Person] = []
        for person in self._people:
            while more := {other for one, other in equal if one in person.columns} - person.columns:
                person.columns |= more
            for same in [other for other in merged if other.columns & person.columns]:
                merged.remove(same)
                person = person.merged_with(same)
            merged.append(person)
        self._people = merged

    def _judge_clauses(self) -> None:
        """Other people's rows may decide whether a row is kept, but they may not give it a value."""
        query = self._query
        group, distinct = query.args.get("group"), query.args.get("distinct")
        if group and group.find(exp.Rollup, exp.Cube, exp.GroupingSets):
            raise _NoProofError
        for column in query.expressions:
            windows = list(self._windows_across_people(column))
            if _reads_people(column, self._known) or any(not isinstance(w.this, _RANKS) for w in windows):
                raise _NoProofError
            self._exact &= not windows
        filters = [query.args.get(name) for name in ("where", "group", "having", "qualify")]
        for clause in filter(None, (*filters, *(join.args.get("on") for join in query.args.get("joins") or []))):
            self._exact &= not (_reads_people(clause, self._known) or any(self._windows_across_people(clause)))
        if distinct and distinct.args.get("on"):
            self._exact &= self._separates(distinct.args["on"].expressions)

    def _windows_across_people(self, clause: exp.Expr) -> Iterator[exp.Window]:
        named = {window.name: window for window in self._query.args.get("windows") or []}
        for window in clause.find_all(exp.Window):
            if not self._separates(named.get(window.alias, window).args.get("partition_by") or []):
                yield window

    def _separates(self, keys: Sequence[exp.Expr]) -> bool:
        """Whether rows that agree on these keys are about the same people."""
        return all(any(map(person.is_named_by, keys)) for person in self._people)


def _tables(node: exp.Expr | None) -> Iterable[exp.Table]:
    return node.find_all(exp.Table) if node else ()


def _name(table: exp.Table) -> str:
    return f"{table.db}.{table.name}" if table.db else table.name


def _reads_people(node: exp.Expr, known: Mapping[str, Relation]) -> bool:
    return any(name in known and known[name].ownership.personal for name in map(_name, _tables(node)))


def _equalities(condition: exp.Expr | None) -> Iterator[tuple[Key, Key]]:
    """The pairs of columns that are equal wherever a condition is true, in both orders."""
    if isinstance(condition, exp.Where | exp.Paren):
        yield from _equalities(condition.this)
    elif isinstance(condition, exp.And):
        yield from (*_equalities(condition.left), *_equalities(condition.right))
    elif isinstance(condition, exp.EQ) and (left := _key(condition.left)) and (right := _key(condition.right)):
        yield from ((left, right), (right, left))


def _key(value: exp.Expr) -> Key | None:
    value = _unwrapped(value)
    return (value.table, value.name) if isinstance(value, exp.Column) else None


def _unwrapped(value: exp.Expr) -> exp.Expr:
    """A value without the calls around it that leave an identifier standing for the same person."""
    if isinstance(value, exp.Paren) or (type(value) is exp.Cast and value.to.is_type(*_CASTS)):
        return _unwrapped(value.this)
    if isinstance(value, exp.Anonymous) and _function(value) in _KEEPS and len(value.expressions) == 1:
        return _unwrapped(value.expressions[0])
    return value


def _recoverable(value: exp.Expr) -> Iterator[Key]:
    """The columns that a value uses other than through a hash, a mask or a count."""
    for node in value.walk(prune=lambda node: isinstance(node, exp.Func) and _function(node) in _DESTROYS):
        if isinstance(node, exp.Column):
            yield node.table, node.name


def _function(call: exp.Func) -> str:
    return (call.name if isinstance(call, exp.Anonymous) else call.sql_name()).lower()
