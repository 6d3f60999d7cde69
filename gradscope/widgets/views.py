"""An inspection as the plain data that the header, the graph's marks and the loop bar are drawn from."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradscope.backend import to_host
from gradscope.diagnosis import Report, diagnose
from gradscope.display import MAX_ROWS, count, number
from gradscope.plots.flow import thinned
from gradscope.plots.paint import tone_of
from gradscope.plots.palette import decades, power_of_ten
from gradscope.plots.style import shortened
from gradscope.tracing.folding_groups import Group, start_of
from gradscope.widgets import blocks
from gradscope.widgets.state import Inspection

Data = dict[str, Any]

_LOOP_POINTS = 400
_MAX_FLOW_MARKS = 200


def facts(state: Inspection) -> list[str]:
    passes = len(state.trace.passes)
    return [
        count(len(state.recording), "node"),
        count(len(state.recording.parameters), "parameter"),
        count(passes, "backward pass", "backward passes") if passes else "no backward pass",
    ]


def _loss(state: Inspection) -> str:
    root = state.trace.passes[-1].root if state.trace.passes else None
    if root is None or root.stored.size != 1 or root.dtype.kind != "f":
        return "Trace"
    name = state.recording.name(state.recording.ids[root]) or "loss"
    return f"{shortened(name, 30)} = {number(to_host(root.value).item())}"


def _status(state: Inspection, report: Report | None) -> list[blocks.Block]:
    if report is None:
        return [blocks.chip("Diagnosing…")]
    chips = [blocks.finding(report[0])["chip"] | {"chip": count(len(report), "finding")}] if report else []
    if not report.gradients_examined:
        chips.append(blocks.chip("To see gradients, call loss.backward() inside the trace", "warning"))
    chips = chips or [blocks.chip("No problems found", "good")]
    if state.baseline is not None:
        before, now = (Counter(found.kind for found in side) for side in (diagnose(state.baseline), report))
        chips += [blocks.chip(f"gone since the baseline: {kind}", "good") for kind in before - now]
        chips += [blocks.chip(f"new since the baseline: {kind}", "warning") for kind in now - before]
    return chips


def summary(state: Inspection) -> Data:
    findings = state.report[:MAX_ROWS] if state.report else ()
    return {
        "title": _loss(state),
        "facts": facts(state),
        "chips": _status(state, state.report),
        "findings": [blocks.finding(found) | {"node": found.node} for found in findings],
    }


def keys_of(state: Inspection, nodes: Sequence[int]) -> tuple[list[str], list[str]]:
    """The drawn shapes that some nodes fill, and the folded boxes that hold some of them."""
    folding, boxes, ids = state.folding, state.drawn.boxes, np.array(nodes, np.intp)
    ops, sources = ids[folding.is_op[ids]], ids[~folding.is_op[ids]]
    starts = [start_of(box.child) for box in boxes]
    counts = np.bincount(np.searchsorted(starts, folding.positions[ops], side="right") - 1)
    touched = np.flatnonzero(counts).tolist()
    filled = [n for n in touched if not isinstance(child := boxes[n].child, Group) or counts[n] == len(child)]
    homes = set((np.searchsorted(starts, folding.positions[sources], side="right") - 1).tolist()) - {-1}
    holding = [n for n in homes.union(touched).difference(filled) if isinstance(boxes[n].child, Group)]
    return [*(boxes[n].key for n in filled), *map(str, sources.tolist())], sorted(boxes[n].key for n in holding)


def loop_bar(state: Inspection) -> Data | None:
    """The gradient of one op over the iterations of the current loop. Heights are fractions of the plot's."""
    if (current := state.current_loop()) is None:
        return None
    (key, loop), folding, gradients = current, state.folding, state.painter.gradients
    followed = state.followed(loop)
    positions = folding.counterparts(loop, followed)
    iterations = np.flatnonzero(positions >= 0)
    nodes = np.flatnonzero(folding.is_op)[positions[iterations]]
    norms = gradients.norms[nodes]
    shown = np.isfinite(norms) & (norms > 0)
    low, high = decades(norms[shown])
    xs, heights = thinned(iterations[shown], (np.log10(norms[shown]) - low) / (high - low), _LOOP_POINTS)
    step = max(1, loop.count // 100)
    return {
        "title": shortened(loop.title, 40),
        "label": shortened(state.recording.label(folding.ops[followed]), 24),
        "count": loop.count,
        "iteration": state.outline.iteration_of(key, loop),
        "points": list(zip(xs.tolist(), heights.round(3).tolist(), strict=True)),
        "nonFinite": (np.unique(iterations[~np.isfinite(norms)] // step) * step).tolist(),
        "range": [power_of_ten(low), power_of_ten(high)] if shown.any() else ["", ""],
    }


def path_keys(state: Inspection, nodes: Sequence[int]) -> list[str]:
    filled, holding = keys_of(state, nodes)
    return filled + holding


def graph_marks(state: Inspection) -> Data:
    selected, holding = keys_of(state, state.selection)
    return {
        "selected": [state.group[0]] if state.group and state.group[0] in state.drawn.groups else selected,
        "holding": holding,
        "path": path_keys(state, state.path_of(state.finding) if state.finding else ()),
        "pathTone": state.finding and tone_of(state.finding),
        "clipped": path_keys(state, state.find(list(state.node_clips))),
        "color": state.color,
        "loop": loop_bar(state),
    }


def flow_marks(state: Inspection) -> Data:
    """The selection as stretches of positions."""
    positions = np.sort(state.folding.positions[list(state.selection)])
    positions = positions[positions >= 0]
    breaks = np.flatnonzero(np.diff(positions) > max(1, len(state.folding.ops) // _MAX_FLOW_MARKS)) + 1
    return {"stretches": [(int(run[0]), int(run[-1])) for run in np.split(positions, breaks) if run.size]}
