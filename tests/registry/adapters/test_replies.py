import asyncio
import gzip
import socket
import threading
import time
from decimal import Decimal

import httpx
import pytest

from registry.adapters.base import Business, Invocation, Limits, NotDelivered, OutcomeUnknown, Permanent, Temporary
from registry.adapters.http.addresses import ForbiddenAddress, is_forbidden, permitted
from registry.adapters.http.transport import build_client
from tests.registry.adapters.conftest import adapter, bare, call, using

GZIP = {"Content-Encoding": "gzip"}
PDF = "application/pdf;charset=ISO-8859-1"
SHEET = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


@pytest.mark.parametrize(
    ("answer", "value"),
    [
        ((204, {}, b""), None),
        ((200, {}, b"[18446744073709551617, 0.10]"), [2**64 + 1, Decimal("0.10")]),
        ((200, {}, b"{oops"), "{oops"),
        ((200, {"Content-Type": "text/plain; charset=gbk"}, "好".encode("gbk")), "好"),
        ((200, {"Content-Type": "image/png"}, b"\x00\xff"), {"content_type": "image/png", "base64": "AP8="}),
        ((200, {"Content-Type": "application/json;charset=gb2312"}, '{"v": "镕"}'.encode("gbk")), {"v": "镕"}),
        ((200, {"Content-Type": "text/csv; charset=GBK"}, "𠀀".encode("gb18030")), "𠀀"),
        ((200, {"Content-Type": 'text/plain; charset="Windows-31J"'}, "①".encode("cp932")), "①"),
        ((200, {"Content-Type": "text/plain; charset=ISO-8859-1"}, b"\x80"), "€"),
        ((200, {"Content-Type": "text/plain"}, "好".encode("utf-16")), "好"),
        ((200, {"Content-Type": "text/plain"}, b"\xff"), {"content_type": "text/plain", "base64": "/w=="}),
        ((200, {"Content-Type": "text/plain"}, b'{ "a": 1 }\r\n'), '{ "a": 1 }\r\n'),
        ((200, {"Content-Type": "application/x-ndjson"}, b"[1]\n"), "[1]\n"),
        ((200, {"Content-Type": PDF}, b"%PDF"), {"content_type": PDF, "base64": "JVBERg=="}),
        ((200, {"Content-Type": SHEET}, b"PK"), {"content_type": SHEET, "base64": "UEs="}),
        ((201, GZIP, gzip.compress(b"[1,") + gzip.compress(b"2]")), [1, 2]),
    ],
)
def test_a_success_stays_a_success_whatever_its_body(system, answer, value):
    system.answer = answer
    assert call(adapter(base_url=system.url), bare()).value == value


@pytest.mark.parametrize(
    ("headers", "body", "fault"),
    [
        ({}, b"x" * 10_001, Permanent),
        (GZIP, gzip.compress(b"x" * 1_000_000), Permanent),
        (GZIP, gzip.compress(b"[1]")[:-9], Permanent),
        ({}, b"[" * 65 + b"]" * 65, Permanent),
        ({}, b"[" * 4900 + b"]" * 4900, Permanent),
        ({"Content-Length": "99"}, b"[1", OutcomeUnknown),
    ],
    ids=["large", "bomb", "corrupt", "deep", "deeper", "cut"],
)
def test_an_unusable_reply_fails_a_read_and_leaves_a_write_a_success(system, headers, body, fault):
    system.answer = (200, headers, body)
    connector = adapter(limits=Limits(reply_bytes=10_000), base_url=system.url)
    with pytest.raises(fault):
        call(connector, bare())
    result = call(connector, bare("POST"))
    assert result.value is None
    assert "left out" in result.notices[0]


@pytest.mark.parametrize(
    ("status", "headers", "fault", "facts"),
    [
        (429, {"Retry-After": "7"}, Temporary, {"retry_after": 7}),
        (429, {"Retry-After": "Sun, 06 Nov 1994 08:49:37 GMT"}, Temporary, {"retry_after": 0}),
        (403, {"Retry-After": "60"}, Temporary, {"retry_after": 60}),
        (401, {}, Permanent, {}),
        (403, {"WWW-Authenticate": "Bearer"}, Permanent, {}),
        (403, {}, Business, {}),
        (409, {}, Business, {"body": {"why": "closed"}}),
        (408, {}, OutcomeUnknown, {}),
        (503, {}, OutcomeUnknown, {}),
        (303, {"Location": "/next"}, OutcomeUnknown, {}),
        (307, {"Location": "/next"}, Permanent, {}),
    ],
)
def test_a_status_says_whether_a_write_may_have_happened(system, status, headers, fault, facts):
    system.answer = (status, headers, b'{"why": "closed"}')
    with pytest.raises(fault) as raised:
        call(adapter(base_url=system.url), bare("POST"))
    assert {name: getattr(raised.value, name) for name in facts} == facts
    assert len(system.seen) == 1


@pytest.mark.parametrize("method", ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY"])
def test_a_system_that_reads_and_hangs_up_sees_the_request_once(system, method):
    connector, invocation = adapter(base_url=system.url), Invocation(bare(method).operation, {})

    async def on_a_used_and_on_a_new_connection():
        await connector.execute(invocation)
        system.answer = None
        for _ in range(2):
            with pytest.raises(OutcomeUnknown):
                await connector.execute(invocation)

    using(connector, on_a_used_and_on_a_new_connection)
    assert len(system.seen) == 3


def test_a_late_reply_is_unknown(system):
    system.answer = lambda seen: time.sleep(0.6)
    with pytest.raises(OutcomeUnknown) as raised:
        call(adapter(base_url=system.url), bare("POST"), timeout=0.3)
    assert raised.value.timed_out


@pytest.mark.parametrize("hangs", [False, True])
def test_a_connection_that_is_refused_or_hangs_is_not_delivered(hangs):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if hangs:
            port.listen()
        with pytest.raises(NotDelivered) as raised:
            call(adapter(base_url=f"https://127.0.0.1:{port.getsockname()[1]}"), bare("POST"), timeout=0.3)
    assert raised.value.timed_out == hangs


def test_a_connector_without_a_base_url_says_so():
    with pytest.raises(Permanent, match="base_url"):
        call(adapter(), bare())


def test_one_pool_carries_500_calls_at_once(system):
    together = threading.Barrier(500, timeout=20)

    def answer(seen):
        return 200, {}, b"%d" % together.wait()

    system.answer = answer
    connector, invocation = adapter(base_url=system.url), Invocation(bare().operation, {}, timeout=20)
    results = using(connector, lambda: asyncio.gather(*(connector.execute(invocation) for _ in range(500))))
    assert len({result.value for result in results}) == 500


def test_only_a_configured_proxy_is_used(system, monkeypatch):
    monkeypatch.setenv("http_proxy", system.url)
    monkeypatch.setenv("no_proxy", "")
    call(adapter(base_url=system.url), bare())
    call(adapter(base_url=system.url, proxy=system.url), bare())
    assert [seen.target for seen in system.seen] == ["/things", f"{system.url}/things"]


def test_the_shared_client_keeps_to_its_origin_and_replays_no_cookie(system):
    system.answer = (200, {"Set-Cookie": "session=ana"}, b"")

    async def browse():
        async with build_client(origin=system.url) as client:
            await client.get(system.url)
            await client.get(system.url)
            with pytest.raises(httpx.ConnectError, match="origin"):
                await client.get(system.url.replace("127.0.0.1", "localhost"))

    asyncio.run(browse())
    assert [seen.headers["Cookie"] for seen in system.seen] == [None, None]


def test_health_needs_a_2xx_only_from_a_health_path(system):
    system.answer = (404, {}, b"")
    plain, strict = adapter(base_url=system.url), adapter(base_url=system.url, health_path="/up")
    using(plain, plain.check)
    with pytest.raises(Business):
        using(strict, strict.check)
    assert [(seen.method, seen.target) for seen in system.seen] == [("GET", "/up")]


def test_link_local_addresses_are_forbidden_in_every_spelling():
    spellings = ["169.254.0.1", "169.254.1", "2851995649", "0xa9fe0001", "0251.0376.0.1", "169.254.0.1."]
    spellings += ["[fe80::1%eth0]", "::ffff:169.254.0.1", "::ffff:a9fe:1", "64:ff9b::a9fe:1"]
    assert [host for host in spellings if not is_forbidden(host)] == []
    assert not any(map(is_forbidden, ["127.0.0.1", "10.0.0.1", "::1", "erp.internal", "169.255.0.1"]))


def test_a_name_loses_its_link_local_addresses():
    link_local, private, over_ipv6 = ((0, 0, 0, "", (host, 80)) for host in ("169.254.0.1", "10.0.0.1", "fe80::1"))
    assert permitted([link_local, private]) == [private]
    with pytest.raises(ForbiddenAddress):
        permitted([over_ipv6])
