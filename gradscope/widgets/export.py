"""One HTML file with a trace's graph, details and findings, which needs no kernel and no network."""

import copy
import json
import os
from collections import deque
from collections.abc import Callable, Iterator
from operator import methodcaller
from pathlib import Path
from typing import Any

import numpy as np

from gradscope.display import MAX_ROWS, count
from gradscope.errors import ArgumentTypeError
from gradscope.plots.history import HistoryFigure
from gradscope.plots.outline import Outline
from gradscope.plots.scene import build_scene
from gradscope.plots.style import LIGHT
from gradscope.storage.files import replacing
from gradscope.tracing.context import TracerContext
from gradscope.training import GradientDebugger
from gradscope.widgets import blocks, views
from gradscope.widgets.assets import script, stylesheet
from gradscope.widgets.details import group_details, node_details, overview
from gradscope.widgets.listing import MAX_ENTRIES, Listing
from gradscope.widgets.pictures import FlowPicture, picture
from gradscope.widgets.state import Inspection, opening_step

# The page has no layout code, so it gets a drawing for each way of opening the graph, up to these limits.
MAX_SCENES = 80
MAX_DETAILED_NODES = 1500
_ITERATIONS = 12
_FLOW_WIDTH, _HISTORY_WIDTH = 680, 1000

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; \
script-src 'unsafe-inline'">
<title>gradscope</title>
<style>{style}</style>
<body class="gs-page">
<script type="application/json" id="gradscope-data">{data}</script>
<script type="module">{script}</script>
</body>
</html>
"""


class _Scenes:
    """Drawings of a trace, breadth first from the opening one, each with the drawing that every action leads to."""

    def __init__(self, state: Inspection) -> None:
        self.scenes: list[dict[str, Any]] = []
        self.nodes: dict[int, dict[str, Any]] = {}
        self._numbers: dict[Outline, int] = {}
        self._waiting: deque[tuple[Inspection, dict[str, Any]]] = deque()
        self._add(state)
        for index in range(min(len(state.diagnose()), MAX_ROWS)):
            self._after(state, methodcaller("focus", index))
        while self._waiting:
            state, scene = self._waiting.popleft()
            for kind, name, action in self._actions(state):
                if (number := self._after(state, action)) is not None:
                    scene[kind][name] = number

    def _actions(self, state: Inspection) -> Iterator[tuple[str, str | int, Callable[[Inspection], None]]]:
        for key, group in state.drawn.groups.items():
            if group.kind != "iterations":
                yield "toggles", key, methodcaller("toggle", key)
        if current := state.current_loop():
            for n in np.unique(np.linspace(0, current[1].count - 1, _ITERATIONS).round().astype(int)).tolist():
                yield "iterations", n, methodcaller("show_iteration", n)

    def _after(self, state: Inspection, action: Callable[[Inspection], None]) -> int | None:
        state = copy.copy(state)
        action(state)
        has_room = len(self.scenes) < MAX_SCENES and len(self.nodes) < MAX_DETAILED_NODES
        if has_room and state.outline not in self._numbers:
            self._add(state)
        return self._numbers.get(state.outline)

    def _add(self, state: Inspection) -> None:
        chosen = state.selection
        state.select([])
        graph, number = build_scene(state.painter, state.drawn), len(self.scenes)
        scene = {
            "graph": graph,
            "loop": views.loop_bar(state),
            "groups": {key: group_details(state, group) for key, group in state.drawn.groups.items()},
            "paths": [views.path_keys(state, state.path_of(found)) for found in state.diagnose()[:MAX_ROWS]],
            "toggles": {},
            "iterations": {},
        }
        self._numbers[state.outline] = number
        self.scenes.append(scene)
        self._waiting.append((state, scene))
        drawn = [int(shape["key"]) for shape in (*graph["boxes"], *graph["stubs"]) if shape["key"].isdigit()]
        for i in (*drawn, *chosen):
            if i not in self.nodes:
                position = int(state.folding.positions[i])
                self.nodes[i] = {"scene": number, "position": position, "details": node_details(state, i)}


def _trace_data(t: TracerContext) -> dict[str, Any]:
    state = Inspection(t)
    state.diagnose()
    scenes, listing = _Scenes(state), Listing(state.folding)
    left_out = len(state.recording) - len(scenes.nodes)
    note = f"This file leaves out the details of {count(left_out, 'node')}. gs.save keeps a whole trace."
    return {
        "summary": views.summary(state),
        "overview": [blocks.text(note, "plain")] * bool(left_out) + overview(state),
        "flow": FlowPicture(state, _FLOW_WIDTH, "light").draw(state),
        "source": listing.files(state.painter, context=False),
        "index": listing.index(),
        "matches": [[i for i in ids if i in scenes.nodes] for _, ids in listing.entries[:MAX_ENTRIES]],
        "lines": [{n: [i for i in ids if i in scenes.nodes] for n, ids in lines.items()} for lines in listing.lines],
        "scenes": scenes.scenes,
        "nodes": {i: node | {"lines": listing.lines_of([i])} for i, node in scenes.nodes.items()},
    }


def _debugger_data(debugger: GradientDebugger) -> dict[str, Any]:
    traces, findings = debugger.traces, debugger.findings
    run = [
        blocks.heading("Training run", count(debugger.steps, "step"), count(len(findings), "finding")),
        {"type": "picture", **picture(HistoryFigure(_HISTORY_WIDTH, LIGHT).show(debugger.history), "light")},
        *(
            blocks.finding(found) | {"place": f"{found.when} · {blocks.place_of(found.source)}"}
            for found in findings[:MAX_ROWS]
        ),
    ]
    if not traces:
        return {"run": run}
    step = opening_step(traces, debugger.first_failure)
    which = "the first failure" if traces[step] is debugger.first_failure else "the last one kept"
    run.append(blocks.text(f"Below is the trace of step {step}, {which}."))
    return {"run": run, "trace": _trace_data(traces[step])}


def export_html(obj: TracerContext | GradientDebugger, path: str | os.PathLike[str]) -> Path:
    """Write a page for a bug report, and return its path.

    The page holds summaries of the arrays, and no source but the lines that made nodes. For a debugger it has the
    history and findings, and the trace of the first failure or else of the last step.
    """
    if not isinstance(obj, TracerContext | GradientDebugger):
        raise ArgumentTypeError(f"gs.export_html needs a trace or a GradientDebugger, not {type(obj).__name__}.")
    data = {"trace": _trace_data(obj)} if isinstance(obj, TracerContext) else _debugger_data(obj)
    # With every "<" escaped, no text of the user's can end the script element.
    embedded = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    style = stylesheet("theme.css", "inspector.css", "graph.css")
    with replacing(path) as file:
        file.write(_PAGE.format(style=style, data=embedded, script=script("offline.js")).encode())
    return Path(path).expanduser()
