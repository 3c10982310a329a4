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

from gateway.domain.answers import HTTP_STATUS
from gateway.domain.job import Job
from gateway.domain.states import Status

CLOSE_SECONDS = 3
SCOPE = InstrumentationScope("agent-reach")
SAMPLED = TraceFlags(TraceFlags.SAMPLED)


def _server_span(call_id: str) -> int:
    """`Job.span_id` with its top bit flipped."""
    return int(call_id[-17:].replace("-", ""), 16) ^ 1 << 63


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

    def answered(self, job: Job, status: Status, code: str) -> None:
        failed, seconds = HTTP_STATUS.get(code, 200) >= 500, time.monotonic() - job.began
        self._emit(job, SpanKind.SERVER, _server_span(job.id), _caller(job), seconds, status, code, failed, {})

    def sent(self, job: Job, status: Status, code: str, attempts: int, seconds: float) -> None:
        parent = SpanContext(int(job.trace.id, 16), _server_span(job.lookup_for or job.id), job.background, SAMPLED)
        more = {"reach.attempts": attempts}
        self._emit(job, SpanKind.CLIENT, int(job.span_id, 16), parent, seconds, status, code, bool(code), more)

    def _emit(
        self,
        job: Job,
        kind: SpanKind,
        span_id: int,
        parent: SpanContext | None,
        seconds: float,
        status: Status,
        code: str,
        failed: bool,
        more: dict[str, int],
    ) -> None:
        trace_id, caller, tool = int(job.trace.id, 16), _caller(job), job.found
        name = ("call" if kind == SpanKind.SERVER else "send") + (f" {tool.name}" if tool else "")
        context = trace.set_span_in_context(trace.NonRecordingSpan(caller)) if caller else None
        if self._sampler.should_sample(context, trace_id, name).decision != Decision.RECORD_AND_SAMPLE:
            return
        attributes: dict[str, str | int] = {
            "reach.call.id": job.id,
            "reach.agent": job.caller.agent,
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


def _caller(job: Job) -> SpanContext | None:
    trace_id, parent, flags = job.trace
    return SpanContext(int(trace_id, 16), int(parent, 16), True, TraceFlags(int(flags, 16))) if parent else None
