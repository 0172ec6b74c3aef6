"""Checks the options that say where to send the requests that the emulator does not answer itself."""

import ipaddress
import os
from dataclasses import dataclass, field

from yarl import URL

from ..errors import EmulatorError

KEY_VARIABLE = "FOUNDRY_EMULATOR_MODELS_KEY"


@dataclass(frozen=True)
class Destinations:
    """Holds `--models` with its key, `--model` and `--upstream`. The URLs have no closing slash."""

    models: str | None = None
    key: str = field(default="", repr=False)
    model: str | None = None
    upstream: str | None = None

    def __bool__(self) -> bool:
        return bool(self.models or self.upstream)


def destinations_of(models: str | None, model: str | None, upstream: str | None) -> Destinations:
    """Check the options, and raise `EmulatorError` for one that cannot be used."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if model is not None and models is None and upstream is None:
        raise EmulatorError("--model needs --models or --upstream.")
    if model is not None and not model.strip():
        raise EmulatorError("--model needs the name of a model.")
    if models and not (key.isascii() and key.isprintable()):
        raise EmulatorError(f"{KEY_VARIABLE} must be one line of ASCII.")
    project = "https://ACCOUNT.services.ai.azure.com/api/projects/PROJECT"
    found = Destinations(
        _base_url("--models", models, "http://localhost:11434/v1"),
        key,
        model and model.strip(),
        _base_url("--upstream", upstream, project),
    )
    if found.upstream and URL(found.upstream).parts[-3:-1] != ("api", "projects"):
        raise EmulatorError(f"--upstream must be a project's endpoint, such as {project}.")
    return found


def is_loopback(url: URL) -> bool:
    try:
        return url.host == "localhost" or ipaddress.ip_address(url.host or "").is_loopback
    except ValueError:
        return False


def _base_url(option: str, text: str | None, example: str) -> str | None:
    # No message repeats the URL, since a key may have been put into it.
    if text is None:
        return None
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise EmulatorError(f"{option} must be a URL, such as {example}.")
    if url.user or url.password or url.query_string or url.fragment:
        advice = f" Put a key into {KEY_VARIABLE}." if option == "--models" else ""
        raise EmulatorError(
            f"{option} takes a URL without a user, a password, a query or a fragment.{advice}"
        )
    if url.scheme == "http" and not is_loopback(url):
        raise EmulatorError(f"{option} must use https, unless the server is on loopback.")
    return str(url).rstrip("/")
