"""A section of the debrief, and what it contributes to the summary."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import htpy as h

Tone = Literal["", "good", "warn", "bad"]
"""A CSS class that sets an element's color."""


class Card(NamedTuple):
    """A key figure in the summary."""

    title: str
    value: str
    detail: str
    tone: Tone = ""


@dataclass
class Section:
    """A titled part of the page, with the `cards` and `findings` (sentences) that it adds to the summary."""

    title: str
    body: list[h.Node]
    cards: list[Card] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    """Paragraphs for the appendix. Only these may name a model, a method or an option."""
