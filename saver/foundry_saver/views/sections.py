"""Cuts a checkpoint's sections to the size that one page can hold."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..inspection.sections import Field, Section
from .values import Shown, show_all

MOST_FIELDS = 2000


@dataclass(frozen=True)
class ShownSection:
    """This has the fields of a section that fit on the page, and counts the others."""

    section: Section
    fields: list[tuple[Field, Shown]]
    omitted: int


def fit_to_page(sections: Iterable[Section]) -> list[ShownSection]:
    """Turn the values of each section into text, as far as there is room."""
    shown = []
    for section in sections:
        kept = section.fields[:MOST_FIELDS]
        fields = list(zip(kept, show_all([field.values for field in kept]), strict=True))
        shown.append(ShownSection(section, fields, len(section.fields) - len(kept)))
    return shown
