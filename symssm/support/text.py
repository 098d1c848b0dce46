"""Paragraphs and tables that read well both in a terminal and on a page."""

import math
import textwrap
from collections.abc import Sequence
from html import escape
from typing import NamedTuple, Self

WIDTH = 100


class Table(NamedTuple):
    """The first row is the heading. Columns between the first and the last are set to the right."""

    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        sides = ["<", *">" * (len(widths) - 2), "<"]
        return "\n".join(
            "  ".join(
                f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)
            ).rstrip()
            for row in self.rows
        )

    def html(self) -> str:
        def line(row: Sequence[str], tag: str) -> str:
            sides = ["left", *["right"] * (len(row) - 2), "left"]
            cells = zip(sides, map(escape, row), strict=True)
            return "".join(f'<{tag} style="text-align:{side}">{cell}</{tag}>' for side, cell in cells)

        body = "".join(f"<tr>{line(row, 'td')}</tr>\n" for row in self.rows[1:])
        return f"<table><thead><tr>{line(self.rows[0], 'th')}</tr></thead>\n<tbody>\n{body}</tbody></table>"


class Lines(NamedTuple):
    """Sentences that each start a line."""

    lines: Sequence[str]

    def text(self) -> str:
        return "\n".join(
            textwrap.fill(line, WIDTH, subsequent_indent="  ", break_on_hyphens=False) for line in self.lines
        )

    def html(self) -> str:
        return f"<p>{'<br>'.join(map(escape, self.lines))}</p>"


class Code(Lines):
    def text(self) -> str:
        return "\n".join(f"    {line}" for line in self.lines)

    def html(self) -> str:
        return "<pre>" + escape("\n".join(self.lines)) + "</pre>"


class Text(str):
    """A string that shows as itself at a prompt, and as a page in a notebook."""

    html: str

    @classmethod
    def of(cls, *blocks: Table | Lines) -> Self:
        filled = [block for block in blocks if block[0]]
        text = cls("\n\n".join(block.text() for block in filled))
        text.html = "\n".join(block.html() for block in filled)
        return text

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


def figure(value: float, digits: int = 4) -> str:
    """A number, or a dash where there is none."""
    return "-" if math.isnan(value) else f"{value:.{digits}g}"


def digits_for(value: float, error: float) -> int:
    """Enough significant digits to show two of the error."""
    if not (0 < error < math.inf and 0 < abs(value) < math.inf):
        return 6
    return min(max(6, math.ceil(math.log10(abs(value)) - math.log10(error)) + 2), 15)
