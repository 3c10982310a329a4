"""The SQL adapter on a table of a million rows: `python -m bench.sql`. Prints Markdown.

It starts a PostgreSQL cluster of its own, apart from the gateway's, and makes a SQLite file.
"""

import sqlite3
import sys
import tempfile
import threading
from contextlib import closing
from pathlib import Path

import psycopg

from bench import calls
from bench.load import table
from bench.rig import Rig
from reach_project.server import postgres

ROWS = 1_000_000
PASSWORD = "bench"
TABLE = "CREATE TABLE orders (id INTEGER PRIMARY KEY, region TEXT, total NUMERIC(10, 2), placed DATE, note TEXT)"
FILL = """
WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {rows})
INSERT INTO orders SELECT i, 'north', i / 100.0, '2026-01-31', 'The parcel came late, and its box was dented' FROM n
"""
OFFER = {"tables": ["orders"], "statements": {"everything": {"sql": "SELECT * FROM orders"}}}


def databases(rig, folder, rows):
    """Make both databases, and a connector for each."""
    from registry import services
    from registry.models import Connector

    cluster = postgres.Cluster(folder / "cluster", {"fsync": "off"})
    cluster.home.mkdir()
    cluster.create(PASSWORD)
    cluster.start()
    rig.callback(cluster.stop)
    server = psycopg.connect(host=str(cluster.host), dbname=postgres.NAME, user=postgres.NAME, password=PASSWORD)
    for connection in (server, sqlite3.connect(folder / "orders.db")):
        with closing(connection):
            connection.execute(TABLE)
            connection.execute(FILL.format(rows=rows))
            connection.commit()

    url = f"postgresql://{postgres.NAME}@/{postgres.NAME}?host={cluster.host}"
    config = OFFER | {"url": url, "password": {"secret": "password"}}
    services.save_connector("postgresql", "sql", config, {}, confirm=True, by="operator")
    services.set_connector_secret(Connector.objects.get(name="postgresql"), "password", PASSWORD, by="operator")
    services.save_connector("sqlite", "sql", OFFER | {"url": f"sqlite:///{folder}/orders.db"}, {}, by="operator")
    return ["postgresql", "sqlite"]


def peak_growth(process, work):
    """Megabytes by which the process's resident memory rose at most, and what `work` gave."""
    sizes, done = [process.memory_info().rss], threading.Event()

    def watch():
        while not done.wait(0.002):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result = work()
    finally:
        done.set()
        watcher.join()
    return f"{(max(*sizes, process.memory_info().rss) - sizes[0]) / 1e6:.1f}", result


def memory(bench, names, rows):
    def pages(name, count):
        asked = ({"where": {"id": {"gte": 1000 * page}}} for page in range(count))
        return sum(len(bench.agent.call(f"{name}.orders_select", params)["result"]["rows"]) for params in asked)

    reads = {
        "A named statement with no LIMIT": lambda name: len(bench.agent.call(f"{name}.everything")["result"]["rows"]),
        "The whole table, page by page": lambda name: pages(name, rows // 1000),
    }
    lines = []
    for name in names:
        pages(name, 3)
        for title, read in reads.items():
            growth, count = peak_growth(bench.rig.watched["web"], lambda: read(name))  # noqa: B023
            lines.append([f"{name}: {title}", f"{count:,}", growth])
    table([f"A table of {rows:,} rows", "Rows returned", "Peak memory growth, MB"], *lines)


def main(rows):
    with tempfile.TemporaryDirectory() as folder, Rig({"REACH_FILE_ROOTS": folder}) as rig:
        bench = calls.Bench(rig.start())
        names = databases(rig, Path(folder), rows)
        rig.company.grant("bench", *(f"{name}.{tool}" for name in names for tool in ("orders_select", "everything")))

        def select(name):
            def call(n):
                return {"tool": f"{name}.orders_select", "params": {"where": {"id": n * 7919 % rows}}}

            return rig.watched, bench.calls, call, {"expect": [b'"status":"succeeded"', b"dented"]}

        rest = {"REST read": (rig.watched, bench.calls, calls.read, {})}
        bench.compare(rest | {f"Indexed select, {name}": select(name) for name in names})
        memory(bench, names, rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else ROWS)
