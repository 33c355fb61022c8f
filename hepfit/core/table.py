"""Tables of results, as text and as HTML, with numbers rounded to their errors."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    """A title, rows of text under a header, and notes."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        grid = [[_printable(cell) for cell in row] for row in (self.header, *self.rows) if row]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in grid]
        if self.header:
            lines.insert(1, "  ".join("-" * width for width in widths))
        notes = [f"Note: {_printable(note)}" for note in self.notes]
        return "\n".join([_printable(self.title), *lines, *notes])

    def to_html(self) -> str:
        """The table for a notebook or a page; names from users stay text."""
        rows = [_html_row(self.header, "th"), *(_html_row(row, "td") for row in self.rows)]
        notes = "".join(f"<p>Note: {html.escape(note)}</p>" for note in self.notes)
        # The classes keep notebooks from reading dollar signs in names as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(self.title)}</b></p>'
            f"<table>{''.join(rows)}</table>{notes}</div>"
        )

    _repr_html_ = to_html


def _html_row(cells: Sequence[str], tag: str) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>" if cells else ""


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def number(value: float | None, digits: int = 4) -> str:
    """`value` to a few significant digits, or a dash where there is none."""
    return "-" if value is None or math.isnan(value) else f"{value:.{digits}g}"


def with_error(value: float, error: float) -> tuple[str, str]:
    """A value and its error, both rounded to the second significant digit of the error."""
    if not 0 < error < math.inf or not math.isfinite(value):
        return number(value, 6), "-"
    decimals = 1 - math.floor(math.log10(float(f"{error:.1e}")))
    exponent = math.floor(math.log10(max(abs(value), error)))
    if -4 < exponent < 7:
        places = max(decimals, 0)
        return f"{round(value, decimals):z.{places}f}", f"{round(error, decimals):.{places}f}"
    scale, places = 10.0**exponent, decimals + exponent
    return f"{value / scale:z.{places}f}e{exponent}", f"{error / scale:.{places}f}e{exponent}"


def probability(log_p: float) -> str:
    """A probability from its natural logarithm, which may lie far below the smallest float."""
    if log_p > -700 or not math.isfinite(log_p):
        return number(math.exp(log_p))
    exponent, fraction = divmod(log_p / math.log(10), 1)
    return f"{10**fraction:.2f}e{exponent:.0f}"
