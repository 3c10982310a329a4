import gettext
import re
import subprocess
from io import BytesIO

import pytest
from django.test import Client
from django.utils import translation

from approvals.models import Approval
from permissions.models import Grant
from reach_project.admin.display import url
from reach_project.admin.forms import Form
from reach_project.ops import translations
from tests.harness import events
from tests.needs import require

CHINESE = re.compile("[\u4e00-\u9fff]")
PLACEHOLDER = re.compile(r"%(?:\(\w+\))?[sd]")


def run(program, *arguments):
    done = subprocess.run([require(program), *arguments], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def entries(compiled):
    return gettext.GNUTranslations(BytesIO(compiled))._catalog


def shipped():
    return entries(translations.CATALOGUE.with_suffix(".mo").read_bytes())


def in_chinese(person):
    client = Client(headers={"accept-language": "zh-CN"})
    client.force_login(person)
    return client


@pytest.fixture(autouse=True)
def english_afterwards():
    with translation.override("en"):  # The test client leaves a request's language active.
        yield


def test_every_string_of_the_source_has_a_translation_that_is_not_fuzzy(tmp_path):
    require("xgettext")
    translations.extract(tmp_path / "found.pot")
    assert "How many people must approve a held call." in (tmp_path / "found.pot").read_text("utf-8")
    run("msgcmp", "--no-fuzzy-matching", translations.CATALOGUE, tmp_path / "found.pot")


def test_the_compiled_catalogue_is_current():
    assert shipped() == entries(run("msgfmt", "--check-format", "-o", "-", translations.CATALOGUE))


def test_translations_keep_their_placeholders_and_code():
    for key, chinese in shipped().items():
        if english := key if isinstance(key, str) else key[0]:
            assert sorted(PLACEHOLDER.findall(chinese)) == sorted(PLACEHOLDER.findall(english)), english
            assert sorted(chinese.split("`")[1::2]) == sorted(english.split("`")[1::2]), english


@pytest.mark.parametrize(
    ("tool", "rules", "why"),
    [
        ("erp.cancelOrder", {}, "该工具属高风险。"),
        ("erp.getOrder", {"approve_when": "params.id == 7"}, "角色 helpdesk 在满足 params.id == 7 时须经审批。"),
    ],
)
def test_an_approver_reads_chinese_while_the_agent_and_the_log_get_english(company, erp, ben, tool, rules, why):
    agent, approver = company.agent(tool, **rules), in_chinese(ben)
    call = agent.call(tool, {"id": 7})
    approval = Approval.objects.get(pk=call["id"])

    page = approver.get(url(approval)).text
    assert re.search(r"<button[^>]*>\s*批准\s*<", page)
    assert re.search(r"<button[^>]*>\s*驳回\s*<", page)
    assert why in page

    approver.post(url(approval), {"decision": "reject", "digest": approval.digest})
    answer = agent.poll(call)
    assert answer["status"] == "rejected"
    assert not CHINESE.search(str([answer, events()]))


def test_a_change_asked_for_in_chinese_is_stored_in_english_and_shown_in_chinese(company, erp):
    company.agent()
    with translation.override("zh-hans"):
        company.grant("helpdesk", "erp.get*", reason="Support")
    approval = Approval.objects.get()
    assert (approval.title, approval.why) == (
        "Wildcard for helpdesk",
        "A grant by pattern takes two people in security.",
    )
    assert not CHINESE.search(str(events()))

    ana = in_chinese(company.staff("ana", "security"))
    assert "helpdesk 的通配授权" in ana.get(url(Approval)).text
    assert "通配授权须经两名安全人员签批。" in ana.get(url(approval)).text


def test_a_form_runs_its_service_in_english():
    said = []
    with translation.override("zh-hans"):
        Form({}).run(lambda: said.append(translation.gettext("Approve")))
        said.append(translation.gettext("Approve"))
    assert said == ["Approve", "批准"]


def test_a_form_made_from_a_model_has_chinese_labels_and_help(company):
    page = in_chinese(company.staff("ana", "security")).get(url(Grant, "add")).text
    assert "审批条件" in page
    assert "CEL 条件，满足时调用须经人工审批。" in page
