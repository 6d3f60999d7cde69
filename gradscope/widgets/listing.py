"""The user's code beside its gradients, and the index that search looks through."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradscope.diagnosis import Finding
from gradscope.plots.paint import Painter, tone_of
from gradscope.plots.style import shortened
from gradscope.tracing.folding import Folding
from gradscope.tracing.folding_rules import MAX_CALL_DEPTH
from gradscope.tracing.source import Source
from gradscope.widgets.blocks import MAX_LINE, file_name, place_of

MAX_ENTRIES = 5000
MAX_LINES = 1500
# A longer file is shown only around the lines that ran.
_WHOLE_FILE, _CONTEXT = 60, 2


def _ops_by_call_site(folding: Folding) -> dict[Source, list[int]]:
    """The ops that ran inside each call of the user's functions, by the expression that made the call."""
    recording = folding.recording
    sites: dict[Source, list[int]] = defaultdict(list)
    for innermost, run in itertools.groupby(folding.ops, lambda i: recording.nodes[i].call):
        call, ids = innermost, list(run)
        for _ in range(MAX_CALL_DEPTH):
            if call is None:
                break
            if not call.is_scope:
                sites[recording.locator.locate(call.code, call.lasti)] += ids
            call = call.parent
    return {source: ids for source, ids in sites.items() if source.text}


class Listing:
    """Files go by number, so that no path leaves the machine with an exported page."""

    def __init__(self, folding: Folding) -> None:
        recording = folding.recording
        alike: dict[tuple[str, str, Source], list[int]] = defaultdict(list)
        for i, node in enumerate(recording.nodes):
            alike[recording.label(i), node.op.name, recording.source(i)].append(i)
        entries: dict[tuple[str, str, str], list[int]] = defaultdict(list)
        # A position in each file with ops, and the ops by file and line.
        self._files: dict[str, Source] = {}
        ops: dict[tuple[str, int], list[int]] = defaultdict(list)
        for (label, op, source), ids in alike.items():
            entries[label, op, place_of(source)] += ids
            if folding.is_op[ids[0]] and source.text:
                self._files.setdefault(source.file, source)
                ops[source.file, source.line] += ids
        own = {i: place for place, ids in ops.items() for i in ids}
        for source, ids in _ops_by_call_site(folding).items():
            self._files.setdefault(source.file, source)
            ops[source.file, source.line] += ids
        numbers = {file: n for n, file in enumerate(self._files)}
        # By file number and line: the ops that it runs, itself or through the functions that it calls.
        self.lines: list[dict[int, list[int]]] = [{} for _ in self._files]
        for (file, line), ids in ops.items():
            self.lines[numbers[file]][line] = sorted(set(ids))
        self._line_of = {i: (numbers[file], line) for i, (file, line) in own.items()}
        # Node ids by what a search result shows: label, op and place.
        self.entries = list(entries.items())

    def index(self) -> dict[str, Any]:
        rows = [
            {"label": shortened(label, 60), "op": op, "place": place, "count": len(ids)}
            for (label, op, place), ids in self.entries[:MAX_ENTRIES]
        ]
        return {"entries": rows, "more": len(self.entries) - len(rows)}

    def lines_of(self, nodes: Sequence[int]) -> list[tuple[int, int]]:
        """The lines on which some nodes are made, and those that call for just these nodes."""
        nodes = list(nodes)
        callers = {(n, line) for n, lines in enumerate(self.lines) for line, ids in lines.items() if ids == nodes}
        return sorted(callers.union(filter(None, map(self._line_of.get, nodes))))

    def files(self, painter: Painter, *, context: bool = True) -> list[dict[str, Any]]:
        """Each line carries the largest gradient of its ops, and the worst finding that is blamed on it."""
        blamed: dict[str, dict[int, Finding]] = defaultdict(dict)
        for found in painter.report:
            blamed[found.source.file].setdefault(found.source.line, found)
        files, room = [], MAX_LINES
        for source, lines in zip(self._files.values(), self.lines, strict=True):
            texts, findings = source.lines, blamed[source.file]
            reach = 0
            if context:
                reach = _CONTEXT if len(texts) > _WHOLE_FILE else _WHOLE_FILE
            marked = [*lines, *findings]
            near = sorted(
                {n for line in marked for n in range(max(1, line - reach), min(len(texts), line + reach) + 1)}
            )
            rows = [
                {"number": n, "text": texts[n - 1][:MAX_LINE]} | _margin(painter, lines.get(n), findings.get(n))
                for n in near[:room]
            ]
            files.append({"name": file_name(source.file), "lines": rows, "more": len(near) - len(rows)})
            room -= len(rows)
        return files


def _margin(painter: Painter, ids: list[int] | None, finding: Finding | None) -> dict[str, Any]:
    margin: dict[str, Any] = {"count": len(ids), "paint": painter.largest(np.array(ids))} if ids else {}
    if finding:
        margin["finding"] = {"kind": finding.kind, "tone": tone_of(finding), "message": finding.message}
    return margin
