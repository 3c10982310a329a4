"""Real frameworks with scripted models, in processes that are killed. `.ci/client` installs them and runs this."""

import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from approvals import services as approvals
from gateway.ledger.stored import Stored
from gateway.models import Call
from tests.clients.conftest import python_of
from tests.harness import events, eventually, work
from tests.system import CLOSE, ERP

FRAMEWORKS = ["langgraph", "pydantic_ai", "openai_agents"]
UPDATE = ("erp__updateOrder", {"id": 7, "body": {"note": "x"}})

pytestmark = pytest.mark.slow


def refund(amount):
    return "erp__refund", {"body": {"amount": amount}}


def amount_of(call_id):
    return Stored.of(Call.objects.get(pk=call_id)).request.params["body"]["amount"]


class Runs:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.python = folder, stack, python_of("frameworks")

    def script(self, *turns):
        (self.folder / "script.json").write_text(json.dumps(turns))

    def begin(self, framework, stage):
        framework, _, variant = framework.partition("-")
        program = Path(__file__).parent / "frameworks" / f"with_{framework}.py"
        environment = {name: os.environ[name] for name in ("REACH_URL", "REACH_AGENT", "REACH_SECRET", "no_proxy")}
        environment["VARIANT"] = variant
        process = subprocess.Popen([self.python, program, self.folder, stage], stdout=subprocess.PIPE, env=environment)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def run(self, framework, stage):
        """What the program says when it pauses or ends. Then it is killed."""
        process = self.begin(framework, stage)
        line = process.stdout.readline()
        process.kill()
        process.wait()
        assert line, "The program crashed."
        return json.loads(line)

    @property
    def model_turns(self):
        return [int(number) for number in (self.folder / "turns").read_text().split()]


@pytest.fixture
def runs(agent, tmp_path):
    with ExitStack() as stack:
        yield Runs(tmp_path, stack)


@pytest.mark.parametrize("framework", [*FRAMEWORKS, "langgraph-async"])
def test_a_run_pauses_on_refunds_is_killed_and_another_process_finishes_it(runs, framework, company, erp, ben):
    runs.script([("erp__getOrder", {"id": "seven"})], [UPDATE, refund(10), refund(20), refund(30)])
    links = runs.run(framework, "start")["paused"]
    calls = sorted((link.split("/")[-3] for link in links), key=amount_of)
    assert (len(calls), [seen.method for seen in erp.seen], runs.model_turns) == (3, ["PATCH"], [0, 1])

    paid, rejected, lost = calls
    company.approve({"id": paid}, ben)
    work()
    approvals.reject(rejected, by=ben, comment="Ask for the receipt.")
    erp.script.append(CLOSE)
    company.approve({"id": lost}, ben)
    work()
    end = runs.run(framework, "resume")

    assert (end["output"], runs.model_turns) == ("done", [0, 1, 2])
    assert sorted((each["status"], each["failed"]) for each in end["results"]) == [
        ("refused", True),
        ("rejected", True),
        ("succeeded", False),
        ("succeeded", False),
        ("unknown", True),
    ]
    assert {each["result"]["did"] for each in end["results"] if not each["failed"]} == {"PATCH", "POST"}
    assert "Ask for the receipt." in [each["error"].get("comment") for each in end["results"] if each["failed"]]
    assert [seen.json.get("amount") for seen in erp.seen] == [None, 10, 30]
    assert Call.objects.filter(tool="erp.refund").count() == 3
    (continued,) = events("session.continued")
    assert continued["session_id"] == str(Call.objects.get(pk=paid).session_id)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_write_in_flight_when_the_process_is_killed_is_not_sent_again_by_the_replay(runs, framework, company, erp):
    company.tool("erp.updateOrder", timeout=30)
    runs.script([UPDATE], [UPDATE])  # The second turn is a second write, although it may reuse the call's id.
    erp.gate.clear()
    process = runs.begin(framework, "start")
    eventually(lambda: erp.seen, 120)
    process.kill()
    process.wait()
    erp.gate.set()

    end = runs.run(framework, "resume")

    assert [each["status"] for each in end["results"]] == ["succeeded", "succeeded"]
    assert "repeats an earlier call" in end["results"][0]["notices"][0]
    assert len(erp.seen) == 2


def test_a_tool_node_replays_its_ended_calls_without_sending_them_again(runs, company, erp, ben):
    runs.script([UPDATE, refund(10), refund(20)])
    said = runs.run("langgraph-node", "start")
    for _ in range(2):
        (link,) = said["paused"]
        company.approve({"id": link.split("/")[-3]}, ben)
        work()
        said = runs.run("langgraph-node", "resume")

    assert [each["status"] for each in said["results"]] == ["succeeded"] * 3
    assert ([seen.json.get("amount") for seen in erp.seen], runs.model_turns) == ([None, 10, 20], [0, 1])


def test_an_input_guardrail_that_would_come_too_late_stops_the_run(runs, erp):
    runs.script([UPDATE])

    assert "would run after the call" in runs.run("openai_agents", "guarded")["error"]
    assert erp.seen == []


def test_a_graph_that_is_resumed_before_the_approval_pauses_again(runs, company, erp, ben):
    query = [{"name": name, "in": "query", "schema": {"type": "string"}} for name in ("config", "runtime")]
    orders = {"get": ERP["paths"]["/orders"]["get"] | {"parameters": query}}
    company.grant("helpdesk", f"{company.connector('crm', erp.url, ERP | {'paths': {'/o': orders}}).name}.listOrders")
    runs.script([("crm__listOrders", {"config": "a", "runtime": "b"})], [refund(10)])

    assert runs.run("langgraph", "start") == runs.run("langgraph", "force")
    company.approve({"id": Call.objects.get(tool="erp.refund").pk}, ben)
    work()

    assert [each["status"] for each in runs.run("langgraph", "resume")["results"]] == ["succeeded"] * 2
    assert [(seen.method, seen.query) for seen in erp.seen] == [("GET", {"config": "a", "runtime": "b"}), ("POST", {})]
    assert runs.model_turns == [0, 1, 2]
