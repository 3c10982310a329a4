"""The connector form lists a database's tables."""

import pytest

from reach_project.admin.display import url
from registry import services
from registry.models import Connector, Tool
from tests.reach_project.admin.conftest import browse, submit
from tests.registry.adapters.sql.conftest import PASSWORD


@pytest.fixture
def ana(company):
    return browse(company.staff("ana", "security"))


def tables(form):
    return {name for name, _label in form.fields["pick-tables"].choices if name.startswith("tick_")}


def test_the_sql_form_lists_tables_to_tick(company, ana, sqlite, settings):
    settings.REACH_FILE_ROOTS = [str(root) for root in sqlite.limits.file_roots]
    sqlite.script("CREATE TABLE tick_a (id INTEGER PRIMARY KEY); CREATE TABLE tick_b (id INTEGER PRIMARY KEY)")
    add, typed = url(Connector, "add", type="sql"), {"name": "db", "set-url": sqlite.url}
    assert "set-password.secret" in [field.name for field in ana.get(add).context["form"].common()]
    assert tables(submit(ana, add, **typed, what_if="preview").context["form"]) == {"tick_a", "tick_b"}
    assert not Connector.objects.exists()

    def offered():
        return set(Tool.objects.filter(removed=False).values_list("name", flat=True))

    submit(ana, add, **typed, **{"pick-tables": ["tick_a"], "set-tables": "tick_b: {allow: [insert]}"})
    assert offered() == {"db.tick_a_select", "db.tick_b_insert"}
    before, edit = Connector.objects.get().stored_config, url(Connector.objects.get(), "edit")
    assert (submit(ana, edit).status_code, Connector.objects.get().stored_config) == (302, before)
    submit(ana, edit, **{"pick-tables": ["tick_a"]})
    assert Connector.objects.get().stored_config["tables"] == {"tick_a": {}}


def test_tables_behind_a_password_are_listed_only_at_the_saved_destination(company, ana, postgresql):
    postgresql.script("CREATE TABLE tick_c (id integer PRIMARY KEY)")
    connector, _report = services.save_connector("db", "sql", postgresql.config, {}, by="operator")
    edit = url(connector, "edit")
    assert "enter the secrets" in ana.get(edit).text
    services.set_connector_secret(connector, "password", PASSWORD, by="operator")
    assert tables(ana.get(edit).context["form"]) == {"tick_c"}
    elsewhere = submit(ana, edit, what_if="preview", **{"set-url": postgresql.url + "2"})
    assert tables(elsewhere.context["form"]) == set() and "enter the secrets" in elsewhere.text


def test_a_new_user_is_led_from_an_empty_form_to_ticked_tables(ana, postgresql):
    postgresql.script("CREATE TABLE tick_d (id integer PRIMARY KEY)")
    add = url(Connector, "add", type="sql")
    assert '<select name="set-password.secret"' in ana.get(add).text
    saved = submit(ana, add, **{"name": "db", "set-url": postgresql.url, "set-password.secret": "password"})
    assert saved.url == url(Connector.objects.get(), "secrets")

    mistyped = submit(ana, saved.url, **{"secret-password": "mistyped"})
    assert mistyped.context["form"].errors and "mistyped" not in mistyped.text
    entered = submit(ana, saved.url, **{"secret-password": PASSWORD})
    assert "tick_d" in tables(ana.get(entered.url).context["form"])

    submit(ana, entered.url, **{"pick-tables": ["tick_d"]})
    assert [tool.name for tool in Tool.objects.all()] == ["db.tick_d_select"]
