"""`reach up` as an operator meets it. A start takes seconds, so these tests share one stack and run in order."""

import re
import socket
import stat
import threading
from contextlib import suppress

import httpx
import psycopg
import pytest

from tests.stack import Stack, alive, wait_for

COUNT_USERS = (
    "shell",
    "--no-imports",
    "-c",
    "from django.contrib.auth.models import User; print(User.objects.count())",
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    # Below a folder that only its owner can enter, and too long for a socket's path.
    with Stack(home=tmp_path_factory.mktemp("up") / ("a long 名字, " * 10) / "home") as stack:
        yield stack.start()


def login_page(stack):
    return httpx.get(stack.url, follow_redirects=True, timeout=60)


def scalar(stack, query):
    with suppress(psycopg.OperationalError, psycopg.errors.UndefinedTable), stack.connect() as connection:
        return connection.execute(query).fetchone()[0]


def wait_for_periodic_work(stack):
    """Beat has sent a message since now, and the worker has taken it."""
    sent = "SELECT last_value FROM pgmq.q_celery_msg_id_seq"
    before = wait_for(lambda: scalar(stack, sent), "the queue")
    wait_for(lambda: (scalar(stack, sent) or 0) > before, "beat to send")
    waiting = f"SELECT count(*) FROM pgmq.q_celery WHERE msg_id > {before} AND read_ct = 0"
    wait_for(lambda: scalar(stack, waiting) == 0, "the worker to receive")


def test_the_login_page_is_styled_with_no_build_step(stack):
    page = login_page(stack)
    assert page.url.path == "/admin/login/"
    assert "server" not in page.headers
    sheets = re.findall(r'href="(/static/[^"]+\.css)"', page.text)
    assert sheets
    assert {httpx.get(stack.url + sheet).status_code for sheet in sheets} == {200}


def test_keys_are_private_and_the_superuser_cannot_log_in(stack):
    assert {stat.S_IMODE(key.stat().st_mode) for key in (stack.home / "keys").iterdir()} == {0o600}
    with stack.connect() as connection, pytest.raises(psycopg.OperationalError, match="authentication failed"):
        psycopg.connect(host=connection.info.host, user="postgres", password=connection.info.password)


def test_a_second_start_is_told_where_the_first_is(stack):
    second = stack.run("up", "--port", 0, check=False)
    assert second.returncode == 1
    assert second.stderr == f"reach: Agent-Reach is already running in {stack.home}, at {stack.url}.\n"


def test_a_command_beside_it_knows_its_address_and_leaves_the_database_running(stack):
    server = stack.postmaster()
    code = "from django.conf import settings; print(settings.REACH_PUBLIC_URL)"
    assert stack.run("shell", "--no-imports", "-c", code).stdout.strip() == stack.url
    assert alive([server])


def test_a_killed_database_comes_back_though_a_backend_is_still_busy(stack):
    wait_for_periodic_work(stack)
    worker_and_beat = stack.children("worker") + stack.children("beat")

    def spin():
        with suppress(psycopg.OperationalError), stack.connect() as connection:
            connection.execute("DO $$ BEGIN LOOP END LOOP; END $$")

    busy = threading.Thread(target=spin, daemon=True)
    busy.start()
    wait_for(lambda: scalar(stack, "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'DO $$%'"), "a busy backend")
    stack.postmaster().kill()
    busy.join(30)

    assert not busy.is_alive()
    wait_for_periodic_work(stack)
    assert len(alive(worker_and_beat)) == 2
    assert scalar(stack, "SELECT count(*) FROM pg_stat_activity WHERE usename = 'reach'") < 20


def test_a_killed_web_process_is_replaced_and_no_request_is_refused(stack):
    (web,) = stack.children("web")
    web.kill()
    assert login_page(stack).status_code == 200
    assert stack.children("web") != [web]


def test_kill_9_leaves_no_orphan_and_the_next_start_is_clean(stack):
    processes = stack.processes()
    stack.kill()
    stack.start()
    wait_for(lambda: not alive(process for process in processes if "reach_project" in _words(process)), "the children")
    assert login_page(stack).status_code == 200

    processes = [*processes, *stack.processes(), stack.postmaster()]
    assert stack.stop() == 0
    assert alive(processes) == []


def _words(process):
    return process.cmdline() if alive([process]) else []


def test_commands_that_overlap_share_a_fresh_home_and_leave_nothing_running():
    with Stack() as stack:
        answers = []
        commands = [threading.Thread(target=lambda: answers.append(stack.run(*COUNT_USERS).stdout)) for _ in range(2)]
        for command in commands:
            command.start()
        for command in commands:
            command.join()
        assert answers == ["0\n", "0\n"]
        assert not (stack.home / "postgres/data/postmaster.pid").exists()


def test_a_busy_port_is_refused_before_any_database_is_made():
    with Stack() as stack, socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refused = stack.run("up", "--port", port, check=False)
        assert refused.returncode == 1
        assert refused.stderr == f"reach: Port {port} on 127.0.0.1 is in use. Choose another with --port.\n"
        assert not (stack.home / "postgres").exists()
