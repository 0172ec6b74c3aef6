"""The variables of a hosted agent."""

from collections.abc import Mapping

from ..server.app import NO_TELEMETRY

# Hosts put these into the names of what they store, so the same ones find it again after a restart, after a
# reset, and in a copy of the database.
_IDENTITY = {
    "FOUNDRY_AGENT_NAME": "local-agent",
    "FOUNDRY_AGENT_VERSION": "1",
    "FOUNDRY_AGENT_ID": "00000000-0000-4000-8000-000000000001",
    "FOUNDRY_AGENT_SESSION_ID": "local-session",
}
# Each of our switches, and the starts of the names by which a user asks for what it would turn off.
_ASKED_FOR_BY = {
    "OTEL_SDK_DISABLED": (
        "APPLICATIONINSIGHTS_CONNECTION_STRING",
        "OTEL_EXPORTER_",
        "OTEL_TRACES_EXPORTER",
        "OTEL_METRICS_EXPORTER",
        "OTEL_LOGS_EXPORTER",
    ),
    "LANGSMITH_TRACING": ("LANGSMITH_TRACING", "LANGCHAIN_TRACING"),
}


def agent_environment(own: Mapping[str, str], server: Mapping[str, str], port: int) -> dict[str, str]:
    """The user's `own` variables win, except over those that lead to the server."""
    chosen = {name for name, value in own.items() if value}
    yielding = {
        name
        for name in (*NO_TELEMETRY, *_IDENTITY)
        if name in chosen or any(each.startswith(_ASKED_FOR_BY.get(name, ())) for each in chosen)
    }
    ours = {name: value for name, value in {**server, **_IDENTITY}.items() if name not in yielding}
    return {**own, **ours, "PORT": str(port)}
