"""A lane layout: the deepest path is a straight spine, with side paths in columns and skip edges in narrow lanes.

Boxes are numbered so that every edge runs from a lower number to a higher. The cost is near linear, where general
graph layouts take many seconds on an unrolled loop with shared weights.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

Point = tuple[float, float]
Edge = tuple[int, int]

FRAME_HEADER = 26
_FRAME_PADDING = 9
# Between rows: edges that change column need more room to bend.
_GAP, _BEND_GAP = 12, 28
_COLUMN_GAP = 14
_LANE = 9


class Cell(NamedTuple):
    """The size of a box, and of the leaves and constants that are drawn beside it."""

    width: float
    height: float
    side_width: float = 0
    side_height: float = 0
    # How much the box adds to the depth of a path: the number of ops folded into it.
    depth: int = 1


class Span(NamedTuple):
    """A frame around the boxes from `first` up to `stop`, at least `width` wide."""

    first: int
    stop: int
    width: float


class Rect(NamedTuple):
    x: float
    y: float
    width: float
    height: float


@dataclass
class Layout:
    boxes: list[Rect]
    # Whether each box has its leaves and constants on the left, as the spine has, or on the right.
    side_is_left: list[bool]
    # Each edge's corners. Two that differ in x are joined by an S curve.
    routes: list[list[Point]]
    frames: list[Rect]


def _rows(count: int, inputs: Sequence[list[int]], spans: Sequence[Span]) -> list[int]:
    """Rank by longest path, then pull each box down to its first consumer. A frame has its rows to itself."""
    bounds = sorted({0, count, *(span.first for span in spans), *(span.stop for span in spans)})
    rows, last_row = [0] * count, [0] * count
    top = 0
    for first, stop in pairwise(bounds):
        for box in range(first, stop):
            rows[box] = max([top, *(rows[tail] + 1 for tail in inputs[box])])
        top = max(rows[first:stop]) + 1
        last_row[first:stop] = [top - 1] * (stop - first)
    used = {tail for tails in inputs for tail in tails}
    for box in reversed(range(count)):
        if box in used:
            rows[box] = last_row[box]
        for tail in inputs[box]:
            last_row[tail] = min(last_row[tail], rows[box] - 1)
    return rows


def _between(above: int, below: int) -> int:
    """The rows strictly between two, as a bit mask."""
    return (1 << below) - (1 << above + 1)


def _columns(cells: Sequence[Cell], inputs: Sequence[list[int]], rows: Sequence[int]) -> list[int]:
    """Split the graph into paths, deepest first, and give each the leftmost column that is free in its rows."""
    depths: list[int] = []
    for cell, tails in zip(cells, inputs, strict=True):
        depths.append(cell.depth + max((depths[tail] for tail in tails), default=0))
    columns = [-1] * len(rows)
    taken: list[int] = []
    for end in sorted(range(len(rows)), key=lambda box: (-depths[box], -box)):
        if columns[end] >= 0:
            continue
        path = [end]
        while free := [tail for tail in inputs[path[-1]] if columns[tail] < 0]:
            path.append(max(free, key=lambda box: (depths[box], box)))
        mask = _between(rows[path[-1]] - 1, rows[end] + 1)
        column = next((n for n, rows_taken in enumerate(taken) if not rows_taken & mask), len(taken))
        if column == len(taken):
            taken.append(0)
        taken[column] |= mask
        for box in path:
            columns[box] = column
    return columns


class _Track:
    """A column or a lane. Edges that leave one box may run along it together."""

    def __init__(self) -> None:
        self._taken = 0
        self._by_tail: dict[int, int] = defaultdict(int)
        self.x = 0.0

    def take(self, mask: int, tail: int) -> bool:
        if mask & self._taken & ~self._by_tail[tail]:
            return False
        self._taken |= mask
        self._by_tail[tail] |= mask
        return True


def _tracks(
    edges: Sequence[Edge], rows: Sequence[int], columns: Sequence[int]
) -> tuple[list[_Track], list[list[_Track]], dict[Edge, _Track]]:
    """The columns, the lanes to the right of each, and the one in which each edge passes the rows between its ends."""
    wide = [_Track() for _ in range(max(columns) + 1)]
    lanes: list[list[_Track]] = [[] for _ in wide]
    for row, column in zip(rows, columns, strict=True):
        wide[column].take(1 << row, -1)
    chosen = {}
    for tail, head in sorted(edges, key=lambda edge: rows[edge[1]] - rows[edge[0]]):
        mask, gutter = _between(rows[tail], rows[head]), lanes[min(columns[tail], columns[head])]
        candidates = [wide[columns[tail]], wide[columns[head]], *gutter, _Track()]
        track = chosen[tail, head] = next(track for track in candidates if track.take(mask, tail))
        if track is candidates[-1]:
            gutter.append(track)
    return wide, lanes, chosen


def _place_across(
    cells: Sequence[Cell], columns: Sequence[int], wide: list[_Track], lanes: list[list[_Track]]
) -> list[float]:
    """Give each track its x, and return the columns' widths."""
    widths, sides = [0.0] * len(wide), [0.0] * len(wide)
    for cell, column in zip(cells, columns, strict=True):
        widths[column], sides[column] = max(widths[column], cell.width), max(sides[column], cell.side_width)
    x = sides[0]
    for column, track in enumerate(wide):
        track.x = x + widths[column] / 2
        x += widths[column] + (sides[column] if column else 0) + _COLUMN_GAP
        for lane in lanes[column]:
            lane.x, x = x, x + _LANE
    return widths


def _frames(spans: Sequence[Span], extents: Sequence[tuple[float, float, float, float]]) -> list[Rect]:
    """Spans come innermost first, and each grows the extents of its boxes, so that the next one encloses it."""
    extents, frames = list(extents), []
    for first, stop, width in spans:
        lefts, tops, rights, bottoms = zip(*extents[first:stop], strict=True)
        left, top = min(lefts) - _FRAME_PADDING, min(tops) - FRAME_HEADER
        right, bottom = max(max(rights) + _FRAME_PADDING, left + width), max(bottoms) + _FRAME_PADDING
        extents[first] = left, top, right, bottom
        frames.append(Rect(left, top, right - left, bottom - top))
    return frames


def lay_out(cells: Sequence[Cell], edges: Sequence[Edge], spans: Sequence[Span] = ()) -> Layout:
    """Place boxes, edges and frames. A span must come before any that encloses it."""
    if not cells:
        return Layout([], [], [], [])
    inputs: list[list[int]] = [[] for _ in cells]
    for tail, head in edges:
        inputs[head].append(tail)
    rows = _rows(len(cells), inputs, spans)
    columns = _columns(cells, inputs, rows)
    wide, lanes, track_of = _tracks(edges, rows, columns)
    widths = _place_across(cells, columns, wide, lanes)

    heights = [0.0] * (max(rows) + 1)
    for cell, row in zip(cells, rows, strict=True):
        heights[row] = max(heights[row], cell.height, cell.side_height)
    bends = {rows[tail] for (tail, _), track in track_of.items() if track is not wide[columns[tail]]}
    bends |= {rows[head] - 1 for (_, head), track in track_of.items() if track is not wide[columns[head]]}
    opening = Counter(min(rows[span.first : span.stop]) for span in spans)
    closing = Counter(max(rows[span.first : span.stop]) for span in spans)
    tops, gaps, y = [], [], 0.0
    for row, height in enumerate(heights):
        tops.append(y + opening[row] * FRAME_HEADER)
        start = tops[row] + height + closing[row] * _FRAME_PADDING
        y = start + (_BEND_GAP if row in bends else _GAP)
        gaps.append((start, y))

    boxes, extents = [], []
    for cell, row, column in zip(cells, rows, columns, strict=True):
        left, width = wide[column].x - widths[column] / 2, widths[column]
        boxes.append(Rect(left, tops[row] + (heights[row] - cell.height) / 2, width, cell.height))
        before, after = (0, cell.side_width) if column else (cell.side_width, 0)
        extents.append((left - before, tops[row], left + width + after, tops[row] + heights[row]))

    routes = []
    for tail, head in edges:
        start_x, x, end_x = wide[columns[tail]].x, track_of[tail, head].x, wide[columns[head]].x
        if x not in (start_x, end_x):
            left, top, right, bottom = extents[head]
            extents[head] = left, top, max(right, x), bottom
        route = [(start_x, boxes[tail].y + boxes[tail].height)]
        for from_x, to_x, (above, below) in ((start_x, x, gaps[rows[tail]]), (x, end_x, gaps[rows[head] - 1])):
            if from_x != to_x:
                route += [(from_x, above), (to_x, below)]
        routes.append([*route, (end_x, boxes[head].y)])
    return Layout(boxes, [column == 0 for column in columns], routes, _frames(spans, extents))
