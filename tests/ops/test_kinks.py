"""Gradients where finite differences cannot judge: ties, zeros, infinities, NaN and the ends of a dtype's range."""

import numpy as np
import pytest
from numpy import inf, nan
from scipy import special

import gradscope as gs
from gradscope.errors import UnsupportedError

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def total(fn):
    return lambda x: np.sum(fn(x))


def gradient(fn, x, dtype=float):
    return gs.grad(total(fn))(np.array(x, dtype))


def curvature(fn, x):
    return np.diag(gs.hessian(total(fn))(np.array(x, float)))


def weighted(fn):
    return lambda x: fn(x) * np.arange(len(x))


GRADIENTS = {
    "max tie": (np.max, [1, 3, 3, 3], [0, 1 / 3, 1 / 3, 1 / 3]),
    "min tie in one row": (lambda x: x.min(1), [[1, 1], [2, 3]], [[0.5, 0.5], [1, 0]]),
    "max of infinities": (np.max, [-inf, -inf], [0.5, 0.5]),
    "max of NaN": (lambda x: x.max(1), [[1, nan], [2, 2]], [[0, 1], [0.5, 0.5]]),
    "max tie with initial": (lambda x: x.max(initial=2, where=[True, False]), [2, 5], [0.5, 0]),
    "nanmax": (lambda x: np.nanmax(x, 1), [[nan, 1, 1], [nan, nan, nan]], [[0, 0.5, 0.5], [0, 0, 0]]),
    "ptp of equal values": (np.ptp, [2, 2], [0, 0]),
    "relu": (lambda x: np.maximum(x, 0), [-1, 0, 1, nan], [0, 0.5, 1, 1]),
    "relu reversed": (lambda x: np.maximum(0.0, x), [-1, 0, 1, nan], [0, 0.5, 1, 1]),
    "maximum of itself": (lambda x: np.maximum(x, x), [1], [1]),
    "relu stops an infinite slope": (lambda x: np.sqrt(np.maximum(x, 0)), [-1, 4], [0, 0.25]),
    "clip stops an infinite slope": (lambda x: np.arccos(np.clip(x, -1, 1)), [-2, 0, 2], [0, -1, 0]),
    "max stops an infinite slope": (lambda x: np.sqrt(x.max()), [-1, 0], [0, inf]),
    "fmax": (lambda x: np.fmax(x, [1, nan, 1, nan]), [nan, 0, 1, nan], [0, 1, 0.5, 1]),
    "clip": (lambda x: np.clip(x, 0, 1), [-1, 0, 0.5, 1, nan], [0, 0.5, 1, 0.5, 1]),
    "clip by arrays": (lambda x: np.clip(x, np.zeros(1), [1]), [-1, 0, 0.5, 1, nan], [0, 0.5, 1, 0.5, 1]),
    "sort tie": (weighted(np.sort), [5, 1, 5, 1, 1], [3.5, 1, 3.5, 1, 1]),
    "sort NaN": (weighted(np.sort), [nan, 2, 1], [2, 1, 0]),
    "sort ties stay in their rows": (lambda x: np.sort(x) * [1, 2], [[0, 1], [1, 2]], [[1, 2], [1, 2]]),
    "partition tie": (lambda x: np.partition(x, 1)[1], [3, 1, 1, 2], [0, 0.5, 0.5, 0]),
    "median tie": (np.median, [1, 2, 2, 2, 3], [0, 1 / 3, 1 / 3, 1 / 3, 0]),
    "median of NaN": (lambda x: np.median(x, 1), [[1, nan, 2], [1, 3, 2]], [[0, 1, 0], [0, 0, 1]]),
    "median beside infinities": (np.median, [-inf, 1, inf], [0, 1, 0]),
    "nanmedian": (lambda x: np.nanmedian(x, 1), [[nan, 1, nan], [nan] * 3], [[0, 1, 0], [0, 0, 0]]),
    "segment max tie": (lambda x: np.maximum.reduceat(x, [0, 3]), [2, 2, 2, 1, nan], [1 / 3] * 3 + [0, 1]),
    "running max": (np.maximum.accumulate, [1, 0, 1, 2], [2.5, 0, 0.5, 1]),
    "abs": (np.abs, [0], [0]),
    "complex abs": (lambda x: np.abs(x * 1j), [0], [0]),
    "angle": (lambda x: np.angle(x * (1 + 1j)), [0], [0]),
    "hypot": (lambda x: np.hypot(x, 0), [0, 1e-200, -1e200], [0, 1, -1]),
    "arctan2 of tiny values": (lambda x: np.arctan2(x, 1e-200), [1e-200], [5e199]),
    "arcsinh of a huge value": (np.arcsinh, [1e200], [1e-200]),
    "expm1 far left": (np.expm1, [-50], [np.exp(-50)]),
    "std of equal values": (np.std, [2, 2], [0, 0]),
    "std of equal values whose mean rounds": (np.std, [0.1] * 3, [0] * 3),
    "nanstd of equal values": (np.nanstd, [0.1, nan, 0.1, 0.1], [0] * 4),
    "nanstd of one number, skipped": (
        lambda x: np.nanmean(np.nanstd(x, 1, ddof=1)),
        [[1, nan], [0, 2]],
        [[0, 0], [-(0.5**0.5), 0.5**0.5]],
    ),
    "masked mean beside inf": (lambda x: np.mean(x, where=np.isfinite(x)), [1, inf, 3], [0.5, 0, 0.5]),
    "masked var beside NaN": (lambda x: np.var(x, where=np.isfinite(x)), [1, nan, 3], [-1, 0, 1]),
    "prod that underflows": (np.prod, [1e-200, 1e-200, 2], [2e-200, 2e-200, 0]),
    "prod with inf": (np.prod, [inf, 2], [2, inf]),
    "cumprod that underflows": (lambda x: np.cumprod(x)[-1], [1e-200, 1e-200, 2], [2e-200, 2e-200, 0]),
    "remainder where the quotient rounds up": (lambda y: 1.0 % y, [0.1], [-9]),
    "sqrt stays infinite": (np.sqrt, [0], [inf]),
    "an untaken NaN stays": (lambda x: np.where(x > 0, np.sqrt(x), 0), [-1, 4], [nan, 0.25]),
    "xlogy with no weight": (lambda y: special.xlogy(0, y), [0, 2], [0, 0]),
    "rel_entr with no weight": (lambda y: special.rel_entr(0, y), [0, 2], [0, 0]),
    "log_ndtr far left": (special.log_ndtr, [-1e9], [1e9]),
    "erfcx far right": (special.erfcx, [1e9], [-1e-18 / np.sqrt(np.pi)]),
    "complex erfcx far up on the left": (
        lambda x: special.erfcx(-1e8 + 1j * x).imag,
        [1e9],
        [0.99e18 / 1.01e18**2 / np.sqrt(np.pi)],
    ),
    "complex erfcx far up": (lambda x: special.erfcx(1 + 1j * x).imag, [1e9], [1e-18 / np.sqrt(np.pi)]),
    "i1e far out": (special.i1e, [1e16, -1e16], [-0.5e-24 / np.sqrt(2 * np.pi)] * 2),
    "i0e where its series starts": (special.i0e, [-51], [special.i0e(51) - special.i1e(51)]),
    "k0e where its series starts": (special.k0e, [51], [special.k0e(51) - special.k1e(51)]),
    "betaln of a huge argument": (lambda a: special.betaln(a, 1), [101, 1e12], [-1 / 101, -1e-12]),
    "gammainc at its ends": (lambda x: special.gammainc(2, x), [0, inf], [0, 0]),
    "gammainc by shape at its ends": (lambda a: special.gammainc(a, [0, inf]), [2, 2], [0, 0]),
    "i0 up to overflow": (np.i0, [1e-30, -3, 50, 700], special.i1([1e-30, -3, 50, 700])),
}
# The first and second derivatives, element by element.
SMOOTH = {
    "x ** 0": (lambda x: x**0, [0], [0], [0]),
    "x ** 1": (lambda x: x**1, [0], [1], [0]),
    "x ** 2.0": (lambda x: x**2.0, [0], [0], [2]),
    "x ** array": (lambda x: x ** np.arange(4.0), [0] * 4, [0, 1, 0, 0], [0, 0, 2, 0]),
    "x ** NumPy scalar": (lambda x: x ** np.float64(0), [0], [0], [0]),
    "0 ** y": (lambda y: 0**y, [2], [0], [0]),
    "sinc": (np.sinc, [0], [0], [-(np.pi**2) / 3]),
    "i0": (np.i0, [0], [0], [0.5]),
    "tanh": (np.tanh, [-1000, 1000], [0, 0], [0, 0]),
    "arctan": (np.arctan, [1e200], [0], [0]),
    "logaddexp": (lambda x: np.logaddexp(x, 0), [-1000, 1000, -inf, inf], [0, 1, 0, 1], [0] * 4),
    "logaddexp of a huge tie": (lambda x: np.logaddexp(1e20, x), [1e20], [0.5], [0.25]),
    "logaddexp of impossible events": (lambda x: np.logaddexp(x, -inf), [-inf], [0.5], [0]),
    "logaddexp2": (lambda x: np.logaddexp2(0, x), [-2000, 2000], [0, 1], [0, 0]),
    "logaddexp.reduce": (np.logaddexp.reduce, [1000, 1000, -inf], [0.5, 0.5, 0], [0.25, 0.25, 0]),
    "logaddexp.accumulate": (np.logaddexp.accumulate, [-1000, 1000], [1, 1], [0, 0]),
    "std": (np.std, [1, 1], [0, 0], [0, 0]),
    "hypot": (lambda x: np.hypot(x, x), [0], [0], [0]),
    "expit": (special.expit, [-1000, 1000], [0, 0], [0, 0]),
    "log_expit": (special.log_expit, [-1000, 1000], [1, 0], [0, 0]),
    "log_ndtr": (special.log_ndtr, [1000], [0], [0]),
    "exprel": (special.exprel, [0], [1 / 2], [1 / 3]),
    "rgamma": (special.rgamma, [0], [1], [2 * np.euler_gamma]),
    "j1": (special.j1, [0], [0.5], [0]),
}


@pytest.mark.parametrize(("fn", "x", "expected"), GRADIENTS.values(), ids=GRADIENTS)
def test_gradient(fn, x, expected):
    np.testing.assert_allclose(gradient(fn, x), expected, rtol=1e-12)


@pytest.mark.parametrize(("fn", "x", "first", "second"), SMOOTH.values(), ids=SMOOTH)
def test_finite_at_second_order(fn, x, first, second):
    np.testing.assert_allclose(gradient(fn, x), first, rtol=1e-12)
    np.testing.assert_allclose(curvature(fn, x), second, rtol=1e-12)


@pytest.mark.parametrize("step", [np.floor, np.ceil, np.round, np.rint, np.trunc, np.sign, lambda x: x // 2])
def test_a_step_function_leaves_zeros_and_not_none(step):
    x = gs.tensor([0.3, -1.5], requires_grad=True)
    step(x).sum().backward()
    assert x.grad.tolist() == [0, 0]


@pytest.mark.parametrize("reduce", [np.mean, np.nanmean, np.max, np.median])
def test_half_precision_divides_by_a_count_that_it_cannot_hold(reduce):
    g = gradient(lambda x: reduce(x) * 1024, np.full(100_000, 0.01), np.float16)
    np.testing.assert_allclose(g, 1024 / 100_000, rtol=1e-3)


def test_half_precision_running_sum_does_not_stall():
    assert gradient(np.cumsum, np.zeros(4096), np.float16)[0] == 4096


@pytest.mark.parametrize(
    ("fn", "at", "expected"),
    [
        (lambda a: special.gammainc(a, 2.0), 1.0, -np.exp(-2) * (np.log(2) + np.euler_gamma) - special.exp1(2)),
        (lambda a: special.betainc(a, 1, 1e-5), 0.01, 1e-5**0.01 * np.log(1e-5)),
        (lambda b: special.betainc(1, b, 0.5), 3.0, 0.5**3 * np.log(2)),
        (lambda v: special.jv(v, 7.0), 0.0, np.pi / 2 * special.y0(7)),
        (lambda v: special.iv(v, 0.01), 0.0, -special.k0(0.01)),
    ],
)
def test_shape_parameters_match_closed_forms(fn, at, expected):
    np.testing.assert_allclose(gradient(fn, at), expected, rtol=1e-10)


def test_an_integer_order_is_refused():
    with pytest.raises(UnsupportedError, match="yn is an integer"):
        gradient(lambda n: special.yn(n, 2.0), [1.0])


@pytest.mark.parametrize("extreme", [np.maximum, np.minimum])
@pytest.mark.cpu_only
def test_large_relu_keeps_values_layout_ties_and_nans(extreme):
    values = np.asfortranarray(np.resize(np.float32([-1, 0.5, 2, nan]), (200, 200)))
    x = gs.tensor(values, requires_grad=True)
    y = extreme(x, 0.5)
    y.backward(np.ones(y.shape))
    np.testing.assert_array_equal(y.numpy(), extreme(values, 0.5), strict=True)
    assert y.flags.f_contiguous or y.device == "gpu"
    slopes = [0, 0.5, 1, 1] if extreme is np.maximum else [1, 0.5, 0, 1]
    np.testing.assert_array_equal(gs.to_numpy(x.grad), np.resize(slopes, y.shape))


@pytest.mark.parametrize("size", [1.0, 1e-320, 1e300])
def test_slope_of_a_complex_modulus_at_any_size(size):
    z = gs.tensor([size * 1j], requires_grad=True)
    np.abs(z).backward([1e-30 if size > 1 else 1])
    np.testing.assert_allclose(gs.to_numpy(z.grad), [1e-30j if size > 1 else 1j])
