"""Each operation is an OpenTelemetry span, which holds neither state nor a token."""

import sys

import pytest
from azure.core.credentials import AccessToken
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from foundry_saver import FoundryCheckpointSaver, SaverError
from foundry_saver.testing.checks.graphs import chat
from foundry_saver.testing.checks.series import Series

THREAD = {"configurable": {"thread_id": "t"}}


@pytest.fixture
def spans(monkeypatch):
    """A function that gives the spans that have ended."""
    monkeypatch.delenv("OTEL_SDK_DISABLED")
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)  # the real one can be set only once
    return exporter.get_finished_spans


def own(spans):
    return [span for span in spans() if span.name.startswith("foundry_saver.")]


@pytest.mark.parametrize("is_async", [False, True])
async def test_each_operation_is_a_span_under_the_callers(foundry_saver, spans, is_async):
    graph, calls = chat(foundry_saver), {"copy_thread": ("t", "u"), "delete_thread": ("u",)}
    calls |= {"prune": (["t"],), "delete_for_runs": (["run"],)}
    with trace.get_tracer("test").start_as_current_span("turn") as turn:
        for _ in range(2):
            await graph.ainvoke({"log": [0]}, THREAD) if is_async else graph.invoke({"log": [0]}, THREAD)
        assert (
            [each async for each in foundry_saver.alist(THREAD)]
            if is_async
            else [*foundry_saver.list(THREAD)]
        )
        for name, arguments in calls.items():
            called = getattr(foundry_saver, "a" * is_async + name)(*arguments)
            if is_async:
                await called
    expected = {"get_tuple", "put", "put_writes", "get_delta_channel_history", "list", *calls}
    assert {span.name for span in own(spans)} == {f"foundry_saver.{name}" for name in expected}
    assert {span.parent.span_id for span in own(spans)} == {turn.get_span_context().span_id}
    assert own(spans)[0].attributes == {"foundry_saver.thread_id": "t"}


async def test_requests_are_spans_under_their_operation_if_azures_tracing_is_on(series, spans, monkeypatch):
    monkeypatch.setenv("AZURE_TRACING_ENABLED", "true")
    await series.put(0)
    *requests, put = spans()
    assert [span.name for span in requests] == ["POST", "PUT"]
    assert {span.parent.span_id for span in requests} == {put.context.span_id}


async def test_a_failure_marks_its_span_and_leaves_no_secret(emulator, spans, caplog):
    class Credential:
        def get_token(self, *scopes, **options):
            return AccessToken("classified-token", 2**40)

    class Quoting(JsonPlusSerializer):
        def dumps_typed(self, value):
            if value == "classified write":
                raise TypeError(f"cannot serialize {value}")
            return super().dumps_typed(value)

    async with FoundryCheckpointSaver(Credential(), transport=emulator.transport(), serde=Quoting()) as saver:
        with emulator.fault("status", status=403), pytest.raises(SaverError) as raised:
            await (series := Series(saver, THREAD)).put(0, {"text": "classified"})
        with pytest.raises(TypeError):
            await series.write(0, "task", [("log", "classified write")])
    put, put_writes = own(spans)
    assert not put.status.is_ok
    assert put.attributes["az.client_request_id"] == raised.value.request_id
    assert [span.attributes["error.type"] for span in (put, put_writes)] == ["AccessDeniedError", "TypeError"]
    assert "classified" not in caplog.text + "".join(span.to_json() for span in spans())


@pytest.mark.parametrize("is_imported", [True, False])
async def test_no_span_is_made_in_a_program_that_does_not_trace(series, monkeypatch, is_imported):
    monkeypatch.setattr(trace, "get_tracer_provider", trace.ProxyTracerProvider)
    monkeypatch.setattr(trace, "get_tracer", lambda *arguments, **options: pytest.fail("A tracer was made."))
    if not is_imported:
        monkeypatch.delitem(sys.modules, "opentelemetry.trace")
    await series.put(0)
    assert await series.latest() == 0


def test_each_operation_of_the_store_is_a_span_with_nothing_of_its_memories(store, spans):
    store.put(("classified",), "classified", {"text": "classified"})
    store.get(("classified",), "classified")
    store.search(("classified",))
    store.list_namespaces()
    store.delete(("classified",), "classified")
    store.batch([])
    names = ["put", "get", "search", "list_namespaces", "delete", "batch"]
    assert [span.name for span in spans()] == [f"foundry_saver.store.{name}" for name in names]
    assert "classified" not in "".join(span.to_json() for span in spans())
