"""The text and HTML pieces that results share. Whatever is not `Markup` is escaped, so users' text stays text."""

import html
import math
from collections.abc import Iterable, Sequence

MAX_ROWS = 40
# For results in a notebook, which have no stylesheet: each is legible on light and on dark.
RED, AMBER, GREEN, GREY = "#d1343a", "#b86200", "#1f8a4c", "#6e7781"
_CELL = "padding:2px 10px;text-align:left;vertical-align:top"


class Markup(str):
    """HTML that is safe to embed as it is."""

    __slots__ = ()


def escape(content: object) -> Markup:
    return content if isinstance(content, Markup) else Markup(html.escape(str(content)))


def tag(name: str, *children: object, style: str = "") -> Markup:
    attributes = f' style="{escape(style)}"' if style else ""
    return Markup(f"<{name}{attributes}>{''.join(map(escape, children))}</{name}>")


def number(x: float | None) -> str:
    """Three significant digits."""
    if x is None:
        return "–"
    if math.isnan(x):
        return "NaN"
    return f"{x:,.0f}" if 1000 <= abs(x) < 1e6 else f"{x:.3g}"


def percent(share: float) -> str:
    """A share that is 0% or 100% only when it is exactly that."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def listed(names: Sequence[str], most: int) -> str:
    """The first `most` names, and how many more there are."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def count(n: int, noun: str, plural: str | None = None) -> str:
    """A number with its noun, as in "1 node" and "1,200 nodes"."""
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    """A table of at most `MAX_ROWS` rows, which says how many more there are."""
    rows = list(rows)
    lines = [tag("tr", *(tag("th", title, style=_CELL) for title in header))]
    lines += [tag("tr", *(tag("td", cell, style=_CELL) for cell in row)) for row in rows[:MAX_ROWS]]
    if len(rows) > MAX_ROWS:
        lines.append(tag("tr", tag("td", f"and {len(rows) - MAX_ROWS:,} more", style=_CELL)))
    return tag("table", *lines, style="border-collapse:collapse;font-variant-numeric:tabular-nums")
