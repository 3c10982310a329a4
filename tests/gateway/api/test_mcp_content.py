"""Content blocks keep their kind through the gateway, their bytes travel once, and numbers survive JavaScript."""

import base64
import json
import random
from decimal import Decimal

import mcp_types
import pytest

from audit import exactjson
from registry import services
from tests.gateway.api.mcp_wire import Wire, text
from tests.harness import events

BYTES = base64.b64encode(random.Random(1).randbytes(73_000)).decode()
IMAGE = {"type": "image", "data": BYTES, "mimeType": "image/png"}
LINK = {"type": "resource_link", "uri": "wiki://home", "name": "Home"}
PAGE = {"type": "resource", "resource": {"uri": "wiki://home", "mimeType": "text/plain", "text": '{ "a": 1 }\n'}}
SOUND = {"type": "audio", "data": "AAAA" * 10, "mimeType": "audio/wav", "annotations": {"audience": ["user"]}}


def words(value):
    return {"type": "text", "text": value}


@pytest.fixture
def through(company, system):
    """The gateway's reply, where the server behind it gives this result."""
    results = {
        "server/discover": {"supportedVersions": ["2026-07-28"]},
        "tools/list": {"tools": [{"name": "get", "inputSchema": {"type": "object"}}]},
    }

    def serve(seen):
        request = json.loads(seen.body)
        return exactjson.dumps({"id": request["id"], "result": results[request["method"]]})

    def call(blocks, structured=None, revision="2026-07-28", **rules):
        results["tools/call"] = {"content": blocks, "structuredContent": structured}
        call.wire = Wire(company.agent("wiki.get", **rules), revision)
        reply = call.wire.send("tools/call", {"name": "wiki__get"})
        mcp_types.CallToolResult.model_validate(reply["result"])
        call.body = reply.response.text
        return reply["result"]

    system.reply = serve
    services.save_connector("wiki", "mcp", {"url": system.url}, {}, by="operator")
    company.tool("wiki.get", risk="read")
    return call


@pytest.mark.parametrize(
    ("blocks", "structured"),
    [
        ([IMAGE], None),
        ([words("Before"), IMAGE, words("After"), LINK, PAGE, SOUND], None),
        ([words("One"), words("Two")], None),
        ([words('{ "kept":  "as it is" }\n')], None),
        ([words("A file\n")], {"content": "A file\n"}),
        ([IMAGE], {"content": [IMAGE]}),
    ],
)
def test_a_client_gets_the_blocks_that_the_server_sent(through, blocks, structured):
    assert through(blocks, structured)["content"] == blocks
    assert through.body.count(BYTES) == (IMAGE in blocks)


def test_the_audit_logs_digest_covers_the_content_beside_a_result(through):
    through([words("Paid.")], {"id": 1})
    through([words("Not paid.")], {"id": 1})
    assert len({event["result_digest"] for event in events("call.finished")}) == 2


def test_content_beside_structured_content_arrives_and_a_copy_does_not(through):
    result = through([words('{ "pages": 2 }'), words("The article."), IMAGE], {"pages": 2})
    assert result["content"] == [words('{"pages":2}'), words("The article."), IMAGE]
    answer = result["structuredContent"]
    assert (answer["result"], answer["content"]) == ({"pages": 2}, ["The article.", IMAGE | {"data": "[attached]"}])
    assert through.wire.client.call("wiki.get")["content"] == ["The article.", IMAGE]


def test_only_what_models_accept_is_an_image_and_only_what_is_valid_is_a_block(through):
    broken = {"type": "image", "data": "not base64", "mimeType": "image/png"}
    drawing, other = through([{"type": "image", "data": "PHN2Zy8+", "mimeType": "image/svg+xml"}, broken])["content"]
    assert (drawing["type"], drawing["resource"]["blob"]) == ("resource", "PHN2Zy8+")
    assert json.loads(other["text"]) == broken


def test_an_older_client_gets_only_kinds_that_it_knows(through):
    link, sound = through([LINK, SOUND], revision="2024-11-05")["content"]
    assert (json.loads(link["text"]), sound["resource"]["blob"]) == (LINK, SOUND["data"])


@pytest.mark.parametrize("structured", [None, {"name": "Ana", "phone": "555-010-0199"}])
def test_hide_reaches_every_block(through, structured):
    card = {"type": "resource", "resource": {"uri": "wiki://ana", "text": "Ring 555-010-0199"}}
    blocks = [words('{"phone": "555-010-0199", "city": "Oslo"}'), words("Ring 555-010-0199"), IMAGE, card]
    result = through(blocks, structured, hide=["phone"])
    assert "0199" not in through.body and BYTES not in through.body
    assert "Oslo" in through.body and "withheld" in text(result)


def test_hide_reaches_content_by_a_mapped_name(through, system):
    config = {"url": system.url, "mapping": {"get": {"result": {"TEL": "phone"}}}}
    services.save_connector("wiki", "mcp", config, {}, accept_breaking=True, by="operator")
    through([words('{"TEL": "555-010-0199", "city": "Oslo"}')], {"pages": 2}, hide=["phone"])
    assert "Oslo" in through.body and "0199" not in through.body


def test_long_content_is_cut_around_an_image_and_can_be_read_on(through):
    article = "A sentence.\n" * 20_000
    result = through([IMAGE, words(article)], {"pages": 2})
    answer = result["structuredContent"]
    assert len(through.body) - len(BYTES) <= 50_000 and IMAGE in result["content"]
    [rest] = answer["cut"]["rest"]
    following = through.wire.answer("reach_result", {"id": answer["id"], **rest})["result"]
    assert following and article.startswith(answer["content"][1] + following)


def test_a_file_past_the_budget_is_never_attached_in_part(through):
    result = through([{"type": "resource", "resource": {"uri": "wiki://a.pdf", "blob": BYTES}}])
    answer = result["structuredContent"]
    assert {block["type"] for block in result["content"]} == {"text"} and len(through.body) < 5000
    piece = through.wire.answer("reach_result", {"id": answer["id"], **answer["cut"]["rest"][0]})["result"]
    assert len(piece) > 20_000 and BYTES.startswith(piece)


def test_no_number_in_the_structure_is_one_that_javascript_would_change(through):
    exact = {
        "id": 9007199254740993,
        "low": -(2**63),
        "sum": Decimal("0.10000000000000000001"),
        "far": Decimal("1E+390"),
    }
    safe = {"most": 2**53 - 1, "price": Decimal("19.90"), "third": Decimal("0.3333333333333333"), "yes": True}
    result = through([], exact | safe)
    assert result["structuredContent"]["result"] == {key: str(value) for key, value in exact.items()} | safe
    assert exactjson.loads(text(result)) == exact | safe
