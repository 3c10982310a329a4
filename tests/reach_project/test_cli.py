import socket

import pytest

from tests.stack import Stack

pytestmark = pytest.mark.slow


@pytest.fixture
def stack():
    with Stack() as stack:
        yield stack


def test_help_lists_our_commands_and_leaves_no_home_behind(stack):
    listed = stack.run("--help").stdout
    assert "\n  up " in listed
    assert "startproject" not in listed
    assert not stack.home.exists()


def test_an_unreachable_database_gets_one_line_without_its_password(stack):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"postgresql://reach:hunter2@127.0.0.1:{deaf.getsockname()[1]}/reach"
        failed = stack.run("migrate", env={"DATABASE_URL": url}, check=False)
    assert failed.returncode == 1
    assert failed.stderr == "reach: Cannot use the database in DATABASE_URL: Connection refused.\n"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DATABASE_URL", "postgresql://reach:12/hunter2@127.0.0.1/reach"),
        ("REACH_PUBLIC_URL", "reach.example.com"),
        ("REACH_MAX_NESTING", "deep"),
    ],
)
def test_a_bad_setting_is_named_in_one_line(stack, name, value):
    failed = stack.run("--help", env={name: value}, check=False)
    assert failed.returncode == 1
    (line,) = failed.stderr.splitlines()
    assert line.startswith(f"reach: {name} must")
    assert "hunter2" not in line
