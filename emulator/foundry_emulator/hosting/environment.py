"""Chooses the variables of a hosted agent."""

from collections.abc import Mapping

from ..server.app import NO_TELEMETRY

SESSION_VARIABLE = "FOUNDRY_AGENT_SESSION_ID"
LOCAL_SESSION = "local-session"

# Hosts put these into the names of what they store, so the same ones find it again after a restart, after a
# reset, and in a copy of the database.
_IDENTITY = {
    "FOUNDRY_AGENT_NAME": "local-agent",
    "FOUNDRY_AGENT_VERSION": "1",
    "FOUNDRY_AGENT_ID": "00000000-0000-4000-8000-000000000001",
    SESSION_VARIABLE: LOCAL_SESSION,
}
# The project's routes for resilient tasks are not emulated, so the host keeps its tasks in files.
_DEFAULTS = _IDENTITY | {"AGENTSERVER_TASKS_BACKEND": "local"}
# A variable that starts with one of these names asks for the telemetry that our switch would turn off.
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
    """Return the agent's variables. The user's `own` win, except over those that lead to the server."""
    ours = {**server, **_DEFAULTS}
    for name in (*NO_TELEMETRY, *_DEFAULTS):
        if _is_chosen(name, own):
            del ours[name]
    return {**own, **ours, "PORT": str(port)}


def _is_chosen(name: str, own: Mapping[str, str]) -> bool:
    """Tell whether the user has set this variable, or one that our value for it would overrule."""
    if name == SESSION_VARIABLE:
        return name in own  # An empty one is a choice too: the agent then has no session of its own.
    prefixes = _ASKED_FOR_BY.get(name, ())
    return any(
        value and (variable == name or variable.startswith(prefixes)) for variable, value in own.items()
    )
