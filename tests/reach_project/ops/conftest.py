import itertools
from contextlib import contextmanager
from pathlib import Path

import pytest
from django.contrib.contenttypes.models import ContentType
from django.db import connections

from bench import servers
from tests.needs import require

_numbers = itertools.count()


@pytest.fixture(scope="session")
def external():
    """The system's own PostgreSQL, which is older than the embedded one."""
    require(str(min(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default="initdb")))
    with servers.Postgres(fsync="off") as server:
        yield server.start()


@pytest.fixture
def operator(committed_db, settings, monkeypatch, tmp_path):
    """Commands use the tests' database as it runs, and start none."""
    settings.REACH_EMBEDDED_DATABASE = False
    monkeypatch.setenv("REACH_AUDIT_CHECKPOINT_FILE", str(tmp_path / "checkpoints.jsonl"))


@pytest.fixture
def elsewhere(external, operator):
    """Inside `with elsewhere():` this thread uses a new, empty database on the external server."""
    name = f"elsewhere_{next(_numbers)}"
    external.create(name)

    @contextmanager
    def moved():
        usual = connections["default"]
        address = {"HOST": "127.0.0.1", "PORT": external.port, "NAME": name, "PASSWORD": external.password}
        connections["default"] = type(usual)(usual.settings_dict | address)
        ContentType.objects.clear_cache()
        try:
            yield
        finally:
            connections["default"].close()
            connections["default"] = usual
            ContentType.objects.clear_cache()

    return moved
