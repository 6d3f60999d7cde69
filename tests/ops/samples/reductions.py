import numpy as np

from tests.oracle import complex_normal, sample, uniform

SHAPE = (2, 3, 2)
AXES = [{}, {"axis": -1}, {"axis": 1, "keepdims": True}, {"axis": (2, 0)}, {"axis": ()}, {"keepdims": True}]
TOTALS, EXTREMES, SPREADS = ["sum", "prod"], ["max", "min"], ["var", "std"]
WITH_NAN_FORM = [*TOTALS, *EXTREMES, *SPREADS, "mean", "median"]
MASK = np.array([[True, False], [True, True], [False, True]])
HOLES = np.where(np.arange(12).reshape(SHAPE) % 5 == 1, np.nan, 0)
ZEROS = np.array([[2.0, 0, 3, -1], [0, 1.5, 0, 2], [1, 2, 3, 0], [0, 0, 0, 0]])
METHODS = """
    inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen weibull linear
    median_unbiased normal_unbiased lower higher midpoint nearest
"""


def call(name, x=SHAPE, *args, label="", **keywords):
    """A sample of `np.name(x, ...)`. The functions that skip NaN get some."""
    function, holes = getattr(np, name), name.startswith("nan") and x is SHAPE
    described = [
        name,
        label,
        *map(str, args),
        *(k if isinstance(v, np.ndarray) else f"{k}={v}" for k, v in keywords.items()),
    ]
    return sample(
        " ".join(filter(None, described)),
        lambda x: function(x + HOLES.astype(x.dtype) if holes else x, *args, **keywords),
        x,
    )


def both_forms(names):
    return [prefix + name for name in names for prefix in ("", "nan")]


SAMPLES = [
    *(call(name, **axes) for name in [*WITH_NAN_FORM, "ptp", "average"] for axes in AXES),
    *(call(f"nan{name}", **axes) for name in WITH_NAN_FORM for axes in AXES[:4]),
    *(call(name, (), label="0-d") for name in [*both_forms(WITH_NAN_FORM), "amax", "amin", "ptp", "cumsum", "cumprod"]),
    *(call(name, (0, 2), axis=1, label="no rows") for name in [*WITH_NAN_FORM[:-1], "cumsum", "cumprod", "sort"]),
    *(call(name, (0, 2), axis=0, label="empty") for name in [*TOTALS, "cumsum", "cumprod", "sort"]),
    *(call(name, (0, 2), axis=0, initial=1.5, label="empty") for name in TOTALS + EXTREMES),
    *(
        call(name, complex_normal((2, 3)), axis=1, label="complex")
        for name in [*both_forms([*TOTALS, *SPREADS, "mean", "cumsum", "cumprod"]), "max", "median", "sort"]
    ),
    *(call(name, axis=(0, 1), where=MASK) for name in both_forms([*TOTALS, *SPREADS, "mean"])),
    *(call(name, axis=1, where=MASK, initial=0.2) for name in both_forms(TOTALS + EXTREMES)),
    *(call(name, where=[True, False], dtype=complex) for name in [*TOTALS, "mean"]),
    *(call(name, axis=0, dtype=np.float64) for name in both_forms([*TOTALS, "mean", "var", "cumsum", "cumprod"])),
    *(call(name, axis=(0, 1), **{key: 1.5}) for name in both_forms(SPREADS) for key in ("ddof", "correction")),
    *(sample(f"{f.__name__} mean=", lambda x, m, f=f: f(x, 1, mean=m), (2, 3), (2, 1)) for f in (np.var, np.nanstd)),
    call("max", (2, 70), axis=1, label="long rows"),
    sample("sum positional", lambda x: x.sum(1, None, None, True, 2.0, MASK), SHAPE),
    sample("std positional", lambda x: x.std(1, None, None, 1, True), SHAPE),
    sample("max axis as a NumPy integer", lambda x: x.max(np.int64(-2)), SHAPE),
    *(call(name, ZEROS, axis=axis, label="zeros") for name in ("prod", "cumprod") for axis in (0, 1, None)),
    *(call(name, axis=axis) for name in both_forms(["cumsum", "cumprod"]) for axis in (None, 1, -1)),
    *(
        call(name, shape, include_initial=initial, **axis)
        for name in ("cumulative_sum", "cumulative_prod")
        if hasattr(np, name)
        for shape, axis, initial in [((4,), {}, False), ((), {}, True), (SHAPE, {"axis": -2}, True)]
    ),
    call("average", axis=1, returned=True),
    sample("average weights", lambda x, w: np.average(x, weights=w), (2, 3), uniform((2, 3), 0.5, 2)),
    sample("average weights by axis", lambda x, w: np.average(x, -1, w, True), (2, 3), uniform(3, 0.5, 2)),
    sample(
        "average weights by axes",
        lambda x, w: np.average(x, (1, 0), w, True, keepdims=True),
        SHAPE,
        uniform((3, 2), 0.5, 2),
    ),
    sample("average of integers", lambda w: np.average([1, 2, 4], weights=w), uniform(3, 0.5, 2)),
    sample("average listed weights", lambda x: np.average(x, 0, [1, 3]), (2, 3)),
    sample("average of a list", lambda a, b, w: np.average([a, b], 0, w), (3,), (3,), uniform(2, 0.5, 2)),
    *(call("sort", axis=axis) for axis in (-1, 1, 0, None)),
    call("sort", kind="stable"),
    call("sort_complex", (4,)),
    call("partition", (40,), 17),
    call("partition", (5, 2), (1, -1), axis=0),
    call("partition", SHAPE, 3, axis=None),
    *(call("quantile", (2, 5), [0, 0.07, 0.4, 0.5, 1], axis=1, method=method) for method in METHODS.split()),
    *(call("nanpercentile", SHAPE, [5, 50, 80], axis=(0, 2), method=method) for method in METHODS.split()),
    *(call(name, SHAPE, 0.3, **axes) for name in both_forms(["quantile", "percentile"]) for axes in AXES[:4]),
    call("quantile", SHAPE, [[0.1], [0.8]], axis=(0, 1), keepdims=True),
    call("quantile", (1,), [0, 0.5, 1]),
    call("quantile", (), 0.5),
    call("quantile", (4,), 1),
    call("quantile", (2, 4), (0.3, 0.9), axis=1, method="inverted_cdf", weights=[3, 0, 1, 1]),
    call("nanpercentile", SHAPE, 60, axis=1, method="inverted_cdf", weights=uniform(SHAPE, 0.5, 2)),
    *(
        sample(f"quantile by q {method}", lambda x, q, m=method: np.quantile(x, q, 0, method=m), (5, 2), [0.03, 0.43])
        for method in METHODS.split()
    ),
    sample("nanpercentile by q", lambda x, q: np.nanpercentile(x + HOLES.astype(x.dtype), q, 1), SHAPE, 31.0),
]
