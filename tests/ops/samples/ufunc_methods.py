import numpy as np

from tests.oracle import complex_normal, sample, uniform

REORDERABLE = "add multiply maximum minimum fmax fmin logaddexp logaddexp2 hypot"
IN_ORDER = "subtract divide power float_power arctan2 remainder fmod floor_divide copysign heaviside nextafter"
X = uniform((2, 5), 0.6, 1.6)
MASK = np.array([True, False, True, True, False])


def applying_at(ufunc, index):
    def fn(x, *operands):
        y = x * 1
        ufunc.at(y, index, *operands)
        return y

    return fn


def methods(ufunc):
    name = ufunc.__name__
    # NumPy gets these two wrong along the last axis, beyond two elements.
    longest = 2 if name in ("power", "arctan2") else 3
    return [
        sample(f"{name}.reduce", ufunc.reduce, X),
        sample(f"{name}.reduce initial", lambda x: ufunc.reduce(x[:, 1:longest], -1, keepdims=True, initial=1.25), X),
        sample(f"{name}.accumulate", lambda x: ufunc.accumulate(x.T), X),
        sample(f"{name}.reduceat", lambda x: ufunc.reduceat(x.T, [0, longest, 1, 1, 3]), X),
        sample(f"{name}.outer", ufunc.outer, X[:, :2], X[0, 2:]),
        sample(f"{name}.at", applying_at(ufunc, [0, 2, 0, -5]), X[0], X[1, :4]),
    ]


def any_order(ufunc):
    name = ufunc.__name__
    return [
        sample(f"{name}.reduce all", lambda x: ufunc.reduce(x, None), X),
        sample(f"{name}.reduce where", lambda x: ufunc.reduce(x, (1, 0), where=MASK, initial=0.7), X),
    ]


SAMPLES = [
    *(s for name in f"{REORDERABLE} {IN_ORDER}".split() for s in methods(getattr(np, name))),
    *(s for name in REORDERABLE.split() for s in any_order(getattr(np, name))),
    sample("add.reduceat last axis", lambda x: np.add.reduceat(x, np.array([1, 4]), axis=-1), X),
    sample("maximum.reduceat last axis", lambda x: np.maximum.reduceat(x, [0, 2], 1), X),
    sample("add.reduceat nothing", lambda x: np.add.reduceat(x, np.array([], int)), X),
    sample("divide.accumulate complex", np.divide.accumulate, complex_normal(4)),
    sample("subtract.outer of a list", lambda x: np.subtract.outer([1, 2], x), (3,)),
    sample("multiply.at pairs", applying_at(np.multiply, ([0, 1, 0], [2, 2, 2])), X, ()),
    sample("multiply.at rows", applying_at(np.multiply, np.array([1, 1])), X, (5,)),
    sample("maximum.at mask", applying_at(np.maximum, np.s_[:, MASK]), X, uniform(3, 0.6, 1.6, seed=3)),
    sample("multiply.at 0-d", lambda x, y: applying_at(np.multiply, 1)(x, y), (3,), ()),
    sample("subtract.at unsigned", lambda x: applying_at(np.subtract, [0, 0])(x, np.uint8([1, 2])), (2,)),
    sample("sin.at", applying_at(np.sin, [1, 1, 2]), (4,)),
]
