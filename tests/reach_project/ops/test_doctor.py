import io
import os
import socket
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from kombu import Connection

from audit import chain
from reach_project.conf.home import StartError
from reach_project.ops import doctor, heartbeat
from reach_project.server import database
from registry import services


def examine():
    """Each part's line. No worker runs here, so it always fails."""
    out = io.StringIO()
    with pytest.raises(CommandError, match="failed"):
        call_command("doctor", "--wait", "0", stdout=out)
    return {line[6:].split("  ")[0]: line for line in out.getvalue().splitlines()}


def failing(lines):
    return {part for part, line in lines.items() if line.startswith("FAIL")}


def test_each_connector_gets_its_own_verdict_and_no_secret_is_shown(operator, company, system):
    bearer = {"type": "bearer", "secret": "token"}
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for name, url in {"well": system.url, "down": f"http://127.0.0.1:{deaf.getsockname()[1]}"}.items():
            connector = company.connector(name, url, auth=bearer, health_path="/health")
            services.set_connector_secret(connector, "token", "hunter2", by="operator")
        company.connector("bare", system.url, auth=bearer)
        company.connector("shadow", system.url, settings={"mode": "shadow"})
        lines = examine()

    assert failing(lines) == {"workers", "connector down", "connector bare"}
    assert "REACH_SECRET_BARE__TOKEN" in lines["connector bare"]
    assert [seen.headers["Authorization"] for seen in system.seen] == ["Bearer hunter2"]
    assert "hunter2" not in str(lines)


def test_a_trigger_that_is_off_and_a_superuser_fail(operator, superuser_sql):
    superuser_sql("ALTER TABLE audit_seal DISABLE TRIGGER append_only; ALTER ROLE reach SUPERUSER")
    try:
        lines = examine()
    finally:
        superuser_sql("ALTER TABLE audit_seal ENABLE TRIGGER append_only; ALTER ROLE reach NOSUPERUSER")
    assert failing(lines) == {"workers", "triggers", "role"}
    assert "append_only on audit_seal" in lines["triggers"]


@pytest.mark.parametrize("name", ["REACH_ENCRYPTION_KEYS", "REACH_DIGEST_KEY", "REACH_SIGNING_KEY"])
def test_a_key_of_another_installation_is_named(operator, company, system, settings, name):
    erp = company.connector("erp", system.url, auth={"type": "bearer", "secret": "token"})
    services.set_connector_secret(erp, "token", "hunter2", by="operator")
    database.prepare(upgrade=False)
    chain.seal()
    setattr(settings, name, [os.urandom(32)] if name.endswith("S") else os.urandom(32))
    lines = examine()
    assert failing(lines) == {"workers", "keys"}
    assert name in lines["keys"]


def test_a_node_with_another_digest_key_does_not_start(operator, settings):
    database.prepare(upgrade=False)
    settings.REACH_DIGEST_KEY = os.urandom(32)
    with pytest.raises(StartError, match="REACH_DIGEST_KEY is not the key"):
        database.prepare(upgrade=False)


def test_a_silent_beat_and_a_late_sealer_fail_until_they_work(operator, monkeypatch, superuser_sql):
    monkeypatch.setattr(doctor.app, "send_task", lambda name, arguments, **_: heartbeat.note(*arguments))
    monkeypatch.setattr(doctor, "SEALED_WITHIN", timedelta())
    services.save_agent("helpdesk", {}, by="operator")
    heartbeat.note(heartbeat.BEAT)
    superuser_sql("UPDATE gateway_meter SET ends_at = now() - interval '1 minute'")
    assert failing(examine()) == {"beat", "sealer"}

    heartbeat.note(heartbeat.BEAT)
    chain.seal()
    call_command("doctor", "--wait", "0", stdout=io.StringIO())


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("amqp://reach:hunter2@127.0.0.1:{}//", "ConnectionRefusedError"),
        ("redis://:hunter2@127.0.0.1:{}/0", "ConnectionError"),
        ("redis://:12/hunter2@127.0.0.1:{}/0", "percent-encoded"),
        ("carrier-pigeon://:hunter2@127.0.0.1:{}", "must look like"),
    ],
)
def test_a_broker_that_cannot_be_used_is_named_without_its_password(operator, settings, monkeypatch, url, cause):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        settings.REACH_BROKER_URL = url.format(deaf.getsockname()[1])
        monkeypatch.setattr(doctor.app, "connection_for_write", lambda: Connection(settings.REACH_BROKER_URL))
        lines = examine()
    assert failing(lines) == {"broker"}
    assert cause in lines["broker"]
    assert "hunter2" not in str(lines)


def test_it_fills_no_empty_database(elsewhere):
    with elsewhere():
        assert "reach migrate" in examine()["migrations"]
        assert connection.introspection.table_names() == []


def test_it_makes_no_home(operator, settings, tmp_path):
    settings.REACH_EMBEDDED_DATABASE, settings.REACH_HOME = True, tmp_path / "none"
    assert "holds no database" in examine()["database"]
    assert not settings.REACH_HOME.exists()
