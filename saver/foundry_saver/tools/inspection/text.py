"""Makes stored text safe to show."""

from rich.text import Text

from foundry_emulator import printable


def plain(text: object, style: str = "") -> Text:
    """Make text that is shown as it is, with no markup and with control characters escaped."""
    return Text(printable(str(text)), style)


def paragraphs(text: str) -> str:
    """Escape control characters, but keep line ends and tabs, as a page can show them."""
    return printable(text.replace("\r\n", "\n"), keep="\n\t")


def literal(value: object) -> str:
    """Write a value as `repr` does, but leave in a string the characters that `printable` leaves."""
    if not isinstance(value, str):
        return repr(value)
    quote = '"' if "'" in value and '"' not in value else "'"
    return quote + printable(value.replace("\\", "\\\\").replace(quote, f"\\{quote}")) + quote


def cause(error: Exception) -> str:
    """Return an error's first sentence. The rest is advice for someone who is running a graph."""
    return str(error).partition(". ")[0].removesuffix(".") + "."
