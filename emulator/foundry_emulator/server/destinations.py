"""Checks the options that say where to send the requests that the emulator does not answer itself."""

import importlib
import ipaddress
import os
import re
import runpy
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from yarl import URL

from ..errors import EmulatorError
from .scripted.messages import ModelFunction

KEY_VARIABLE = "FOUNDRY_EMULATOR_MODELS_KEY"

_FUNCTION_NAME = re.compile(r"(?P<source>.+\.py|[\w.]+):(?P<function>[^\W\d]\w*)")


@dataclass(frozen=True)
class Destinations:
    """Holds `--models` with its key, `--model` and `--upstream`. The URLs have no closing slash.

    `--models` is either the URL `models`, or `function`.
    """

    models: str | None = None
    key: str = field(default="", repr=False)
    model: str | None = None
    upstream: str | None = None
    function: ModelFunction | None = None
    is_sealed: bool = False  # Even with no models, none of the developer's own may be reached, as in a test.

    def variables(self, origin: str, secret: str) -> dict[str, str]:
        """Return the variables that a client needs in order to be forwarded by the server at `origin`."""
        variables = {}
        if self.models or self.upstream:
            variables["IDENTITY_HEADER"] = secret
        if self.models or self.function or self.is_sealed:
            # Left as they are, these would lead Azure's OpenAI clients past `--models`, to a real account.
            variables["AZURE_OPENAI_ENDPOINT"] = origin
            variables["AZURE_AI_OPENAI_ENDPOINT"] = f"{origin}/openai/v1"
            variables["AZURE_OPENAI_API_KEY"] = secret
        return variables


def destinations_of(models: str | None, model: str | None, upstream: str | None) -> Destinations:
    """Check the options, and raise `EmulatorError` for one that cannot be used."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if model is not None and models is None and upstream is None:
        raise EmulatorError("--model needs --models or --upstream.")
    if model is not None and not model.strip():
        raise EmulatorError("--model needs the name of a model.")
    if models and not (key.isascii() and key.isprintable()):
        raise EmulatorError(f"{KEY_VARIABLE} must be one line of ASCII.")
    model = model and model.strip()
    project = "https://ACCOUNT.services.ai.azure.com/api/projects/PROJECT"
    upstream = _base_url("--upstream", upstream, project)
    if upstream and URL(upstream).parts[-3:-1] != ("api", "projects"):
        raise EmulatorError(f"--upstream must be a project's endpoint, such as {project}.")
    named = _FUNCTION_NAME.fullmatch((models or "").strip())
    if named:
        function = _load_function(named["source"], named["function"])
        return Destinations(model=model, upstream=upstream, function=function)
    models = _base_url("--models", models, "http://localhost:11434/v1, or a function, such as model.py:reply")
    return Destinations(models, key, model, upstream)


def is_loopback(url: URL) -> bool:
    """Tell whether the URL stays on this machine. No name is looked up."""
    try:
        return url.host == "localhost" or ipaddress.ip_address(url.host or "").is_loopback
    except ValueError:
        return False


def _load_function(source: str, name: str) -> ModelFunction:
    """Find a function in a file or a module, whose imports work as they do under `python` or `python -m`."""
    try:
        if source.endswith(".py"):
            sys.path.insert(0, str(Path(source).absolute().parent))
            function = runpy.run_path(source).get(name)
        else:
            sys.path.insert(0, str(Path.cwd()))
            function = getattr(importlib.import_module(source), name, None)
    except Exception as error:  # The user's code may raise anything.
        raise EmulatorError(f"--models cannot load {source}: {type(error).__name__}: {error}") from None
    if not callable(function):
        raise EmulatorError(f"--models: {source} has no function named {name}.")
    return cast(ModelFunction, function)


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
