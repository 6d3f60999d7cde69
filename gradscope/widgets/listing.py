"""The user's code beside its gradients, and the index that search looks through."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from gradscope.plots.paint import Painter, tone_of
from gradscope.plots.style import shortened
from gradscope.tracing.folding import Folding
from gradscope.tracing.source import Source
from gradscope.widgets.blocks import MAX_LINE, file_name, place_of

MAX_ENTRIES = 5000
MAX_LINES = 1500
# A longer file is shown only around the lines that ran.
_WHOLE_FILE, _CONTEXT = 60, 2


class Listing:
    """Files go by number, so that no path leaves the machine with an exported page."""

    def __init__(self, folding: Folding) -> None:
        recording = folding.recording
        alike: dict[tuple[str, str, Source], list[int]] = defaultdict(list)
        for i, node in enumerate(recording.nodes):
            alike[recording.label(i), node.op.name, recording.source(i)].append(i)
        # A position in each file with ops, its number, and the ops by file and line.
        self._files = {
            source.file: source for (_, _, source), ids in alike.items() if folding.is_op[ids[0]] and source.text
        }
        numbers = {file: n for n, file in enumerate(self._files)}
        self.lines: list[dict[int, list[int]]] = [defaultdict(list) for _ in self._files]
        entries: dict[tuple[str, str, str], list[int]] = defaultdict(list)
        for (label, op, source), ids in alike.items():
            entries[label, op, place_of(source)] += ids
            if folding.is_op[ids[0]] and source.text:
                self.lines[numbers[source.file]][source.line] += ids
        self._line_of = {i: (n, line) for n, lines in enumerate(self.lines) for line, ids in lines.items() for i in ids}
        # Node ids by what a search result shows: label, op and place.
        self.entries = list(entries.items())

    def index(self) -> dict[str, Any]:
        rows = [
            {"label": shortened(label, 60), "op": op, "place": place, "count": len(ids)}
            for (label, op, place), ids in self.entries[:MAX_ENTRIES]
        ]
        return {"entries": rows, "more": len(self.entries) - len(rows)}

    def lines_of(self, nodes: Iterable[int]) -> list[tuple[int, int]]:
        return sorted(filter(None, set(map(self._line_of.get, nodes))))

    def files(self, painter: Painter, *, context: bool = True) -> list[dict[str, Any]]:
        """Each line carries the largest gradient of its ops, and its worst finding."""
        files, room = [], MAX_LINES
        for source, lines in zip(self._files.values(), self.lines, strict=True):
            texts = source.lines
            reach = 0 if not context else _CONTEXT if len(texts) > _WHOLE_FILE else _WHOLE_FILE
            near = sorted({n for line in lines for n in range(max(1, line - reach), min(len(texts), line + reach) + 1)})
            rows = [
                {"number": n, "text": texts[n - 1][:MAX_LINE]} | _margin(painter, lines.get(n)) for n in near[:room]
            ]
            files.append({"name": file_name(source.file), "lines": rows, "more": len(near) - len(rows)})
            room -= len(rows)
        return files


def _margin(painter: Painter, ids: list[int] | None) -> dict[str, Any]:
    if not ids:
        return {}
    members = np.array(ids)
    finding = painter.worst_finding(members)
    return {
        "count": len(ids),
        "paint": painter.largest(members),
        "finding": finding and {"kind": finding.kind, "tone": tone_of(finding), "message": finding.message},
    }
