"""Reports mistakes in setting the emulator up. Its error replies to requests are in service/wire.py."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Pydantic is slow to import, and `--help` loads this module.
    from pydantic import ValidationError


class EmulatorError(ValueError):
    """A setting, rule or file cannot be used. The message names it."""


def first_problem(error: ValidationError) -> tuple[str, str]:
    """Return the field that pydantic objects to, and why, without the offending value."""
    problem = error.errors(include_input=False, include_url=False)[0]
    field = ".".join(str(part) for part in problem["loc"])
    return field[:100], problem["msg"].removeprefix("Value error, ")


def invalid(subject: str, error: ValidationError) -> EmulatorError:
    """Turn pydantic's error into one line that names the subject and the field, and quotes no value."""
    return EmulatorError(": ".join(filter(None, [subject, *first_problem(error)])))
