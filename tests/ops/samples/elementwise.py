import numpy as np

from tests.ops.samples import NUMPY
from tests.oracle import complex_normal, sample, uniform

SHAPE = (2, 3)
ANYWHERE = "positive negative square exp exp2 expm1 sin cos tan arctan sinh cosh tanh arcsinh conjugate absolute sign"
DOMAINS = {
    **dict.fromkeys(ANYWHERE.split(), (-1.2, 1.2)),
    **dict.fromkeys(["sqrt", "reciprocal", "log", "log2", "log10", "log1p"], (0.3, 3)),
    **dict.fromkeys(["arcsin", "arccos", "arctanh"], (-0.9, 0.9)),
    "arccosh": (1.2, 3),
    **dict.fromkeys(["real", "imag", "angle", "sinc", "nan_to_num", "real_if_close", "round", "rint"], (-2, 2)),
}
REAL_ONLY = "cbrt fabs deg2rad radians rad2deg degrees floor ceil trunc fix around i0 modf frexp"
BINARY = "add subtract multiply divide power float_power"
REAL_BINARY = """
    maximum minimum fmax fmin logaddexp logaddexp2 hypot arctan2 remainder fmod floor_divide copysign heaviside
    nextafter divmod
"""
EMATH = "sqrt log log2 log10 arccos arcsin arctanh"
X, Y = uniform(SHAPE, 0.5, 3), uniform(3, 0.5, 2, seed=5)
MASK = np.array([[True, False, True], [False, False, True]])
GAPS = np.array([[0, np.nan, 0], [np.inf, 0, -np.inf]])
HOLES = np.where(np.isnan(GAPS), np.nan, 0)


def binary(name, x, y):
    ufunc = getattr(np, name)
    return [
        sample(name, ufunc, x, y),
        sample(f"{name} scalar right", lambda x: ufunc(x, 1.7), x),
        sample(f"{name} scalar left", lambda y: ufunc(2, y), y),
        sample(f"{name} 0-d", ufunc, x[0, 0], y[0]),
        sample(f"{name} empty", ufunc, x[:0], y),
    ]


def in_place_nan_to_num(x):
    y = x + GAPS.astype(x.dtype)
    np.nan_to_num(y, copy=False, posinf=3, neginf=-3)
    return y


SAMPLES = [
    *(sample(name, getattr(np, name), uniform(SHAPE, *domain)) for name, domain in DOMAINS.items()),
    *(sample(f"{name} 0-d", getattr(np, name), uniform((), *domain)) for name, domain in DOMAINS.items()),
    *(sample(f"{name} complex", getattr(np, name), complex_normal(4)) for name in DOMAINS),
    *(sample(name, getattr(np, name), 3 * uniform(SHAPE, -1, 1)) for name in REAL_ONLY.split()),
    *(s for name in BINARY.split() for s in binary(name, X, Y)),
    *(s for name in REAL_BINARY.split() for s in binary(name, X * [1, -1, 1], Y * [1, 1, -1])),
    *(sample(f"{name} complex", getattr(np, name), complex_normal(3), complex_normal(3, 7)) for name in BINARY.split()),
    *(sample(f"{name} real and complex", getattr(np, name), -Y, complex_normal(3)) for name in BINARY.split()),
    *(sample(f"power {y!r}", lambda x, y=y: x**y, X) for y in (0, 1, 2, 2.0, 3, -1, 0.5, -2.5, 1j, True, np.int8(3))),
    sample("power of negatives", lambda x: x ** np.array([0, 2, 3], np.uint8), -X),
    sample("power of zeros", lambda x: x ** np.arange(4), np.zeros(4)),
    sample("power of zero base", lambda y: 0.0**y, Y),
    sample("power of integers", lambda y: np.arange(3) ** y, Y),
    *(sample(f"emath.{name}", getattr(np.emath, name), [-1.5, 0.4]) for name in EMATH.split()),
    sample("emath.sqrt that stays real", np.emath.sqrt, Y),
    sample("emath.logn", np.emath.logn, Y + 1, -X),
    sample("emath.power", np.emath.power, -X, -Y),
    sample("ldexp", lambda x: np.ldexp(x, [1, -2, 3]), SHAPE),
    sample("heaviside at zero", lambda y: np.heaviside([-1, 0, 2], y), Y),
    sample("angle in degrees", lambda z: np.angle(z, deg=True), complex_normal(3)),
    sample("real_if_close real", lambda x: np.real_if_close(x + 1e-9j, tol=1e-3), SHAPE),
    sample("round decimals", lambda x: x.round(1) + x, SHAPE),
    sample("sinc around zero", np.sinc, [0, 1e-9, -1e-3, 0.31, 0.32, 1, -7.5]),
    sample("i0 around zero", np.i0, [0, 1e-9, -1e-3]),
    sample("fmax of NaN", lambda x, y: np.fmax(x + HOLES.astype(x.dtype), y), SHAPE, (3,)),
    sample("fmin of NaN", lambda x, y: np.fmin(y, x + HOLES.astype(x.dtype)), SHAPE, (3,)),
    sample("clip", lambda x: np.clip(x, -0.3, 0.5), SHAPE),
    sample("clip bounds", np.clip, (4, 3), -Y / 4, uniform((4, 1), 0, 0.6)),
    sample("clip crossed bounds", np.clip, SHAPE, Y, -Y),
    sample("clip crossed scalars", lambda x: x.clip(0.3, -0.3), SHAPE),
    sample("clip a constant", lambda low: np.clip([0.1, 1, 5], low, 3), Y),
    sample("clip method of an array", lambda low, high: X.clip(low, high + 1), Y, Y),
    sample("clip below", lambda x, low: np.clip(x, low, None), SHAPE, (3,)),
    sample("clip above", lambda x, high: x.clip(max=high), SHAPE, (3,)),
    sample("where", lambda x, y: np.where(MASK, x, y), SHAPE, (3,)),
    sample("where scalar", lambda x: np.where(x > 0, x, 0.0) + np.where(x > 0, 1, x), SHAPE),
    sample("where numbers decide", lambda x, y: np.where([2, 0, 1], x, y) * np.where(x, y, 2), SHAPE, ()),
    sample("where true", lambda x, y: np.where(True, x, y), SHAPE, (3,)),
    sample("where complex", lambda z, y: np.where(MASK, z, y), complex_normal(SHAPE), (3,)),
    sample("select", lambda x, y, z: np.select([x > 0.2, x > -0.2], [x, y], z), SHAPE, (3,), ()),
    sample("select scalars", lambda x: np.select([x > 0.2, MASK], [1.5, x * x]), SHAPE),
    sample("select stacked", lambda x: np.select(MASK, x, default=-1), SHAPE),
    sample("nan_to_num gaps", lambda x: np.nan_to_num(x + GAPS.astype(x.dtype), nan=1, posinf=2, neginf=-2), SHAPE),
    sample("nan_to_num one part", lambda z: np.nan_to_num(z + HOLES.astype(z.dtype)), complex_normal(SHAPE)),
    sample("nan_to_num in place", in_place_nan_to_num, SHAPE),
]
if NUMPY >= "2.1.0":
    SAMPLES.append(sample("clip nothing", lambda x: np.clip(x, None, None), SHAPE))
