"""An operation leaves a span and, if it fails, a log record. Neither ever holds state or a token."""

import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from ..errors import SaverError

logger = logging.getLogger("foundry_saver")


@contextmanager
def traced(name: str, **attributes: object) -> Iterator[None]:
    """Make a span of a block, if the program traces. A failure is logged too, since hosts swallow some."""
    with _span(name, attributes) as span:
        try:
            yield
        except Exception as error:
            # Only our own messages are known to hold no state.
            ours = error if isinstance(error, SaverError) else None
            logger.error("%s failed: %s", name, ours or type(error).__name__)
            if span:
                _mark_failed(span, type(error).__name__, ours)
            raise


def _span(name: str, attributes: dict[str, object]) -> AbstractContextManager[Any]:
    # Only a program that has imported OpenTelemetry, and given it a provider, can be tracing.
    trace = sys.modules.get("opentelemetry.trace")
    get_provider = getattr(trace, "get_tracer_provider", None)  # It may be only half imported.
    if trace is None or get_provider is None or isinstance(get_provider(), trace.ProxyTracerProvider):
        return nullcontext()
    known = {f"foundry_saver.{key}": str(value) for key, value in attributes.items() if value is not None}
    span: AbstractContextManager[Any] = trace.get_tracer("foundry_saver").start_as_current_span(
        f"foundry_saver.{name}", attributes=known, record_exception=False, set_status_on_exception=False
    )
    return span


def _mark_failed(span: Any, error_type: str, error: SaverError | None) -> None:
    span.set_status(sys.modules["opentelemetry.trace"].StatusCode.ERROR, str(error) if error else None)
    span.set_attribute("error.type", error_type)
    if error and error.request_id:
        span.set_attribute("az.client_request_id", error.request_id)
