import numpy as np

from tests.oracle import sample

INDICES = np.array([[2, 0], [2, -1], [1, 1]])
TAKES = [(INDICES, None), (INDICES, 0), (INDICES, -1), (1, 1), (-7, None), ([], 0), ([], None), ([True, False], 1)]

SAMPLES = [
    *(sample(f"take {n}", lambda x, i=i, a=a: np.take(x.T, i, a), (4, 3)) for n, (i, a) in enumerate(TAKES)),
    *(
        sample(f"take {mode}", lambda x, m=mode: [x.take([-9, -1, 14], axis, mode=m) for axis in (None, 1)], (3, 4))
        for mode in ("wrap", "clip")
    ),
    sample("take 0-d", lambda x: x.take([0, 0]), ()),
    sample("take_along_axis", lambda x: np.take_along_axis(x, INDICES, 1), (3, 4)),
    sample("take_along_axis broadcast", lambda x: np.take_along_axis(x, INDICES[None], axis=-2), (2, 3, 1)),
    sample("take_along_axis flat", lambda x: np.take_along_axis(x.T, INDICES.ravel(), None), (3, 4)),
    sample("compress", lambda x: (np.compress([0, 1, 1], x), x.compress([True, False, True], axis=1)), (3, 4)),
    sample("extract", lambda x: (np.extract(x > 0, x), np.extract([0, 2], x)), (3, 4)),
    sample("trim_zeros", lambda x: [np.trim_zeros(np.pad(x, 2), trim) for trim in ("fb", "f", "B")], (3,)),
    sample("trim_zeros of zeros", lambda x: np.trim_zeros(x * 0), (3,)),
    sample("piecewise", lambda x: np.piecewise(x, [x < 0, x > 0.5], [np.negative, lambda v: v * v, 3]), (3, 4)),
    sample("piecewise one condition", lambda x: np.piecewise(x, x > 0, [lambda v, k: v * k], 3), (5,)),
    sample("piecewise 0-d", lambda x: np.piecewise(x, [x < 0, x >= 0], [np.negative, np.exp]), ()),
    *(
        sample(f"apply_along_axis {name}", lambda x, f=f: [np.apply_along_axis(f, a, x) for a in (0, -2)], (2, 3, 2))
        for name, f in {"scalar": np.sum, "list": lambda v: [v[0], v[1] ** 2], "matrix": np.diag}.items()
    ),
    sample("apply_along_axis 1-d", lambda x: np.apply_along_axis(lambda v, k, n: v * k + n, 0, x, 2, n=1), (3,)),
    sample("apply_over_axes", lambda x: np.apply_over_axes(np.sum, x, [0, -1]), (2, 3, 2)),
]
