from itertools import combinations, pairwise

import numpy as np
import pytest

from gradscope.plots.layout import Cell, Span, lay_out


def overlap(a, b):
    return a.x < b.x + b.width and b.x < a.x + a.width and a.y < b.y + b.height and b.y < a.y + a.height


def encloses(a, b):
    return a.x <= b.x and a.y <= b.y and a.x + a.width >= b.x + b.width and a.y + a.height >= b.y + b.height


@pytest.mark.parametrize("seed", range(20))
def test_nothing_collides_in_a_random_graph(seed):
    rng = np.random.default_rng(seed)
    cells = [Cell(*rng.uniform([40, 20], [200, 50])) for _ in range(40)]
    edges = sorted({(int(rng.integers(head)), head) for head in range(1, 40) for _ in range(rng.integers(3))})
    spans = [Span(10, 14, 50), Span(8, 20, 300), Span(30, 35, 50)]
    layout = lay_out(cells, edges, spans)

    assert not any(overlap(a, b) for a, b in combinations(layout.boxes, 2))
    assert encloses(layout.frames[1], layout.frames[0])
    for span, frame in zip(spans, layout.frames, strict=True):
        for n, box in enumerate(layout.boxes):
            assert encloses(frame, box) if span.first <= n < span.stop else not overlap(frame, box)
    for route in layout.routes:
        for (x0, y0), (x1, y1) in pairwise(route):
            assert y0 <= y1
            swept = type(layout.boxes[0])(min(x0, x1), y0 + 0.01, abs(x1 - x0), y1 - y0 - 0.02)
            assert y0 == y1 or not any(overlap(swept, box) for box in layout.boxes)


def test_a_residual_chain_is_one_straight_column():
    edges = [(i, i + 1) for i in range(30)] + [(i, i + 3) for i in range(0, 28, 3)]
    assert len({box.x for box in lay_out([Cell(100, 20)] * 31, edges).boxes}) == 1


def test_a_side_input_sits_just_above_its_consumer():
    boxes = lay_out([Cell(100, 20)] * 5, [(1, 2), (2, 3), (3, 4), (0, 4)]).boxes
    assert boxes[0].y == boxes[3].y
