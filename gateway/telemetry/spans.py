"""OpenTelemetry export. Only imported when it is configured, since the SDK is an extra.

Spans are built once they are over, with ids that follow from the call's. So the worker, which shares only the ledger
with the web process, hangs its span under the right parent, and the system's spans hang under that.
"""

import asyncio
import threading
import time

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, StatusCode, TraceFlags

from gateway.domain import calls
from gateway.domain.answers import HTTP_STATUS
from gateway.domain.calls import Finished, Lookup, Request, Resumed
from gateway.domain.states import Status
from registry.catalogue import LiveTool

CLOSE_SECONDS = 3
SCOPE = InstrumentationScope("agent-reach")
SAMPLED = TraceFlags(TraceFlags.SAMPLED)


def _server_span(call_id: str) -> int:
    """`calls.span_id` with its top bit flipped."""
    return int(calls.span_id(call_id), 16) ^ 1 << 63


class Spans:
    def __init__(self) -> None:
        self._resource = Resource.create({SERVICE_NAME: "agent-reach"}).merge(OTELResourceDetector().detect())
        self._sampler = TracerProvider(resource=self._resource, shutdown_on_exit=False).sampler
        # It sends from a thread of its own, and drops spans when its queue is full.
        self._processor = BatchSpanProcessor(OTLPSpanExporter())

    async def close(self) -> None:
        """A collector that hangs does not hold up a stop."""
        closing = threading.Thread(target=self._processor.shutdown, daemon=True)
        closing.start()
        await asyncio.to_thread(closing.join, CLOSE_SECONDS)

    def answered(self, request: Request, tool: LiveTool | None, status: Status, code: str) -> None:
        failed, seconds = HTTP_STATUS.get(code, 200) >= 500, time.monotonic() - request.began
        span = _server_span(request.id)
        self._emit(request, tool, SpanKind.SERVER, span, _caller(request), seconds, status, code, failed, {})

    def sent(self, finished: Finished, code: str, seconds: float) -> None:
        request, tool, status = finished.call.request, finished.call.tool, finished.outcome.status
        answered = request.origin.asker if isinstance(request.origin, Lookup) else request
        remote = isinstance(request.origin, Resumed)
        parent = SpanContext(int(request.trace.id, 16), _server_span(answered.id), remote, SAMPLED)
        span, more = int(calls.span_id(request.id), 16), {"reach.attempts": finished.attempts}
        self._emit(request, tool, SpanKind.CLIENT, span, parent, seconds, status, code, bool(code), more)

    def _emit(
        self,
        request: Request,
        tool: LiveTool | None,
        kind: SpanKind,
        span_id: int,
        parent: SpanContext | None,
        seconds: float,
        status: Status,
        code: str,
        failed: bool,
        more: dict[str, int],
    ) -> None:
        trace_id, caller = int(request.trace.id, 16), _caller(request)
        name = ("call" if kind == SpanKind.SERVER else "send") + (f" {tool.name}" if tool else "")
        context = trace.set_span_in_context(trace.NonRecordingSpan(caller)) if caller else None
        if self._sampler.should_sample(context, trace_id, name).decision != Decision.RECORD_AND_SAMPLE:
            return
        attributes: dict[str, str | int] = {
            "reach.call.id": request.id,
            "reach.agent": request.caller.agent,
            "reach.status": status.value,
            **more,
        }
        if tool:
            attributes |= {
                "reach.tool": tool.name,
                "reach.connector": tool.connector.name,
                "reach.environment": tool.connector.environment,
            }
        if code:
            attributes["error.type"] = code
        now = time.time_ns()
        span = ReadableSpan(
            name,
            SpanContext(trace_id, span_id, False, SAMPLED),
            parent,
            self._resource,
            attributes,
            kind=kind,
            status=trace.Status(StatusCode.ERROR if failed else StatusCode.UNSET),
            start_time=now - round(seconds * 1e9),
            end_time=now,
            instrumentation_scope=SCOPE,
        )
        self._processor.on_end(span)


def _caller(request: Request) -> SpanContext | None:
    trace_id, parent, flags = request.trace
    return SpanContext(int(trace_id, 16), int(parent, 16), True, TraceFlags(int(flags, 16))) if parent else None
