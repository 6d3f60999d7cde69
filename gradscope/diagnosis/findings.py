"""What a diagnosis gives back: plain data, with a text form and a notebook display."""

import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import overload

from gradscope.display import AMBER, GREEN, GREY, MAX_ROWS, RED, Markup, count, tag
from gradscope.tracing.source import Source

NON_FINITE_KINDS = ("nan_forward", "inf_forward", "nan_gradient", "inf_gradient")
# Those that are certainly faults, and are shown in red.
SEVERE_KINDS = (*NON_FINITE_KINDS, "wrong_gradient")
KINDS = (*SEVERE_KINDS, "exploding", "vanishing", "dead", "saturated", "disconnected", "broadcast", "precision")

_WIDTH = 110
# Text takes the page's colour and fills are translucent, so the display suits light and dark themes alike.
_CARD = "margin:8px 0;padding:8px 12px;max-width:60em;border-radius:4px;line-height:1.5;text-align:left"
_MONO = "font-family:var(--jp-code-font-family,ui-monospace,Menlo,Consolas,monospace);font-size:0.95em"
_CODE = f"{_MONO};margin:6px 0;padding:5px 9px;border-radius:4px;background:#8881;white-space:pre-wrap"


def _columns(text: str) -> int:
    """The width of text in a terminal, where a Chinese character takes two places."""
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def _card(colour: str, *children: object) -> Markup:
    return tag("div", *children, style=f"{_CARD};border-left:4px solid {colour};background:{colour}14")


@dataclass(frozen=True, repr=False)
class Finding:
    """One cause: where it is, what happened, and how to mend it."""

    kind: str
    # The id of the node to blame, and the name of the parameter that suffers most.
    node: int
    param: str | None
    file: str
    line: int
    message: str
    fix: str
    # The expression to mark.
    source: Source
    # Every node with this cause, such as one for each iteration of a loop.
    nodes: tuple[int, ...] = ()
    # The nodes that the bad value or gradient went through, from where it was born to where it did harm.
    path: tuple[int, ...] = ()

    def _marked(self) -> tuple[str, str, str]:
        """The source line without its indent: before, within and after the expression."""
        text, (start, end) = self.source.text, self.source.marked_columns
        return text[:start].lstrip(), text[start:end], text[end:].rstrip()

    def __repr__(self) -> str:
        before, marked, after = self._marked()
        lead = f"{self.kind}  {self.source}" + (f":  {before}" if before or marked else "")
        lines = [lead + marked + after]
        if marked:
            lines.append(" " * _columns(lead) + "^" * _columns(marked))
        for paragraph in (self.message, self.fix and f"Fix: {self.fix}"):
            lines += textwrap.wrap(paragraph, _WIDTH, initial_indent="  ", subsequent_indent="  ")
        return "\n".join(lines)

    def _place(self) -> str:
        return f"{self.source} · node {self.node}" + (f" · {count(len(self.nodes), 'node')}" * (len(self.nodes) > 1))

    def _html(self, colour: str) -> Markup:
        before, marked, after = self._marked()
        badge = f"{_MONO};padding:1px 8px;border-radius:10px;color:#fff;font-weight:600;background:{colour}"
        mark = tag("span", marked, style=f"background:{colour}38;border-bottom:2px solid {colour}")
        return _card(
            colour,
            tag(
                "div",
                tag("span", self.kind, style=badge),
                tag("span", self._place(), style="margin-left:10px;opacity:0.7"),
            ),
            tag("div", before, mark, after, style=_CODE) if marked else "",
            tag("div", self.message),
            tag("div", tag("b", "Fix: "), self.fix, style="margin-top:4px") if self.fix else "",
        )

    def _repr_html_(self) -> str:
        return self._html(RED if self.kind in SEVERE_KINDS else AMBER)


@dataclass(frozen=True, repr=False)
class Report(Sequence[Finding]):
    """The findings of a trace, worst first. It is empty for a healthy run."""

    findings: tuple[Finding, ...] = ()
    # Harmless observations, such as a -inf mask or a parameter whose gradient is rightly zero.
    notes: tuple[Finding, ...] = ()
    # False for a trace with no backward pass.
    gradients_examined: bool = True

    @overload
    def __getitem__(self, index: int) -> Finding: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Finding]: ...
    def __getitem__(self, index: int | slice) -> Finding | Sequence[Finding]:
        return self.findings[index]

    def __len__(self) -> int:
        return len(self.findings)

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    @property
    def summary(self) -> str:
        """The report in one line."""
        summary = f"{count(len(self), 'finding')}." if self else "No problems found."
        if not self.gradients_examined:
            summary += " The trace has no backward pass, so gradients were not examined."
        return summary

    def _left_out(self) -> list[str]:
        return [f"And {count(len(self) - MAX_ROWS, 'more finding')}."] if len(self) > MAX_ROWS else []

    def __repr__(self) -> str:
        parts = [*map(repr, self[:MAX_ROWS]), *self._left_out()]
        footer = [] if self and self.gradients_examined else [self.summary]
        if self.notes:
            footer.append(f"{count(len(self.notes), 'harmless observation')} in .notes.")
        return "\n\n".join([*parts, " ".join(footer)] if footer else parts)

    def _repr_html_(self) -> str:
        headline = tag("b", self.summary)
        parts: list[object] = [headline if self else _card(GREEN if self.gradients_examined else GREY, headline)]
        parts += [Markup(finding._repr_html_()) for finding in self[:MAX_ROWS]] + self._left_out()
        if self.notes:
            title = tag("summary", count(len(self.notes), "harmless observation"), style="cursor:pointer;opacity:0.7")
            parts.append(tag("details", title, *(note._html(GREY) for note in self.notes[:MAX_ROWS])))
        return tag("div", *parts)
