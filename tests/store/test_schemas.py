"""Both dialects' migrations must give one schema, which schema.txt shows."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

from makegood.store import copy

SNAPSHOT = Path(__file__).with_name("schema.txt")
COORDINATION = ("format", "leases")
"""What SQLite has in its header and in file locks."""
TYPES = {"INTEGER": "integer", "TEXT": "text", "BLOB": "bytes"}
TYPES |= {"bigint": "integer", "text": "text", "bytea": "bytes"}


def plain(text):
    text = re.sub(r'::\w+|["\']|[()]', "", text.lower())
    return " ".join(text.split()).replace(" ,", ",")


def describe(table, columns, indexes):
    lines = [table]
    lines += [f"  {name} {TYPES[kind]}{'' if needed else '?'}" for name, kind, needed in columns]
    for unique, terms in sorted((unique, plain(terms)) for unique, terms in indexes):
        lines.append(f"  [{'unique' if unique else 'index'}] {terms}")
    return "\n".join(lines) + "\n"


def of_sqlite(path):
    with closing(sqlite3.connect(path)) as db:
        tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        for (table,) in sorted(db.execute(tables)):
            columns = db.execute(f"PRAGMA table_info({table})").fetchall()
            key = [column[1] for column in columns if column[5]]
            indexes = [(True, ", ".join(key))] if key else []
            for _, name, unique, origin, _ in db.execute(f"PRAGMA index_list({table})").fetchall():
                if origin == "c":
                    [(sql,)] = db.execute("SELECT sql FROM sqlite_master WHERE name = ?", (name,))
                    indexes.append((bool(unique), sql.partition("(")[2]))
                elif origin == "u":
                    parts = db.execute(f"PRAGMA index_info({name})")
                    indexes.append((True, ", ".join(part[2] for part in parts)))
            yield describe(table, [(c[1], c[2], c[3] or c[5]) for c in columns], indexes)


def of_postgres(driver):
    mine = "table_schema = current_schema()"
    for (table,) in sorted(
        driver.rows(f"SELECT table_name FROM information_schema.tables WHERE {mine}")
    ):
        if table not in COORDINATION:
            columns = driver.rows(
                "SELECT column_name, data_type, is_nullable = 'NO' FROM information_schema.columns "
                f"WHERE {mine} AND table_name = ? ORDER BY ordinal_position",
                (table,),
            )
            indexes = driver.rows(
                "SELECT indexdef FROM pg_indexes WHERE schemaname = current_schema() "
                "AND tablename = ?",
                (table,),
            )
            yield describe(
                table, columns, [("UNIQUE" in d, d.partition("(")[2]) for (d,) in indexes]
            )


def test_sqlite_has_the_schema_of_the_snapshot(tmp_path, opened):
    opened(str(tmp_path / "jobs.db"))
    assert "\n".join(of_sqlite(tmp_path / "jobs.db")) == SNAPSHOT.read_text()


def test_postgres_has_the_schema_of_the_snapshot(direct_address, opened):
    with opened(direct_address).read() as tx:
        assert "\n".join(of_postgres(tx.driver)) == SNAPSHOT.read_text()


def test_postgres_sorts_names_by_their_bytes_whatever_the_locale(direct_address, opened):
    with opened(direct_address).read() as tx:
        others = tx.driver.rows(
            "SELECT DISTINCT column_name FROM information_schema.columns WHERE data_type = 'text' "
            "AND table_schema = current_schema() AND collation_name IS DISTINCT FROM 'C'"
        )
    assert {name for (name,) in others} == {"record", "definition", "state", "detail"}


def test_a_copy_takes_every_column_and_counter(tmp_path, opened):
    with opened(str(tmp_path / "jobs.db")).read() as tx:
        tables = dict(tx.driver.rows("SELECT name, sql FROM sqlite_master WHERE type = 'table'"))
        columns = {
            name: sorted(row[1] for row in tx.driver.rows(f"PRAGMA table_info({name})"))
            for name in tables.keys() - {"meta", "sqlite_sequence"}
        }
    assert {table.name: sorted(table.columns) for table in copy.TABLES} == columns
    numbered = {name for name, sql in tables.items() if "id INTEGER PRIMARY KEY" in sql} - {"meta"}
    assert {table.name for table in copy.NUMBERED} == numbered
