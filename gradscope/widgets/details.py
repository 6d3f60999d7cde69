"""The details pane: one node, several, or the whole trace."""

from collections.abc import Sequence

import numpy as np

from gradscope.display import MAX_ROWS, count, number
from gradscope.plots.scene import shape_text, summary_of
from gradscope.tracing.folding_groups import Group
from gradscope.widgets import blocks
from gradscope.widgets.arrays import summarize_array
from gradscope.widgets.blocks import Block
from gradscope.widgets.state import Inspection

_MAX_CARDS = 5


def _findings(state: Inspection, nodes: Sequence[int]) -> list[Block]:
    return list(map(blocks.finding, state.findings_at(nodes)[:_MAX_CARDS]))


def _why_no_gradient(state: Inspection, i: int) -> str:
    if not state.trace.passes:
        return "The trace has no backward pass."
    return "No gradient reached this node." if state.recording.nodes[i].needs_grad else "This node needs no gradient."


def _comparisons(state: Inspection, i: int) -> list[Block]:
    painter, now = state.painter, number(state.painter.gradients.norm(i))
    lines = []
    if number(painter.recorded.norm(i)) != now:
        lines.append(f"Clipping takes the gradient's norm from {number(painter.recorded.norm(i))} to {now}.")
    if painter.baseline and painter.recorded.reached[i]:
        then = painter.baseline.norm(i)
        lines.append(
            "The baseline has no gradient to match."
            if then is None
            else f"The gradient's norm was {number(then)} in the baseline and is {now} here."
        )
    return [blocks.text(line, "plain") for line in lines]


def node_details(state: Inspection, i: int) -> list[Block]:
    recording, node = state.recording, state.recording.nodes[i]
    op = "parameter" if node.needs_grad and not state.folding.is_op[i] else node.op.name
    shape = str(node.shape) if node.shape else "scalar"
    verdict = state.painter.verdicts.get(i)
    title = blocks.heading(recording.label(i), op * (op != recording.label(i)), shape, str(node.dtype), f"node {i}")
    gradient = state.replayed.local_gradient(i)
    part = " of the region written" if recording.is_write(i) else ""
    arrays = [
        {"title": f"Value{part}", **summarize_array(recording.local_value(i))},
        {
            "title": f"Gradient{part}",
            **({"note": _why_no_gradient(state, i)} if gradient is None else summarize_array(gradient)),
        },
    ]
    return [
        title | {"chip": verdict and blocks.verdict_chip(verdict)},
        blocks.excerpt(recording.source(i), recording.scope(i)),
        *_findings(state, [i]),
        *_comparisons(state, i),
        {"type": "arrays", "arrays": arrays},
        blocks.links(recording, {"Inputs": recording.inputs(i), "Used by": recording.consumers[i]}),
    ]


def _table(state: Inspection, title: str, nodes: Sequence[int]) -> list[Block]:
    """Of more nodes than fit, those with the largest gradients."""
    recording, painter = state.recording, state.painter
    ids = np.array(nodes, np.intp)
    # NaN sorts as the largest.
    shown = np.sort(ids[np.argsort(painter.gradients.norms[ids])[-MAX_ROWS:]]).tolist()
    columns = {"gradient norm": painter.gradients} | ({"baseline": painter.baseline} if painter.baseline else {})
    # A loop's ops share their names, so they need more to tell them apart.
    placed = title != "parameter"
    rows = [
        [
            blocks.link(recording, i),
            *[str(i), str(recording.source(i).line)] * placed,
            shape_text(recording, i),
            *(number(column.norm(i)) for column in columns.values()),
        ]
        for i in shown
    ]
    header = [title, *["id", "line"] * placed, "shape", *columns]
    return [blocks.table(header, rows, len(nodes), "with smaller gradients")] if rows else []


def group_details(state: Inspection, group: Group) -> list[Block]:
    folding, recording = state.folding, state.recording
    members = folding.members(group)
    inside = (folding.positions[folding.heads] >= group.start) & (folding.positions[folding.heads] < group.stop)
    sources = np.unique(folding.tails[inside & ~folding.is_op[folding.tails]]).tolist()
    parameters = [i for i in sources if recording.nodes[i].needs_grad]
    return [
        blocks.heading(group.title, group.kind * (group.kind != "iterations"), summary_of(group)),
        *([blocks.excerpt(group.place.source)] if group.place else []),
        *_findings(state, members + parameters),
        *_table(state, "parameter", parameters),
        *_table(state, "op", members),
    ]


def overview(state: Inspection) -> list[Block]:
    hint = "Click a node for its details. Double-click opens a box, and Shift-click selects several."
    notes = state.report.notes[:_MAX_CARDS] if state.report is not None else ()
    return [
        blocks.text(hint),
        *(blocks.finding(note) | {"chip": blocks.chip("note")} for note in notes),
        *_table(state, "parameter", state.recording.parameters),
    ]


def details(state: Inspection) -> list[Block]:
    selection = state.selection
    if state.group:
        return group_details(state, state.group[1])
    if len(selection) > 1:
        title = blocks.heading(count(len(selection), "node"), "selected")
        return [title, *_findings(state, selection), *_table(state, "node", selection)]
    return node_details(state, selection[0]) if selection else overview(state)
