"""An outline as plain data with coordinates: what the inspector, the exported page and `plot_graph` all draw."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradscope.display import count
from gradscope.plots.layout import FRAME_HEADER, Cell, Point, Rect, Span, lay_out
from gradscope.plots.outline import Box, Drawn, Frame
from gradscope.plots.paint import Painter
from gradscope.plots.style import short_name, shortened
from gradscope.tracing.folding_groups import Group, Loop, start_of
from gradscope.tracing.recording import Recording

Shape = dict[str, Any]

MAX_STUBS = 3
MAX_UNUSED = 12
# Labels are set in a monospaced font, so their width follows from their length.
CHARACTER, SMALL_CHARACTER = 7.25, 6.35
_OP_HEIGHT, _GROUP_HEIGHT, _STUB_HEIGHT, _STUB_GAP, _STUB_REACH = 26, 48, 18, 3, 14
# Room for a box's padding, its number and, on a group, its button.
_OP_EXTRA, _GROUP_EXTRA = 76, 92
_MARGIN = 16
_SHORT_NAMES = {"debug_gradient_identity": "watch"}


def shape_text(recording: Recording, i: int) -> str:
    return "×".join(map(str, recording.nodes[i].shape)) or "scalar"


def summary_of(group: Group) -> str:
    return f"×{group.count} · {count(len(group), 'op')}" if isinstance(group, Loop) else count(len(group), "op")


class _Wiring(NamedTuple):
    edges: list[tuple[int, int]]
    # By box: the leaves and constants that it uses, the nodes that it stands for, and its latest outside input.
    sources: dict[int, list[int]]
    members: list[NDArray[np.intp]]
    main_inputs: dict[int, int]


def _wire(painter: Painter, boxes: list[Box]) -> _Wiring:
    folding, total = painter.folding, len(painter.folding.positions)
    owners = np.searchsorted([start_of(box.child) for box in boxes], folding.positions, side="right") - 1
    from_op = folding.is_op[folding.tails]
    crossing = ~from_op | (owners[folding.tails] != owners[folding.heads])
    heads, tails = np.divmod(np.unique(owners[folding.heads[crossing]] * total + folding.tails[crossing]), total)

    edges, sources, main_inputs = set(), defaultdict(list), {}
    # An op outranks a leaf as the main input, and a later one an earlier.
    for index in np.argsort(folding.is_op[tails], kind="stable").tolist():
        head, tail = int(heads[index]), int(tails[index])
        if folding.is_op[tail]:
            edges.add((int(owners[tail]), head))
        else:
            sources[head].append(tail)
        if painter.gradients.reached[tail]:
            main_inputs[head] = tail
    # Leaves sort ahead of the ops of their box, so that its last member is an op.
    order = np.lexsort((folding.is_op, owners))
    members = np.split(order, np.searchsorted(owners[order], np.arange(len(boxes))))[1:]
    for index, box in enumerate(boxes):
        if isinstance(box.child, int):
            members[index] = members[index][-1:]
    return _Wiring(sorted(edges), sources, members, main_inputs)


def _node(painter: Painter, i: int, limit: int) -> Shape:
    recording = painter.folding.recording
    label, op = recording.label(i), recording.nodes[i].op.name
    tip = f"{label}: {op} {shape_text(recording, i)}" if label != op else f"{op} {shape_text(recording, i)}"
    scope = painter.folding.own_scope(int(painter.folding.positions[i])) if painter.folding.is_op[i] else ""
    words = [label * (label != op), f"[{scope}]" if scope.isdigit() else scope, _SHORT_NAMES.get(op, op)]
    first, *others = filter(None, words)
    return {"key": str(i), "label": short_name(first, limit), "detail": shortened(" ".join(others), 22), "tip": tip}


def _title(drawn: Drawn, key: str, limit: int) -> str:
    """A group's title. A call that an unrolled loop makes in each iteration gets the iteration's number."""
    group, loop = drawn.groups[key], drawn.groups.get(key.rpartition(".")[0])
    if group.kind == "call" and isinstance(loop, Loop) and not loop.is_long:
        return f"{shortened(group.title, limit)} #{loop.iteration_at(group.start)}"
    return short_name(group.title, limit)


def _box(painter: Painter, drawn: Drawn, box: Box, members: NDArray[np.intp]) -> Shape:
    if isinstance(box.child, int):
        shape = _node(painter, painter.folding.ops[box.child], 20)
        width = CHARACTER * len(shape["label"]) + SMALL_CHARACTER * len(shape["detail"]) + _OP_EXTRA
        return shape | {"kind": "op", "width": width + 6 * bool(shape["detail"]), "height": _OP_HEIGHT}
    group = box.child
    label, detail = _title(drawn, box.key, 30), summary_of(group)
    width = max(CHARACTER * len(label) + 44, SMALL_CHARACTER * len(detail) + _GROUP_EXTRA)
    kind = "stretch" if group.kind == "iterations" else "group"
    shape = {"key": box.key, "kind": kind, "label": label, "detail": detail, "tip": f"{group.title}: {detail}"}
    return shape | {"width": width, "height": _GROUP_HEIGHT, "strip": painter.strip(members)}


def _stub(painter: Painter, i: int) -> Shape:
    shape = _node(painter, i, 16) | painter.describe(np.array([i]), None)
    kind = "parameter" if painter.folding.recording.nodes[i].needs_grad else "constant"
    return shape | {"kind": kind, "width": SMALL_CHARACTER * len(shape["label"]) + 26, "height": _STUB_HEIGHT}


def _stubs(painter: Painter, sources: list[int], box_key: str) -> list[Shape]:
    """A shared weight is drawn at each use, where one node would tangle the drawing with its edges."""
    if len(sources) <= MAX_STUBS:
        return [_stub(painter, i) for i in sources]
    nodes = painter.folding.recording.nodes
    shown = sorted(sources, key=lambda i: not nodes[i].needs_grad)[: MAX_STUBS - 1]
    label = f"{len(sources) - len(shown):,} more"
    more = {"key": box_key, "kind": "more", "label": label, "tip": f"{label} parameters and constants"}
    return [
        *(_stub(painter, i) for i in shown),
        more | {"width": SMALL_CHARACTER * len(label) + 16, "height": _STUB_HEIGHT},
    ]


def _frame(drawn: Drawn, frame: Frame) -> Shape:
    group = frame.group
    detail = f"×{group.count}" if isinstance(group, Loop) else ""
    label = _title(drawn, frame.key, 34)
    width = SMALL_CHARACTER * (len(label) + len(detail) + bool(detail)) + 34
    return {"key": frame.key, "label": label, "detail": detail, "tip": group.title, "titleWidth": width}


def _placed(shape: Shape, rect: Rect) -> Shape:
    return shape | {name: round(value, 1) for name, value in rect._asdict().items()}


def _place_stubs(stubs: list[Shape], box: Rect, on_left: bool) -> list[tuple[Shape, list[Point]]]:
    middle = box.y + box.height / 2
    edge, step = (box.x, -_STUB_REACH) if on_left else (box.x + box.width, _STUB_REACH)
    placed = []
    for n, stub in enumerate(stubs):
        y = middle + (n - (len(stubs) - 1) / 2) * (_STUB_HEIGHT + _STUB_GAP)
        rect = Rect(edge + step - stub["width"] * on_left, y - _STUB_HEIGHT / 2, stub["width"], _STUB_HEIGHT)
        placed.append((_placed(stub, rect), [(edge + step, y), (edge, middle + (y - middle) / 3)]))
    return placed


def _unused(painter: Painter, left: float, top: float) -> tuple[list[Shape], list[Shape], int]:
    """The parameters that no op used, in a frame of their own that ends at `top`, and how many are left out."""
    unused = np.flatnonzero(painter.folding.positions < 0).tolist()
    stubs = [_stub(painter, i) for i in unused[:MAX_UNUSED]]
    if not stubs:
        return [], [], 0
    pitch, per_row = max(stub["width"] for stub in stubs) + 6, 3
    height = FRAME_HEADER + math.ceil(len(stubs) / per_row) * (_STUB_HEIGHT + 6) + 3
    frame = Rect(left, top - height - 13, max(pitch * min(per_row, len(stubs)) + 12, 90), height)
    for n, stub in enumerate(stubs):
        row, column = divmod(n, per_row)
        stub.update(x=left + 9 + column * pitch, y=frame.y + FRAME_HEADER + row * (_STUB_HEIGHT + 6))
    title = {"key": None, "label": "not used", "detail": "", "tip": "No op used these", "titleWidth": 70}
    return stubs, [_placed(title, frame)], len(unused) - len(stubs)


def _note(drawn: Drawn, unused_left_out: int) -> str:
    folded = sum(len(box.child) for box in drawn.boxes if isinstance(box.child, Group))
    notes = [f"{count(folded, 'op')} in folded boxes"] if folded else []
    notes += [f"no room to open {count(drawn.refused, 'group')}"] if drawn.refused else []
    notes += [f"{count(unused_left_out, 'unused parameter')} not drawn"] if unused_left_out else []
    return "; ".join(notes)


def build_scene(painter: Painter, drawn: Drawn) -> dict[str, Any]:
    """`boxes` are the ops and groups in execution order, `stubs` their leaves and constants."""
    wiring = _wire(painter, drawn.boxes)
    boxes = [
        _box(painter, drawn, box, wiring.members[n]) | painter.describe(wiring.members[n], wiring.main_inputs.get(n))
        for n, box in enumerate(drawn.boxes)
    ]
    sides = [_stubs(painter, wiring.sources.get(n, []), box.key) for n, box in enumerate(drawn.boxes)]
    cells = [
        Cell(
            box["width"],
            box["height"],
            max((stub["width"] + _STUB_REACH for stub in side), default=0),
            len(side) * (_STUB_HEIGHT + _STUB_GAP) - _STUB_GAP,
            len(members),
        )
        for box, side, members in zip(boxes, sides, wiring.members, strict=True)
    ]
    titles = [_frame(drawn, frame) for frame in drawn.frames]
    spans = [Span(f.first, f.stop, title["titleWidth"] + 8) for f, title in zip(drawn.frames, titles, strict=True)]
    layout = lay_out(cells, wiring.edges, spans)

    boxes = list(map(_placed, boxes, layout.boxes))
    frames = list(map(_placed, titles, layout.frames))[::-1]
    edges = [
        {"tail": boxes[tail]["key"], "head": boxes[head]["key"], "points": route, "side": False}
        for (tail, head), route in zip(wiring.edges, layout.routes, strict=True)
    ]
    stubs = []
    for box, side, rect, on_left in zip(boxes, sides, layout.boxes, layout.side_is_left, strict=True):
        for stub, route in _place_stubs(side, rect, on_left):
            stubs.append(stub)
            edges.append({"tail": stub["key"], "head": box["key"], "points": route, "side": True})

    left = min((shape["x"] for shape in (*boxes, *stubs, *frames)), default=0)
    unused, unused_frame, left_out = _unused(painter, left, 0)
    stubs, frames = stubs + unused, frames + unused_frame
    return {
        "boxes": boxes,
        "stubs": stubs,
        "frames": frames,
        "edges": edges,
        "bounds": _bounds([*boxes, *stubs, *frames], layout.routes),
        "legends": painter.legends(),
        "note": _note(drawn, left_out),
    }


def _bounds(shapes: list[Shape], routes: list[list[Point]]) -> dict[str, float]:
    corners = [(shape["x"] + n * shape["width"], shape["y"] + n * shape["height"]) for shape in shapes for n in (0, 1)]
    xs, ys = zip(*corners, *(point for route in routes for point in route), strict=True)
    left, top = min(xs) - _MARGIN, min(ys) - _MARGIN
    return Rect(left, top, max(xs) + _MARGIN - left, max(ys) + _MARGIN - top)._asdict()
