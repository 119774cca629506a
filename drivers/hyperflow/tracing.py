"""OpenTelemetry spans: one for the executor, below the engine's, and one for each task."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from jobdeck.drivers.hyperflow.settings import Settings

_EXPORT_SECONDS = 3
Perform = Callable[[str], int | None]


@contextmanager
def traced(settings: Settings, perform: Perform) -> Iterator[Perform]:
    """Without HF_VAR_OPT_URL, the library's own OTEL_ variables say where spans go."""
    url = settings.text("OPT_URL")
    if url and not re.search(r":[0-9]+$", url):
        url += ":4318"
    provider = TracerProvider(resource=Resource.create({"service.name": "hyperflow-job-executor"}))
    exporter = OTLPSpanExporter(endpoint=url and f"{url}/v1/traces", timeout=_EXPORT_SECONDS)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    tracer = provider.get_tracer("jobdeck")
    parent = f"00-{settings.text('OT_TRACE_ID')}-{settings.text('OT_PARENT_ID')}-01"

    def perform_in_span(task: str) -> int | None:
        with tracer.start_as_current_span("task", attributes={"hyperflow.task_id": task}) as span:
            code = perform(task)
            if code is not None:
                span.set_attribute("process.exit.code", code)
                span.set_status(trace.StatusCode.ERROR if code else trace.StatusCode.OK)
            return code

    try:
        context = TraceContextTextMapPropagator().extract({"traceparent": parent})
        with tracer.start_as_current_span("job-executor", context):
            yield perform_in_span
    finally:
        provider.shutdown()
