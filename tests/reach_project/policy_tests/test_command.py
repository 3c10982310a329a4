import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest
from django.core.management import CommandError

from reach_project import demo
from tests.reach_project.commands import apply, reach, status
from tests.system import ERP

DEMO = Path(demo.__file__).parent
FILE = """\
connectors:
  erp:
    openapi: erp.json
    base_url: http://127.0.0.1:9
    auth: {type: bearer, secret: token}
    tools:
      refund: {risk: write}
roles:
  support:
    grants:
      - tools: [erp.refund]
        when: params.body.amount <= 500
        budget: {sum: params.body.amount, max: 300, every: 1d}
        require: {tool: erp.getOrder, params: {id: params.body.order_id}, when: result.customer == session.user}
      - tools: [erp.listOrders]
        when: '"sales" in session.claims.groups && session.tenant == "north"'
        expires: 2099-01-01
      - tools: [erp.get*]
        reason: An audit
agents:
  helpdesk: {roles: [support], user: asserted, tenants: [north, south]}
"""
REFUND = {
    "agent": "helpdesk",
    "user": "ana",
    "tool": "erp.refund",
    "params": {"body": {"order_id": 7, "amount": 200}},
    "lookups": {"erp.getOrder": {"customer": "ana"}},
    "expect": "allowed",
}
LIST = {"agent": "helpdesk", "tool": "erp.listOrders", "tenant": "north", "claims": {"groups": ["sales"]}}
GET = {"agent": "helpdesk", "tool": "erp.getOrder", "params": {"id": 7}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("erp.json").write_text(json.dumps(ERP))
    Path("reach.yaml").write_text(FILE)


def run(*tests, options=()):
    Path("reach.test.yaml").write_text(json.dumps({"tests": tests}))
    return status("test", "reach.yaml", "reach.test.yaml", *options)


def test_a_test_gives_the_session_the_lookup_and_the_budget():
    code, out = run(
        REFUND,
        REFUND | {"user": "ben", "expect": "refused"},
        REFUND | {"lookups": {"erp.getOrder": None}, "expect": "refused"},
        REFUND | {"spent": 100},
        REFUND | {"spent": 100.01, "expect": "held"},
        LIST | {"expect": "allowed"},
        LIST | {"tenant": "south", "expect": "refused"},
        LIST | {"scope": ["erp.refund"], "expect": "refused"},
        LIST | {"at": "2099-01-02", "expect": "refused"},
        GET | {"expect": "refused"},
        GET | {"signed": True, "expect": "allowed"},
    )
    assert (code, out) == (0, "11 passed, 0 failed.\n")


def test_a_person_who_signed_in_needs_one_of_the_agents_groups():
    Path("reach.yaml").write_text(FILE + "  desk: {roles: [support], sign_in: {groups: [staff]}}\n")
    mine = REFUND | {"agent": "desk"}
    assert run(mine, mine | {"claims": {"groups": ["staff"]}}, mine | {"sign_in": False, "expect": "refused"})[0] == 0
    code, out = run(mine | {"claims": {"groups": ["guests"]}})
    assert code == 1 and "in none of the groups" in out
    assert run(REFUND | {"sign_in": True})[0] == 2


def test_with_no_tests_named_those_beside_the_configuration_run():
    run(REFUND | {"expect": "held"})
    assert status("test", "reach.yaml")[0] == status("test", ".")[0] == 1


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("tests.yaml", "."),
        ("tests/refunds.test.yaml", "."),
        ("reach.test.yml", "reach.yaml"),
        ("reach_tests.yaml", "reach.yaml"),
    ],
)
def test_no_file_of_tests_is_left_out_for_its_name_or_folder(name, config):
    Path("tests").mkdir()
    Path(name).write_text(f"# Refunds\ntests: {json.dumps([REFUND | {'expect': 'held'}])}")
    code, out = status("test", config)
    assert code == 1 and "0 passed, 1 failed" in out
    assert "Name the configuration first" in status("test", name)[1]


def test_a_misspelt_scope_does_not_pass_for_a_refusal():
    code, out = run(REFUND | {"scope": ["erp.refnd"], "expect": "refused"})
    assert code == 2 and "Did you mean 'erp.refund'?" in out


def test_a_failure_is_explained_and_written_as_junit():
    too_much = REFUND | {"name": "a <big> one\x1b", "params": {"body": {"order_id": 7, "amount": 501}}}
    code, out = run(REFUND, too_much, options=["--junit", "reports/reach.xml"])
    assert code == 1 and "\x1b" not in out
    assert "tests.1: a <big> one" in out and "Expected allowed, but it is refused (not_granted)." in out
    assert "roles.support.grants.0\n    when: params.body.amount <= 500" in out and "condition is false" in out
    assert "no test touches:\n  roles.support.grants.1: erp.listOrders\n  roles.support.grants.2: erp.get*\n" in out
    report = ElementTree.parse("reports/reach.xml").getroot()
    assert (report.get("tests"), report.get("failures")) == ("2", "1")
    assert [len(case) for case in report.iter("testcase")] == [0, 1]

    assert run({}, options=["--junit", "reports/reach.xml"])[0] == 2
    assert ElementTree.parse("reports/reach.xml").getroot().get("errors") == "1"


@pytest.mark.parametrize("expect", ["allowed", "refused"])
def test_a_decision_that_hangs_on_a_lookup_needs_its_result(expect):
    code, out = run(REFUND | {"lookups": {}, "expect": expect})
    assert code == 1 and "give the result of erp.getOrder" in out


@pytest.mark.parametrize(
    ("slip", "said"),
    [
        ({"tennant": "north"}, "tests.0.tennant: unknown key. Did you mean 'tenant'?"),
        ({"expect": "refuse"}, "Did you mean 'refused'?"),
        ({"expect": None}, "tests.0.expect"),
        ({"agent": "helpdsk"}, "Did you mean 'helpdesk'?"),
        ({"tool": "erp.refnd"}, "Did you mean 'erp.refund'?"),
        ({"params": {"body": {"amout": 900}}}, "Did you mean 'body.amount'?"),
        ({"params": {"amount": 900}}, "Did you mean 'body.amount'?"),
        ({"lookups": {"erp.getOrdr": {}}}, "Did you mean 'erp.getOrder'?"),
        ({"lookups": {"erp.getOrder": {"custmer": "ana"}}}, "Did you mean 'customer'?"),
        ({"claims": {"group": ["sales"]}}, "Did you mean 'groups'?"),
        ({"tenant": "nort"}, "Did you mean 'north'?"),
        ({"user": "“ana”"}, "curly quotes"),
        ({"expect": "held", "error": "not_granted"}, "only a call that is refused"),
    ],
)
def test_a_slip_never_passes_for_a_refusal(slip, said):
    code, out = run(REFUND | {"expect": "refused"} | slip)
    assert code == 2 and said in out and "reach.test.yaml" in out


@pytest.mark.parametrize("text", ["", "tests: []", "test: [{agent: a}]", "- {agent: a}", "tests:\n\t- {}"])
def test_a_file_with_no_tests_is_wrong(text):
    Path("reach.test.yaml").write_text(text)
    assert status("test", "reach.yaml", "reach.test.yaml")[0] == 2


def test_a_refusal_that_no_rule_made_is_pointed_out():
    invalid = GET | {"params": {"id": "seven"}, "signed": True, "expect": "refused"}
    assert "add `error: invalid_params`" in run(invalid)[1]
    assert "warning" not in run(invalid | {"error": "invalid_params"})[1]
    assert run(invalid | {"error": "not_granted"})[0] == 1


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("params.body.amount <=", "params.body.amout <="),
        ("<= 500", '<= "500"'),
        ("[erp.refund]", "[erp.refunds]"),
        ("[erp.refund]", "[]"),
        ("[support]", "[suport]"),
        ("refund: {risk: write}", "refnd: {risk: write}"),
        ("{risk: write}", "{tags: [fund]}"),
        ("{risk: write}", "{mask: [body.amont]}"),
        ("{risk: write}", "{aliases: [getOrder]}"),
        ("{risk: write}", "{user_scoped: true}\n      listOrders: {user_scoped: true}"),
        ("tool: erp.getOrder", "tool: erp.cancelOrder"),
        ('== "north"', '== "nort"'),
        ("2099-01-01", "2001-01-01"),
        ("erp.get*", "erp.fetch*"),
        ("reason: An audit", "hint: An audit"),
        ("  support:\n", "  support:\n    exempt: {reason: ' '}\n"),
        ("agents:", "      - tools: [erp.refund]\nagents:"),
        (
            "agents:\n  helpdesk: {roles: [",
            "  lead: {grants: [{tools: [erp.refund]}]}\nagents:\n  helpdesk: {roles: [lead, ",
        ),
        ("  helpdesk:", "  help desk:"),
        ("user: asserted", "user: verified"),
        ("    tools:\n", "    refusals: [{tool: refnd, code: NO_FUNDS}]\n    tools:\n"),
        ("    tools:\n", "    environments: {test: {}}\n    tools:\n"),
        ("roles:\n", "  ERP: {openapi: erp.json}\nroles:\n"),
        ("roles:\n", "  flows: {type: workflow, workflows: {a: {steps: [{name: a, tool: e.f, when: x}]}}}\nroles:\n"),
        ("    openapi: erp.json\n", ""),
        ("roles:\n", "  old: {type: soap}\nroles:\n"),
        ("http://127.0.0.1:9", "ftp://127.0.0.1"),
        ("tools: [erp.listOrders]", "select: {tags: [nothing]}"),
    ],
)
def test_what_apply_refuses_fails_here_in_the_same_words(tmp_path, old, new):
    assert FILE.count(old) == 1
    with pytest.raises(CommandError) as refusal:
        apply(tmp_path, FILE.replace(old, new))
    assert status("test", "reach.yaml") == (2, str(refusal.value))


def test_tools_that_follow_from_keys_need_no_lock():
    connectors = {
        "jobs": {
            "type": "queue",
            "url": {"secret": "url"},
            "messages": {"ship": {"queue": "ship", "schema": {"type": "object"}}},
        },
        "few": {"base_url": "http://127.0.0.1:9", "operations": {"ping": {"path": "/ping"}}},
        "share": {"type": "files", "root": "/srv/not-on-this-machine"},
        "peer": {"type": "a2a", "url": "http://127.0.0.1:9"},
        "old": {"type": "xmlrpc", "base_url": "http://127.0.0.1:9", "methods": {"ping": {}}},
    }
    grants = [{"select": {"connector": name}} for name in connectors]
    Path("reach.yaml").write_text(json.dumps({"connectors": connectors, "roles": {"all": {"grants": grants}}}))
    assert status("test", "reach.yaml") == (0, "The configuration is valid. It has no tests.\n")


@pytest.mark.django_db
def test_the_lock_file_stands_in_for_a_live_system(tmp_path, settings, monkeypatch):
    (tmp_path / "data").mkdir()
    database, settings.REACH_FILE_ROOTS = tmp_path / "data" / "shop.db", [str(tmp_path / "data")]

    def change(statement):
        with closing(sqlite3.connect(database)) as connection:
            connection.execute(statement)

    change("CREATE TABLE item (id INTEGER PRIMARY KEY, name TEXT)")
    text = """
connectors: {shop: {type: sql, url: "${SHOP_URL}", tables: {item: {allow: [select]}}}}
roles: {reader: {grants: [{tools: [shop.item_select]}]}}
agents: {bot: {roles: [reader]}}
"""
    Path("reach.yaml").write_text(text)
    monkeypatch.setenv("SHOP_URL", f"sqlite:///{database}")
    test = {"agent": "bot", "tool": "shop.item_select", "params": {"where": {"name": "a"}}, "expect": "allowed"}
    assert "Run `reach lock`" in run(test)[1]
    assert reach("lock", "reach.yaml").out == "+ connector shop: item_select\n"
    assert status("lock", "reach.yaml", "--check", "--stored-secrets")[0] == 0
    locked = Path("reach.lock").read_text()
    assert str(tmp_path) not in locked and "differ" not in reach("apply", "reach.yaml").err

    change("ALTER TABLE item ADD COLUMN price INTEGER")
    assert status("lock", "reach.yaml", "--check")[0] == 1 and Path("reach.lock").read_text() == locked
    assert "differ from reach.lock" in reach("apply", "reach.yaml").err
    assert reach("lock", "reach.yaml").out == "~ connector shop: item_select\n"
    assert '"price"' in Path("reach.lock").read_text()

    database.unlink()
    monkeypatch.setenv("SHOP_URL", "sqlite:////srv/elsewhere.db")
    assert run(test)[0] == 0
    Path("reach.yaml").write_text(text.replace("[select]", "[select], hide: [name]"))
    assert "keys have changed" in run(test)[1]
    for damaged in (f"<<<<<<< HEAD\n{locked}", locked.replace('"object"', '"thing"')):
        Path("reach.lock").write_text(damaged)
        assert "reach.lock is damaged" in run(test)[1]


@pytest.mark.django_db
def test_explain_says_the_same_of_the_file_and_of_the_database(tmp_path):
    apply(tmp_path, FILE)
    asked = ["explain", "--agent", "helpdesk", "--tool", "erp.refund", "--user", "ana", "--params"]
    for source in ([], ["--config", "reach.yaml"]):
        out = reach(*asked, '{"body": {"order_id": 7, "amount": 501}}', *source).out
        assert out.startswith("refused: The grant's condition is false.") and "when: params.body.amount <= 500" in out
        out = reach(*asked, '{"body": {"order_id": 7, "amount": 400}}', *source).out
        assert out.startswith("decided by a lookup") and "held: It alone is more than the whole budget." in out
    assert "--params: The text is not valid JSON" in status(*asked, "{id: 7}")[1]
    assert "Did you mean 'helpdesk'?" in status("explain", "--agent", "help", "--tool", "erp.refund")[1]
    assert "Did you mean 'erp.refund'?" in status("explain", "--agent", "helpdesk", "--tool", "erp.refnd")[1]
    assert "no such session" in status("explain", "--agent", "helpdesk", "--tool", "erp.refund", "--session", "x")[1]


def test_the_demos_tests_touch_every_grant():
    code, out = status("test", DEMO, DEMO)
    assert code == 0 and out.endswith(" 0 failed.\n") and "touches" not in out


@pytest.mark.django_db
def test_the_demos_lock_file_is_current(tmp_path, settings):
    from reach_project.demo import company, newsletter

    settings.REACH_FILE_ROOTS = [str(tmp_path)]
    for name in ("reach.yaml", "shop.yaml", "reach.lock"):
        Path(name).write_text(
            (DEMO / name).read_text().replace(company.EXAMPLE_DATABASE, str(tmp_path / "newsletter.db"))
        )
    newsletter.create(tmp_path)
    reach("lock", "reach.yaml")
    assert Path("reach.lock").read_text() == (DEMO / "reach.lock").read_text(), f"Copy {tmp_path}/reach.lock to {DEMO}."


@pytest.mark.slow
def test_it_needs_no_database_or_key_and_leaves_nothing(tmp_path):
    Path("reach.yaml").write_text(
        FILE.replace("{risk: write}", "{risk: write, idempotency: {fields: [body.order_id]}}")
    )
    run(REFUND, REFUND | {"expect": "held"})
    env = {key: value for key, value in os.environ.items() if key in ("PATH", "PYTHONPATH")}
    command = [sys.executable, "-m", "reach_project", "test", "reach.yaml", "reach.test.yaml"]
    done = subprocess.run(command, env=env | {"REACH_HOME": str(tmp_path / "home")}, capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "1 passed, 1 failed.")
    assert not (tmp_path / "home").exists()
