import os
import subprocess
import sys

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.harness import Reply, Web, eventually, work
from tests.system import System

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture
def collector(web, settings, monkeypatch):
    collector = System()
    collector.reply = lambda seen: b""
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    settings.REACH_TRACING = True
    yield collector
    collector.stop()


@pytest.fixture
def agent(collector, company, erp):
    traced = Web()
    yield company.agent("erp.updateOrder").session(traced)
    collector.gate.set()
    traced.stop()


def update(agent, flags="01", **more):
    headers = agent.headers | {"traceparent": f"00-{TRACE}-{PARENT}-{flags}"}
    call = {"tool": "erp.updateOrder", "params": {"id": 1, "body": {"note": "private"}}, **more}
    return Reply(agent.web.http.post("/v1/calls", json=call, headers=headers))


def spans(collector):
    batches = [ExportTraceServiceRequest.FromString(seen.body) for seen in collector.seen]
    return [
        span for batch in batches for one in batch.resource_spans for scope in one.scope_spans for span in scope.spans
    ]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_spans_join_the_callers_trace_to_the_systems(collector, agent, erp, mode):
    erp.script = [(400, {"said": "private"})]
    update(agent, mode=mode)
    work()
    eventually(lambda: len(spans(collector)) == 2)
    server, client = sorted(spans(collector), key=lambda span: span.kind)

    assert (server.name, server.kind, server.parent_span_id.hex()) == (
        "call erp.updateOrder",
        Span.SPAN_KIND_SERVER,
        PARENT,
    )
    assert client.parent_span_id == server.span_id != client.span_id
    assert erp.seen[0].headers["traceparent"] == f"00-{client.trace_id.hex()}-{client.span_id.hex()}-01"
    assert server.trace_id.hex() == client.trace_id.hex() == TRACE
    assert client.status.code == Status.STATUS_CODE_ERROR
    assert all(seen.path == "/v1/traces" and b"private" not in seen.body for seen in collector.seen)
    assert b"service.name\x12\r\n\x0bagent-reach" in collector.seen[0].body


def test_a_trace_that_the_caller_does_not_sample_is_not_exported(collector, agent):
    assert update(agent, flags="00")["status"] == "succeeded"
    own = agent.call("madeup")
    (span,) = eventually(lambda: spans(collector))
    assert (span.trace_id.hex(), span.parent_span_id, span.name) == (own["trace_id"], b"", "call")


def test_calls_go_on_while_the_collector_hangs(collector, agent):
    collector.gate.clear()
    update(agent)
    eventually(lambda: collector.seen)
    assert agent.call("erp.updateOrder", {"id": 2, "body": {}})["status"] == "succeeded"
    assert len(collector.seen) == 1


def test_an_endpoint_without_the_sdk_names_the_extra():
    code = "import sys; sys.modules['opentelemetry'] = None; import reach_project.settings"
    env = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://collector.invalid"}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert "django-agent-reach[otel]" in done.stderr.splitlines()[-1]
