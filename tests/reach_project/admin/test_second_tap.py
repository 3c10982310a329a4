"""After a double tap the browser shows the second reply. It must say what is true of the calls."""

from approvals import services
from tests.approvals.conftest import QUEUE, page_of, refund, tick, visit
from tests.approvals.test_dead_letters import LETTERS, failed, unknown, update
from tests.harness import at_once, work


def tap(client, url, form):
    return [(each.level_tag, str(each)) for each in client.post(url, form, follow=True).context["messages"]]


def double_tap(person, url, form):
    """The messages of two requests at once, and of a third that comes after them."""
    one, other = visit(person), visit(person)
    return [*at_once(lambda: tap(one, url, form), lambda: tap(other, url, form)), tap(one, url, form)]


def test_each_tap_on_bulk_approve_reports_all_six(agent, erp, ben):
    calls = [refund(agent, amount) for amount in range(1, 7)]
    form = {"ticked": [tick(call) for call in calls], "decision": "approve", "confirmed": 1}
    assert double_tap(ben, f"{QUEUE}ticked/", form) == [[("success", "You approved 6.")]] * 3
    assert tap(visit(ben), f"{QUEUE}ticked/", form | {"decision": "reject"}) == [("warning", "Already approved: 6.")]
    work()
    assert len(erp.seen) == 6


def test_a_bulk_decision_tells_apart_what_waits_and_what_others_closed(company, agent, erp, ben):
    company.tool("erp.refund", risk="high", quorum=2)
    calls = [refund(agent, amount) for amount in (1, 2)]
    form = {"ticked": [tick(call) for call in calls], "decision": "approve", "confirmed": 1}
    services.reject(calls[0]["id"], by=company.staff("cy", "approvers"))
    said = [text for _level, text in tap(visit(ben), f"{QUEUE}ticked/", form)]
    assert said == ["You approved 1.", "Of those, still waiting for someone else: 1.", "Already rejected: 1."]
    work()
    assert erp.seen == []


def test_a_second_tap_on_one_decision_is_no_error_and_the_opposite_is(agent, erp, ben):
    for amount, decision, opposite in [(1, "approve", "reject"), (2, "reject", "approve")]:
        call = refund(agent, amount)
        form = {"decision": decision, "digest": tick(call)[37:]}
        assert {level for said in double_tap(ben, page_of(call), form) for level, _text in said} == {"info"}
        assert tap(visit(ben), page_of(call), form | {"decision": opposite})[0][0] == "error"
    work()
    assert len(erp.seen) == 1


def test_each_tap_on_resubmit_or_discard_ticked_reports_them_all(company, agent, erp):
    sam = company.staff("sam", "security")
    ids = [failed(agent, erp, order)["id"] for order in range(1, 6)]
    resubmit = {"decision": "resubmit", "ticked": ids[:3], "confirmed": 1}
    discard = {"decision": "discard", "ticked": ids[3:], "confirmed": 1}
    assert double_tap(sam, LETTERS, resubmit) == [[("success", "Resubmitted 3.")]] * 3
    assert double_tap(sam, LETTERS, discard) == [[("success", "Discarded 2.")]] * 3
    stale = tap(visit(sam), LETTERS, discard | {"ticked": [*ids, "junk"]})
    assert sorted(stale) == [("success", "Discarded 2."), ("warning", "Resubmitted 3.")]
    work()
    assert len(erp.seen) == 5 + 3


def test_a_second_tap_on_one_letter_says_what_became_of_it(company, agent, erp):
    sam = company.staff("sam", "security")
    letters = {"resubmit": failed(agent, erp, 1), "discard": failed(agent, erp, 2), "succeeded": unknown(agent, erp, 3)}
    for decision, call in letters.items():
        page, form = f"{LETTERS}{call['id']}/change/", {"decision": decision, "note": "I looked."}
        assert [level for said in double_tap(sam, page, form) for level, _text in said] == ["success"] * 3
    said = tap(visit(sam), page, form | {"decision": "failed"})
    assert said == [("warning", "Settled already. Its status is: succeeded.")]
    work()
    assert len(erp.seen) == 3 + 1


def test_a_letter_that_a_later_call_has_made_good_links_to_it(company, agent, erp):
    letter, later = failed(agent, erp), update(agent)
    sam, page = visit(company.staff("sam", "security")), f"{LETTERS}{letter['id']}/change/"
    for url in (page, LETTERS):
        reply = sam.post(url, {"decision": "resubmit", "ticked": letter["id"], "confirmed": 1}, follow=True)
        assert f'href="{LETTERS}{later["id"]}/change/?letter={letter["id"]}"' in reply.text
    assert "Succeeded" in sam.get(f"{LETTERS}{later['id']}/change/").text
    work()
    assert len(erp.seen) == 2
