import numpy as np

from tests.oracle import sample

WIDTHS = (1, (0, 2), [[1], [2]], ((7, 0), (1, 11)))
OPTIONS = [
    *({"mode": mode} for mode in ("constant", "edge", "wrap", "reflect", "symmetric", "linear_ramp")),
    *({"mode": mode} for mode in ("maximum", "minimum", "mean", "median")),
    {"constant_values": 1.5},
    {"constant_values": ((1, 2), (3, 4))},
    {"mode": "reflect", "reflect_type": "odd"},
    {"mode": "symmetric", "reflect_type": "odd"},
    {"mode": "linear_ramp", "end_values": (1, -2)},
    {"mode": "mean", "stat_length": 2},
    {"mode": "maximum", "stat_length": ((1, 9), (2, 3))},
]


def doubled_edges(line, widths, axis, options):
    line[: widths[0]] = options["factor"] * line[widths[0]]


SAMPLES = [
    *(sample(f"pad {o}", lambda x, o=o: [np.pad(x, width, **o) for width in WIDTHS], (3, 4)) for o in OPTIONS),
    *(sample(f"pad one row {o}", lambda x, o=o: np.pad(x, ((2, 1), (0, 3)), **o), (1, 2)) for o in OPTIONS),
    sample("pad empty mode", lambda x: np.pad(x, 1, "empty")[1:-1], (3,)),
    sample("pad an empty array", lambda x: np.pad(x, 1), (0, 2)),
    sample("pad 0-d", lambda x: np.pad(x, 1), ()),
    sample("pad with a function", lambda x: np.pad(x, 1, doubled_edges, factor=2), (2, 3)),
    sample("pad with a tensor", lambda x, v: np.pad(x, (1, 2), constant_values=(v, 0)), (2, 3), ()),
    sample("pad to a tensor", lambda x, v: np.pad(x, 2, "linear_ramp", end_values=v), (2, 3), (2,)),
]
