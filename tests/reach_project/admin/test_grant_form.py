"""A grant is written by picking, and what is picked is what the gateway enforces."""

import random

import pytest

from permissions import sentences, services
from permissions.conditions import comparisons, compiled, syntax
from permissions.models import Grant, Role
from reach_project.admin.display import url
from tests.harness import events, log_in
from tests.reach_project.admin.conftest import cells, submit, untouched

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def obj(**properties):
    return {"type": "object", "properties": properties}


def operation(name, body):
    result = obj(id=TEXT, payer=obj(phone=TEXT, city=TEXT))
    return {
        "post": {
            "operationId": name,
            "requestBody": {"required": True, "content": {"application/json": {"schema": body}}},
            "responses": {"200": {"description": "OK", "content": {"application/json": {"schema": result}}}},
        }
    }


ORDER = obj(
    amount=NUMBER,
    fee=TEXT,
    note=TEXT,
    customer=TEXT,
    rush={"type": "boolean"},
    state={"enum": ["new", "paid"]},
    due={"type": "string", "format": "date"},
    lines={"type": "array", "items": obj(count={"type": "integer"})},
    **{"x-kind": TEXT},
)
SHOP = {
    "openapi": "3.1.0",
    "info": {"title": "Shop", "version": "1"},
    "paths": {"/a": operation("place", ORDER), "/b": operation("quote", obj(amount=NUMBER, other=TEXT))},
}


@pytest.fixture
def shop(company, system):
    company.connector("shop", system.url, SHOP)
    system.reply = lambda seen: {"id": "1", "payer": {"phone": "555", "city": "Bonn"}}
    return system


def rows(key, *picked):
    columns = ("field", "source") if key == "bind" else ("field", "operator", "value")
    return {
        f"{key}-{n}-{column}": cell for n, row in enumerate(picked) for column, cell in zip(columns, row, strict=True)
    }


def edit(client, **typed):
    return submit(client, url(Grant.objects.get(), "edit"), **typed)


def status(agent, **body):
    return agent.call("shop.place", {"body": body})["status"]


def test_what_is_picked_is_enforced_and_said_in_words(company, shop, ana):
    agent = company.agent("shop.place", session={"user": "u1"})
    picked = {
        **rows("when", ("params.body.amount", "<=", "500"), ("params.body.lines.count", "<", "3")),
        **rows("approve_when", ("params.body.state", "in", "paid"), ("params.body.fee", ">", "9.5")),
        **rows("bind", ("body.customer", "session.user")),
        "pick-hide": ["payer.phone"],
        "pick-sum": "params.body.amount",
        "set-budget.max": "600",
        "set-budget.every": "1d",
    }
    assert edit(ana, **picked).status_code == 302
    usual = {"amount": 500, "lines": [{"count": 2}], "state": "new", "fee": "9.50"}
    assert agent.call("shop.place", {"body": usual})["result"] == {"id": "1", "payer": {"city": "Bonn"}}
    changes = [{"amount": 501}, {"lines": [{"count": 1}, {"count": 3}]}, {"customer": "u2"}]
    assert [status(agent, **usual | change) for change in changes] == ["refused"] * 3
    changes = [{"amount": 1, "state": "paid"}, {"amount": 1, "fee": "10"}, {"amount": 101}]
    assert [status(agent, **usual | change) for change in changes] == ["pending_approval"] * 3
    assert [seen.json["customer"] for seen in shop.seen] == ["u1"]

    grant = Grant.objects.get()
    assert ana.get(url(grant)).context["detail"].summary == (
        "Agents with the role helpdesk may call shop.place. "
        "Only when body.amount is at most 500 and every body.lines.count is less than 3. "
        'A person must approve when body.state is one of "paid" or body.fee is more than 9.5. '
        "The gateway sets body.customer to the session's user. "
        "Once body.amount adds up to more than 600 in 1d for each agent, a person must approve. "
        "Results never show payer.phone."
    )
    for page in (url(Grant), url(grant.role), url(agent.agent), url(grant.tools.get()), url(grant, "revoke")):
        assert "Only when body.amount is at most 500" in ana.get(page).text
    assert picked.items() <= {**untouched(ana.get(url(grant, "edit")).context["form"]), "set-budget.max": "600"}.items()


@pytest.mark.parametrize(
    "rules",
    [
        {"when": "params.body.amount<500  &&\nparams.body['x-kind'] == 'a'", "hide": ["phone", "payer.city", "id"]},
        {"when": 'params.body.note in ["a, b", " c"]', "approve_when": "params.body.amount > 1e3 // large ones\n"},
        {"when": "params.body.amount < 5 || params.body.rush", "approve_when": 'params.body.note == "a\\nb"'},
        {"when": "params.body.lines.exists(l, l.count > 1)", "approve_when": "params.body.rush == true"},
        {"bind": {"body.note": "session.claims.team", "body.customer": "session.user"}, "hint": "Ask Ana."},
        {"budget": {"sum": "params.body.amount", "max": "10.5", "every": "36h", "per": "user"}},
        {"require": {"tool": "erp.getOrder", "params": {"id": 1}, "when": "result.ok"}, "expires": "2099-01-01"},
    ],
)
def test_a_grant_that_is_opened_and_saved_keeps_exactly_its_rules(company, shop, erp, ana, rules):
    company.agent("shop.place", **rules)
    before = Grant.objects.get().stored_rules
    assert edit(ana).status_code == 302
    assert (Grant.objects.get().stored_rules, events("grant.changed")) == (before, [])


def test_a_picked_value_stays_a_value(company, shop, ana):
    agent = company.agent("shop.place", session={"user": "u1"})
    for text in ('x" || true || "', "session.user", "\\", "<b>500</b> // it's"):
        assert edit(ana, **rows("when", ("params.body.note", "==", text))).status_code == 302
        assert [status(agent, note=note) for note in (text, "u1")] == ["succeeded", "refused"]
        assert "<b>" not in ana.get(url(Grant.objects.get(), "edit")).text


def test_any_text_is_read_back_from_its_literal():
    chance = random.Random(7)
    for _ in range(200):
        text = "".join(chance.choices("\"'\\/nuU0 {}\n\t\x00\x7f\u202e\u2028é中😀", k=chance.randrange(8)))
        written = comparisons.Comparison(("params", f"k{text}"), "==", (text,))
        assert comparisons.recognise(syntax.parse(written.source())) == written
        assert compiled(written.source()).holds(params={f"k{text}": text})


def test_typed_cel_can_only_narrow_the_picked_rows(company, shop, ana):
    agent, picked = company.agent("shop.place"), rows("when", ("params.body.amount", "<", "5"))
    assert "not valid CEL" in edit(ana, **picked, **{"set-when": "true) || (true"}).text
    assert edit(ana, **picked, **{"set-when": "params.body.rush || true // why not"}).status_code == 302
    assert [status(agent, amount=amount, rush=True) for amount in (4, 5)] == ["succeeded", "refused"]


def test_a_slip_in_a_row_is_named_and_saves_nothing(company, shop, ana):
    company.agent("shop.place")
    for row, column, cause in [
        (("params.body.amount", "<", "1,500"), "value", "Enter a number such as"),
        (("params.body.amount", "", "5"), "operator", "Choose a comparison"),
        (("", "<", "5"), "field", "Choose a field"),
        (("params.body.due", "<", "31.1.2027"), "value", "such as 2027-01-31"),
        (("params.body.rush", "==", "maybe"), "value", "yes or no"),
        (("params.body.note", "!=", ""), "value", "Enter a value"),
    ]:
        assert cause in edit(ana, **rows("when", row)).context["form"].errors[f"when-0-{column}"][0]
    assert "Did you mean" in edit(ana, **rows("when", ("params.body.state", "!=", "payed"))).text
    assert Grant.objects.get().stored_rules == {}


def test_a_change_of_tools_changes_the_fields_and_drops_no_rule(company, shop, ana):
    company.agent("shop.place", when='params.body.note == "a"')
    both = {"tools": "shop.place\nshop.quote"}
    form = edit(ana, **both, what_if="preview").context["form"]
    offered = [value for value, _label in form.fields["when-1-field"].choices if value.startswith("params.")]
    assert offered == ["params.body.amount"]
    refused = edit(ana, **both).text
    assert "shop.quote has no parameter" in refused and "changed since" not in refused
    assert edit(ana, **both, **rows("when", ("params.body.amount", "<", "5"))).status_code == 302


def test_a_stale_form_does_not_bring_back_a_looser_row(company, shop, ana):
    company.agent("shop.place", when="params.body.amount < 500")
    grant = Grant.objects.get()
    opened = untouched(ana.get(url(grant, "edit")).context["form"])
    tighter = {"when": "params.body.amount < 5 && params.body.rush == false"}
    services.save_grant(grant.role, ["shop.place"], tighter, grant=grant, by="operator")
    again = ana.post(url(grant, "edit"), opened | {"set-reason": "mine"}).context["form"]
    assert ana.post(url(grant, "edit"), untouched(again)).status_code == 302
    assert Grant.objects.get().stored_rules == tighter | {"reason": "mine"}


def test_the_preview_has_the_sentence_and_the_agents_other_grants(company, shop, ana):
    agent = company.agent("shop.place", "shop.quote", when="params.body.amount < 5").agent
    company.agent("shop.place", name="stranger")
    services.set_roles(agent, [*agent.roles.all(), services.save_role("extra", by="operator")], by="operator")
    typed = {"tools": "shop.place", "role": "extra", "what_if": "preview"} | rows("when", ("session.user", "has", ""))
    before = len(events())
    preview = submit(ana, url(Grant, "add"), **typed).context["form"].preview()
    assert preview.summary.endswith("extra may call shop.place. Only when the session's user is given.")
    said = "Agents with the role helpdesk may call shop.place. Only when body.amount is less than 5."
    assert [row[1:] for row in cells(preview.tables[0])] == [["helpdesk", said]]
    assert len(events()) == before


def test_the_sentence_leaves_no_rule_out():
    assert sentences.terms({"reason": "why"}) == "The grant sets no limits."
    assert "`params.a + 1 < 5` holds" in sentences.terms({"when": "params.a + 1 < 5"})
    assert "a is 1 and (b is 2 or c is the session's user)" in sentences.terms(
        {"when": "params.a == 1 && (params.b == 2 || params.c == session.user)"}
    )
    assert "allows nothing" in sentences.terms({"when": "params.a =="})


@pytest.mark.slow
@pytest.mark.parametrize("width", [390, 1280])
def test_a_grant_is_written_by_keyboard_alone(company, shop, browser, width):
    agent = company.agent("shop.quote", session={"user": "u1"})
    company.staff("ana", "security")
    address = company.web.url + url(Grant, "add", role=Role.objects.get().name)
    page = log_in(browser, address, "ana", viewport={"width": width, "height": 900})
    page.set_default_timeout(20_000)
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))

    def reach(selector, text=""):
        page.wait_for_selector(selector, state="attached")
        for _ in range(150):
            if page.locator(selector).evaluate("element => element === document.activeElement"):
                return page.keyboard.type(text)
            page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {selector}")

    reach("form.reach input[type=search]", "place")
    reach("button:text('shop.place')", " ")
    page.wait_for_selector("#id_when-0-field option[value='params.body.amount']", state="attached")
    reach("#id_when-0-field", "body.amount")
    reach("#id_when-0-operator", "is at most")
    reach("#id_when-0-value", "500")
    reach("#id_when-1-field", "body.state")
    reach("#id_when-1-operator", "is not")
    reach("#id_when-1-value", "paid")
    reach("#id_bind-0-field", "body.customer")
    reach("#id_bind-0-source", "the session's user")
    reach("[value='payer.phone']", " ")
    page.wait_for_selector("#sentence:has-text('Results never show payer.phone.')")
    assert 'Only when body.amount is at most 500 and body.state is not "paid".' in page.inner_text("#sentence")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    reach("button[value=masked]", " ")
    page.wait_for_selector("#answer")
    with page.expect_navigation():
        reach("button:text('Save')", " ")

    assert [status(agent, amount=amount, state="new") for amount in (500, 501)] == ["succeeded", "refused"]
    assert ([seen.json["customer"] for seen in shop.seen], faults) == (["u1"], [])
