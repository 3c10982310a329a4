import json

import pytest
from django.contrib.auth import authenticate
from django.contrib.auth.models import User
from django.core.management import CommandError

from registry.models import Connector
from registry.secrets import ConnectorSecrets
from registry.services import authenticate_client
from tests.harness import PASSWORD, events
from tests.reach_project.commands import apply, reach
from tests.reach_project.configuration.test_configuration import FILE

pytestmark = pytest.mark.django_db


def test_tools_are_listed_for_people_and_for_programs(tmp_path):
    apply(tmp_path, FILE)
    assert json.loads(reach("tools", "--json").out)[0] == {
        "name": "erp.cancelOrder",
        "risk": "high",
        "schema_version": 1,
    }
    assert reach("tools", "erp").out.splitlines()[1].split() == [
        "erp.cancelOrder",
        "high",
        "1",
        "DELETE",
        "/orders/{id}",
    ]
    with pytest.raises(CommandError, match=r"no connector 'epr'\. Did you mean 'erp'"):
        reach("tools", "epr")


def test_a_client_secret_is_printed_alone_and_rotates_with_an_overlap(tmp_path):
    apply(tmp_path, FILE)
    first = reach("agent", "secret", "helpdesk").out.removesuffix("\n")
    second = reach("agent", "secret", "helpdesk", "--overlap", "24h").out.removesuffix("\n")
    with pytest.raises(CommandError, match="expected a duration"):
        reach("agent", "secret", "helpdesk", "--overlap", "soon")
    assert authenticate_client("helpdesk", first) and authenticate_client("helpdesk", second)
    reach("agent", "secret", "helpdesk")
    assert not authenticate_client("helpdesk", first) and not authenticate_client("helpdesk", second)


def test_a_connector_secret_comes_from_standard_input(tmp_path):
    apply(tmp_path, FILE)
    with pytest.raises(CommandError, match="holds no secret"):
        reach("connector", "secret", "erp", "token")
    reach("connector", "secret", "erp", "token", input="s3cret value\r\n")
    erp = Connector.objects.get()
    assert ConnectorSecrets(erp, erp.secrets.all())["token"] == "s3cret value"
    assert "is not set" not in apply(tmp_path, FILE).err


def test_a_new_user_is_staff_in_the_named_groups_and_no_superuser():
    password = reach("user", "add", "ana", "--group", "security", "auditors", "--group", "approvers").out.strip()
    ana = authenticate(username="ana", password=password)
    assert ana.is_staff and not ana.is_superuser
    assert "approvers, auditors, security" in reach("user", "list").out
    reach("user", "set", "ANA", "--group", "auditors", "--email", "ana@example.com")
    assert events("user.changed")[0]["after"] == {"email": "ana@example.com", "groups": ["auditors"]}
    assert password not in str(events())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Ana"], "already a user 'ana'"),
        (["ben", "--group", "admins"], "The groups are"),
        (["ben", "--email", "ben"], "valid email"),
        (["b e n"], "valid username"),
        (["ben", "--password-stdin"], "too short"),
    ],
)
def test_a_bad_user_is_refused_whole(arguments, message):
    reach("user", "add", "ana")
    with pytest.raises(CommandError, match=message):
        reach("user", "add", *arguments, input="x7")
    assert User.objects.count() == len(events("user.created")) == 1


@pytest.mark.parametrize(("verb", "event"), [("disable", "user.disabled"), ("reset", "user.password_reset")])
def test_disable_and_reset_end_browser_sessions_for_good(client, verb, event):
    assert reach("user", "add", "ana", "--group", "auditors", "--password-stdin", input=f"{PASSWORD}\n").out == ""
    client.force_login(authenticate(username="ana", password=PASSWORD))
    assert client.get("/admin/password_change/").status_code == 200
    reach("user", verb, "ana")
    assert not authenticate(username="ana", password=PASSWORD) and len(events(event)) == 1
    reach("user", "set", "ana", "--enable")
    assert "/login/" in client.get("/admin/password_change/").url
