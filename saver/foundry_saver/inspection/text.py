"""Stored text, made safe to show."""

from rich.text import Text

from foundry_emulator import printable


def plain(text: object, style: str = "") -> Text:
    """Text that is shown as it is: no markup, and no control characters."""
    return Text(printable(str(text)), style)
