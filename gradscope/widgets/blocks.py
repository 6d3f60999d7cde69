"""The pieces that panes are made of, as plain data for static/blocks.js. They hold only text, never markup."""

from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import Any

from gradscope.diagnosis import Finding
from gradscope.display import MAX_ROWS
from gradscope.plots.paint import tone_of
from gradscope.plots.style import short_name, shortened
from gradscope.tracing.recording import Recording
from gradscope.tracing.source import Source

Block = dict[str, Any]

MAX_LINE = 240
_MAX_LINKS = 8


def heading(title: str, *facts: str, tone: str | None = None) -> Block:
    return {"type": "heading", "title": shortened(title, 80), "facts": [fact for fact in facts if fact], "tone": tone}


def text(content: str, tone: str | None = None) -> Block:
    """A paragraph: quiet with no tone, and on a tinted ground with one."""
    return {"type": "text", "text": content, "tone": tone}


def code(content: str) -> Block:
    return {"type": "code", "text": content}


def file_name(file: str) -> str:
    """Without its folders, on whichever system the trace was made."""
    return PureWindowsPath(file).name


def place_of(source: Source) -> str:
    return f"{file_name(source.file)} line {source.line}"


def scope_text(scope: str) -> str:
    """A bare number is a place in a Sequential."""
    return f"layer {scope}" if scope.isdigit() else short_name(scope, 48)


def excerpt(source: Source, scope: str = "") -> Block:
    """The line with its expression marked."""
    line, (start, end) = source.text, source.marked_columns
    parts = line[:start].lstrip()[-MAX_LINE:], line[start:end][:MAX_LINE], line[end:][:MAX_LINE]
    place = place_of(source) + (f", in {scope_text(scope)}" if scope else "")
    return {"type": "excerpt", "place": place, "parts": parts}


def link(recording: Recording, i: int) -> Block:
    return {"node": i, "label": short_name(recording.label(i), 40)}


def links(recording: Recording, rows: dict[str, Sequence[int]]) -> Block:
    return {
        "type": "links",
        "rows": [
            {"title": title, "links": [link(recording, i) for i in ids[:_MAX_LINKS]], "more": len(ids[_MAX_LINKS:])}
            for title, ids in rows.items()
            if ids
        ],
    }


def table(header: Sequence[str], rows: Sequence[Sequence[object]], total: int | None = None, rest: str = "") -> Block:
    """A cell is text, a `link` or a `chip`. `total` includes rows already left out, which `rest` describes."""
    shown = rows[:MAX_ROWS]
    return {"type": "table", "header": header, "rows": shown, "more": (total or len(rows)) - len(shown), "rest": rest}


def chip(label: str, tone: str | None = None) -> Block:
    return {"chip": label, "tone": tone}


def verdict_chip(status: str) -> Block:
    return chip(status, {"pass": "good", "fail": "bad"}.get(status, "warning"))


def card(label: Block, place: str, message: str, fix: str) -> Block:
    return {"type": "card", "chip": label, "place": place, "message": message, "fix": fix}


def finding(found: Finding) -> Block:
    return card(chip(found.kind, tone_of(found)), place_of(found.source), found.message, found.fix)
