import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.oracle import sample

WINDOWS = [((2, 3), None), (3, -1), (4, 1), ((2, 2), (1, 0)), ((2, 3), (1, 1)), (0, 0), ((3, 4), None)]

SAMPLES = [
    *(sample(f"tile {n}", lambda x, n=n: np.tile(x, n), (2, 3)) for n in (1, 2, 0, 9, (2, 1), [2, 1, 3], ())),
    sample("tile 0-d", lambda x: np.tile(x, (2, 2)), ()),
    sample("tile empty", lambda x: np.tile(x, (2, 2)), (0, 2)),
    *(
        sample(f"repeat {n} {axis}", lambda x, n=n, axis=axis: np.repeat(x, n, axis), (2, 3))
        for n, axis in [(2, None), (10, 0), (0, 1), ([2], -1), ([1, 0, 3], -1), (np.arange(6), None), ((2, 1), 0)]
    ),
    sample("repeat 0-d", lambda x: (x.repeat(3), x.repeat(2, axis=0)), ()),
    *(
        sample(f"roll {shift} {axis}", lambda x, s=shift, a=axis: np.roll(x, s, a), (3, 4))
        for shift, axis in [(1, None), (-5, 1), ((1, 2), (0, -1)), (1, (0, 1)), ([1, 2], 1), (np.int8(2), 0), (0, 0)]
    ),
    *(sample(f"windows {w} {a}", lambda x, w=w, a=a: sliding_window_view(x, w, a), (3, 4)) for w, a in WINDOWS),
]
