import copy
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gradscope as gs
from gradscope.clipping import adaptive

properties = settings(max_examples=60, deadline=None, derandomize=True, database=None)
SCALES = {np.float16: (1e-3, 1, 1e4), np.float32: (1e-25, 1, 1e20, 1e37), np.float64: (1e-200, 1, 1e200)}


@st.composite
def gradients(draw):
    """Arrays of one dtype at an ordinary or extreme scale, and a limit near or far below their size."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    dtype = draw(st.sampled_from(list(SCALES)))
    scale = draw(st.sampled_from(SCALES[dtype]))
    shapes = draw(st.lists(st.sampled_from([(), (1,), (7,), (3, 4), (2, 3, 2)]), min_size=1, max_size=12))
    arrays = [np.array(scale * rng.uniform(-3, 3, shape), dtype) for shape in shapes]
    return arrays, scale * draw(st.sampled_from([0.05, 0.5, 2.0, 100.0]))


def true_norm(*arrays):
    return math.hypot(*[float(x) for a in arrays for x in a.ravel()])


def clip(strategy, arrays, **options):
    after = [a.copy() for a in arrays]
    results = gs.GradientClipper(strategy).clip(after, **options)
    for result, a, b in zip(results, arrays, after, strict=True):
        assert result.was_clipped is (a.tobytes() != b.tobytes())
        assert result.original_norm == pytest.approx(true_norm(a), rel=1e-6, abs=0)
        assert result.clipped_norm == pytest.approx(true_norm(b), rel=1e-6, abs=0)
    return after


def assert_scaled(after, before, factor):
    info = np.finfo(before.dtype)
    np.testing.assert_allclose(after, before.astype(float) * factor, max(info.eps, 1e-6), info.smallest_subnormal)


@properties
@given(gradients())
def test_global_norm_holds_its_bound_and_keeps_the_direction(case):
    arrays, limit = case
    after = clip(gs.GlobalNorm(limit), arrays)
    assert true_norm(*after) <= limit * (1 + 1e-6)
    for a, b in zip(arrays, after, strict=True):
        assert_scaled(b, a, min(1, limit / true_norm(*arrays)))
        assert true_norm(*arrays) > limit or a.tobytes() == b.tobytes()


@properties
@given(gradients())
def test_per_tensor_norm_scales_only_those_over_the_bound(case):
    arrays, limit = case
    for a, b in zip(arrays, clip(gs.PerTensorNorm(limit), arrays), strict=True):
        assert true_norm(b) <= limit * (1 + 1e-6)
        assert_scaled(b, a, min(1, limit / true_norm(a)))
        assert true_norm(a) > limit or a.tobytes() == b.tobytes()


@properties
@given(gradients())
def test_value_clip_is_numpys_clip(case):
    arrays, limit = case
    for a, b in zip(arrays, clip(gs.ValueClip(-limit / 2, limit), arrays), strict=True):
        with np.errstate(over="ignore"):
            assert np.array_equal(b, np.clip(a, -limit / 2, limit))


@properties
@given(gradients(), st.sampled_from([0, -1]))
def test_unitwise_clip_limits_each_unit_by_its_weights(case, axis):
    arrays, limit = case
    weights = [limit * np.linspace(0, 2, a.size).reshape(a.shape) ** 3 for a in arrays]
    after = clip(gs.UnitwiseClip(0.5, eps=limit / 10, axis=axis), arrays, weights=weights)
    for tensor in zip(arrays, after, weights, strict=True):
        units = zip(*[np.moveaxis(x, axis, 0) if x.ndim > 1 else [x] for x in tensor], strict=True)
        for a, b, w in units:
            assert_scaled(b, a, min(1, 0.5 * max(true_norm(w), limit / 10) / true_norm(a)))


def test_a_factor_that_float32_cannot_hold_still_scales():
    (after,) = clip(gs.GlobalNorm(1e-20), [np.full(4, 1e30, np.float32)])
    np.testing.assert_allclose(after, 0.5e-20, rtol=1e-6)


def test_a_factor_that_rounds_to_one_is_not_a_clip():
    g = np.array([3, 4], np.float32)
    assert not gs.GradientClipper(gs.GlobalNorm(5 - 1e-9)).clip(g)[0].was_clipped


def test_complex_gradients():
    g = np.array([3 + 4j, 0.5j], np.complex64)
    gs.GradientClipper(gs.ValueClip(-1, 1)).clip(g)
    np.testing.assert_array_equal(g, [1 + 1j, 0.5j])
    gs.GradientClipper(gs.GlobalNorm(0.75)).clip(g)
    np.testing.assert_allclose(g, [0.5 + 0.5j, 0.25j], rtol=1e-6)


def clipped_norms(strategy, norms):
    clipper = gs.GradientClipper(strategy)
    return [clipper.clip(np.array([norm], float))[0].clipped_norm for norm in norms]


NORMS = np.random.default_rng(0).lognormal(0, 0.3, 120) * np.where(np.arange(120) % 40 == 35, 50, 1)


def test_adaptive_averages_earlier_clipped_norms():
    assert clipped_norms(gs.Adaptive(0.5, 2), [1, 10, 10, 1]) == pytest.approx([1, 2, 3, 1])


def test_autoclip_is_the_percentile_of_raw_norms():
    expected = [min(norm, np.percentile(NORMS[: i + 1], 30)) for i, norm in enumerate(NORMS)]
    assert clipped_norms(gs.AutoClip(30), NORMS) == pytest.approx(expected)


def test_autoclip_samples_a_long_run_evenly(monkeypatch):
    monkeypatch.setattr(adaptive, "MAX_KEPT_NORMS", 256)
    strategy = gs.AutoClip(25)
    norms = np.linspace(1, 2, 3000) + np.arange(3000) % 2
    assert clipped_norms(strategy, norms)[-1] == pytest.approx(np.percentile(norms, 25), rel=0.03)
    assert len(strategy.norms.ascending) <= 256


def test_zclip_follows_the_published_rule():
    mean, variance, expected = NORMS[:25].mean(), NORMS[:25].var(), list(NORMS[:25])
    for norm in NORMS[25:]:
        z = (norm - mean) / (variance**0.5 + 1e-6)
        expected.append(mean + 2.5**2 * variance**0.5 / z if z > 2.5 else norm)
        mean = 0.97 * mean + 0.03 * expected[-1]
        variance = 0.97 * variance + 0.03 * (expected[-1] - mean) ** 2
    assert clipped_norms(gs.ZClip(), NORMS) == pytest.approx(expected, rel=1e-9)


learning = pytest.mark.parametrize("make", [gs.Adaptive, gs.AutoClip, gs.ZClip])


@learning
@pytest.mark.parametrize("scale", [1e-25, 1e200])
def test_learnt_thresholds_follow_the_scale(make, scale):
    assert np.divide(clipped_norms(make(), NORMS * scale), scale) == pytest.approx(clipped_norms(make(), NORMS), 0.01)


@learning
def test_zero_gradients_teach_nothing(make):
    assert clipped_norms(make(), [0.0] * 40 + list(NORMS))[40:] == clipped_norms(make(), NORMS)


@learning
def test_an_error_keeps_the_state_and_reset_clears_it(make):
    clipper = gs.GradientClipper(make())
    first = clipped_norms(clipper.strategy, NORMS)
    state = copy.deepcopy(vars(clipper.strategy))
    with pytest.raises(gs.GradscopeError):
        clipper.clip([np.array([1.0]), np.array([np.inf])])
    assert vars(clipper.strategy) == state
    clipper.reset()
    assert clipped_norms(clipper.strategy, NORMS) == first


@pytest.mark.parametrize(
    ("make", "arguments", "error", "named"),
    [
        (gs.GlobalNorm, [-1], ValueError, "max_norm"),
        (gs.GlobalNorm, [math.nan], ValueError, "max_norm"),
        (gs.GlobalNorm, ["1"], TypeError, "max_norm"),
        (gs.PerTensorNorm, [0], ValueError, "max_norm"),
        (gs.ValueClip, [1, -1], ValueError, "max"),
        (gs.ValueClip, [math.nan, 1], ValueError, "min"),
        (gs.Adaptive, [1], ValueError, "momentum"),
        (gs.Adaptive, [0.9, 0], ValueError, "factor"),
        (gs.AutoClip, [101], ValueError, "percentile"),
        (gs.ZClip, [0], ValueError, "z"),
        (gs.ZClip, [2, 0.9, 2.5], ValueError, "warmup"),
        (gs.UnitwiseClip, [-1], ValueError, "ratio"),
        (gs.UnitwiseClip, [1, 1e-3, 5], ValueError, "axis"),
        (gs.GradientClipper, [1.0], TypeError, "GlobalNorm"),
    ],
)
def test_bad_settings_are_named(make, arguments, error, named):
    with pytest.raises(error, match=named) as caught:
        make(*arguments)
    assert isinstance(caught.value, gs.GradscopeError)
