import pytest
from kombu.exceptions import OperationalError

from reach_project.celery import app, schedule


def test_every_scheduled_task_exists_and_its_ticks_expire():
    app.loader.import_default_modules()
    entries = schedule()
    assert entries
    assert set(entries) <= set(app.tasks)
    assert all(entry["options"]["expires"] for entry in entries.values())


def test_publishing_fails_while_the_database_is_down_and_works_again_after(committed_db, cluster, superuser_sql):
    app.send_task("before")
    with cluster.stopped(), pytest.raises(OperationalError):
        app.send_task("during")
    app.send_task("after")

    sent = superuser_sql("SELECT message->'headers'->>'task' FROM pgmq.q_celery ORDER BY msg_id")
    assert sent == [("before",), ("after",)]
    assert superuser_sql("SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'") == [(0,)]
