import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from bench import servers
from bench.cluster import Node
from reach_project.server import draining
from tests.needs import require
from tests.stack import Stack


@pytest.mark.slow
def test_nodes_with_no_home_migrate_together_and_work_behind_a_pooler(external):
    require("pgbouncer")
    url = external.create("pooled")
    # Two connections are the fewest that a migration needs, so one that waits must hold none.
    with servers.PgBouncer(external, pool_size=2) as pooler, Stack() as stack, ThreadPoolExecutor() as together:
        stack.env |= dict(line.split("=", 1) for line in stack.run("keys", "new").stdout.split())
        stack.env["DATABASE_URL"] = external.url("pooled", port=pooler.start().port)
        stack.env["REACH_AUDIT_CHECKPOINT_FILE"] = str(stack.folder / "checkpoints.jsonl")
        migrations = list(together.map(stack.run, ["migrate", "migrate"]))
        assert sorted("No migrations to apply" in each.stdout for each in migrations) == [False, True]

        with Node("worker", stack.env).start() as worker, Node("beat", stack.env).start() as beat:
            assert "behind a pooler" in stack.run("doctor", "--wait", 60).stdout
            assert [beat.stop(), worker.stop()] == [0, 0]
        assert not stack.home.exists()
    with psycopg.connect(url) as database:
        assert database.execute("SELECT count(*) - count(DISTINCT (app, name)) FROM django_migrations").fetchone() == (
            0,
        )


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_stopping_node_hears_out_a_waiting_connection_and_takes_no_new_one(monkeypatch):
    monkeypatch.setattr(draining, "ARRIVAL_SECONDS", 0)
    monkeypatch.setattr(draining, "ACCEPT_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()) as early:
        draining.stop_taking_connections(listener)
        early.sendall(b"POST")
        with listener.accept()[0] as accepted:
            assert accepted.recv(4) == b"POST"
        with pytest.raises(TimeoutError):
            socket.create_connection(listener.getsockname(), 0.1)
