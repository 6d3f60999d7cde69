import itertools

import numpy as np

from tests.oracle import complex_normal, sample, uniform

KNOTS = np.array([-1.0, -0.2, 0.5, 1.5])
POINTS = np.array([[-2.0, -0.7, 0.1], [0.3, 1.2, 4.0]])
GRID = np.array([0.0, 0.4, 1.1, 1.5, 2.7])
WEIGHTS = uniform(5, 0.5, 2)
PHASES = np.array([[0.1, 3.5, 7.0, 0.4], [-6.0, 0.2, 0.3, 13.0]])


def transforms(name):
    function, takes_complex = getattr(np.fft, name), not name.startswith(("rfft", "ihfft"))
    if name[-1] in "2n":
        shape = (3, 2, 3)
        forms = [{}, {"s": (2, 5), "axes": (2, 0), "norm": "ortho"}, {"s": (-1, 4), "axes": (0, 0), "norm": "forward"}]
    else:
        shape = (4, 3)
        forms = [{}, {"axis": 0, "norm": "ortho"}, {"n": 7, "norm": "forward"}, {"n": 2, "axis": 0}, {"n": 1}]
    x = complex_normal(shape) if takes_complex else shape
    return [sample(f"{name} {form}", lambda x, form=form: function(x, **form), x) for form in forms]


def sliding(function):
    lengths = [(5, 2), (2, 5), (4, 4), (3, 4), (1, 3)]
    return [
        sample(
            f"{function.__name__} {mode} {n} {m}", lambda a, v, mode=mode: function(a, v, mode), (n,), complex_normal(m)
        )
        for mode, (n, m) in itertools.product(("full", "same", "valid"), lengths)
    ]


SAMPLES = [
    *(s for name in np.fft.__all__ if not name.endswith(("freq", "shift")) for s in transforms(name)),
    sample("fft of reals", np.fft.fft, (5,)),
    sample("irfft of reals", lambda x: np.fft.irfft(x * np.float32(1)), (4,)),
    sample("fftshift", np.fft.fftshift, (3, 4)),
    sample("ifftshift", lambda x: np.fft.ifftshift(x, 0), (3, 4)),
    sample("diff", np.diff, (2, 4)),
    sample("diff twice", lambda x: np.diff(x, 2, 0), (4, 2)),
    sample("diff to nothing", lambda x: np.diff(x, 4), (3,)),
    sample("diff with ends", lambda x, a, b: np.diff(x, 3, prepend=a, append=b), (2, 2), (), (2, 2)),
    sample("ediff1d", np.ediff1d, (2, 3)),
    sample("ediff1d with ends", lambda x, a: np.ediff1d(x, [1, 2], a), (3,), ()),
    sample("gradient", np.gradient, (3, 2)),
    sample("gradient step", np.gradient, (4,), np.array(0.3)),
    sample("gradient spacing", lambda f, h: np.gradient(f, h, axis=-1, edge_order=2), (2, 4), np.array(0.3)),
    sample("gradient coordinates", lambda f, x: np.gradient(f, x, 2), (5, 2), GRID),
    sample("gradient second order", lambda f, x: np.gradient(f, x, axis=0, edge_order=2), (5, 2), GRID),
    sample("gradient even coordinates", np.gradient, (4,), np.arange(4.0)),
    sample("trapezoid", np.trapezoid, (2, 4)),
    sample("trapezoid dx", lambda y, dx: np.trapezoid(y, dx=dx, axis=0), (3, 2), ()),
    sample("trapezoid x", lambda y, x: np.trapezoid(y, x, axis=0), (3, 2), (3,)),
    sample("trapezoid broadcast x", np.trapezoid, (4,), (2, 4)),
    sample("unwrap", np.unwrap, PHASES),
    sample("unwrap period", lambda p, period: np.unwrap(p, axis=0, period=period), PHASES, np.array(2.5)),
    sample("interp", np.interp, POINTS, KNOTS, (4,)),
    sample("interp scalar", np.interp, np.array(0.2), KNOTS, complex_normal(4)),
    sample("interp ends", np.interp, POINTS, KNOTS, (4,), (), ()),
    sample("interp period", lambda x, xp, fp, t: np.interp(x, xp, fp, period=t), POINTS, KNOTS, (4,), np.array(1.93)),
    sample("interp one knot", lambda x, fp: np.interp(x, [0], fp), POINTS, (1,)),
    *sliding(np.convolve),
    *sliding(np.correlate),
    sample("convolve with a scalar", np.convolve, (3,), ()),
    sample("polyval", np.polyval, (4,), (2, 3)),
    sample("polyval constant", np.polyval, (1,), ()),
    sample("polyval of several", np.polyval, complex_normal((3, 2, 1)), (2, 1, 3)),
    sample("polyval with a list", lambda a, x: np.polyval([a, 2, 0], x), (), (3,)),
    sample("vander", np.vander, np.array([0.0, 2.0, -1.5])),
    sample("vander increasing", lambda x: np.vander(x, 4, True), complex_normal(2)),
    sample("polyfit", lambda x, y: np.polyfit(x, y, 2), GRID, (5,)),
    sample("polyfit weights", lambda x, y, w: np.polyfit(x, y, 1, w=w, cov=True), GRID, (5, 2), WEIGHTS),
    sample("polyfit full", lambda x, y: np.polyfit(x, y, 2, full=True)[:4], GRID, (5,)),
    sample("cov", np.cov, complex_normal((2, 4))),
    sample("cov of a vector", lambda x: np.cov(x, bias=True), (4,)),
    sample("cov of columns", lambda x, y: np.cov(x, y, False, ddof=2), (5, 2), (5,)),
    sample("cov weights", lambda x, w: np.cov(x, fweights=[1.0, 2, 1, 3, 1], aweights=w), (2, 5), WEIGHTS),
    sample("cov frequencies", lambda x: np.cov(x, fweights=[1, 2, 1]), (2, 3)),
    sample("corrcoef", np.corrcoef, (5,), (5,)),
    sample("corrcoef of columns", lambda x: np.corrcoef(x, rowvar=False), complex_normal((4, 3))),
    sample("bincount", lambda w: np.bincount([3, 0, 3, 1], w, minlength=6), (4,)),
    sample("histogram weights", lambda w: np.histogram(POINTS, [-1, 0, 1.2], weights=w), (2, 3)),
    sample("histogram density", lambda a, w: np.histogram(a, 4, density=True, weights=w), GRID, WEIGHTS),
    sample("histogram edges", lambda edges: np.histogram(POINTS, edges, density=True), KNOTS),
]
