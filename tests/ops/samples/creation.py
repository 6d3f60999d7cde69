import numpy as np

from tests.oracle import complex_normal, sample, uniform

SPACINGS = ({"num": 4}, {"num": 3, "endpoint": False, "axis": -1}, {"num": 1}, {"num": 0}, {"num": 2, "axis": 1})

SAMPLES = [
    sample("full_like", lambda x, v: np.full_like(x, v) * np.full_like(x, 2), (2, 3), (3,)),
    sample("full_like shape", lambda x, v: np.full_like(x, v, complex, shape=4), (2, 3), ()),
    sample("full", lambda v: (np.full((2, 3), v, like=v), np.full(2, [v[0], 1], order="F", like=v)), (3,)),
    sample("array", lambda v: np.array([[v[0], 1], [0, v[1] ** 2]], like=v), (2,)),
    sample("array options", lambda v: np.array(v.T, complex, order="C", ndmin=3, like=v), (2, 3)),
    sample(
        "asarray", lambda v: [f(v.T, like=v) for f in (np.asarray, np.ascontiguousarray, np.asfortranarray)], (2, 3)
    ),
    *(
        sample(f"{f.__name__} {o}", lambda a, b, f=f, o=o: f(a, b, **o), uniform((2, 1), 0.1, 1), uniform(3, 1, 2))
        for f in (np.linspace, np.logspace, np.geomspace)
        for o in SPACINGS
    ),
    *(
        sample(f"{f.__name__} from a number", lambda b, f=f: f(1, b, 3), 0.5)
        for f in (np.linspace, np.logspace, np.geomspace)
    ),
    sample("linspace step", lambda a: np.linspace(a, [1, 2], 4, retstep=True), ()),
    sample("linspace complex", lambda a: np.linspace(a, 2, 3), complex_normal(2)),
    sample("logspace base", lambda a, base: np.logspace(a, 2, 3, base=base, axis=-1), (2, 1), uniform(3, 1, 2)),
    sample("logspace scalar base", lambda base: np.logspace(0, 2, 3, base=base), 1.5),
    sample("geomspace negative", lambda a: np.geomspace(a, -8, 4), -1.5),
    sample("geomspace complex", lambda a: np.geomspace(a, 2j, 4), complex_normal(2)),
]
