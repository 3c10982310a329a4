import socket

import pytest
from django.core.management import get_commands, load_command_class

from reach_project.management import overview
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


def test_help_says_what_each_command_says_of_itself_without_importing_django(stack):
    done = stack.run("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "reach_project.cli" in done.stderr
    assert "django" not in done.stderr
    ours = {name: app for name, app in get_commands().items() if app in overview.OUR_APPS}
    assert set(ours) == set(overview.commands())
    for name, app in ours.items():
        sentence = load_command_class(app, name).help.partition(". ")[0].rstrip(".")
        assert sentence
        assert f"  {name:<9} {sentence}\n" in done.stdout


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
    failed = stack.run("tools", env={name: value}, check=False)
    assert failed.returncode == 1
    (line,) = failed.stderr.splitlines()
    assert line.startswith(f"reach: {name} must")
    assert "hunter2" not in line
