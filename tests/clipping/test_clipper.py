import numpy as np
import pytest

import gradscope as gs
from gradscope.clipping.clipper import clip_arrays
from gradscope.clipping.results import ClippingStats


def with_grad(grad, name=None):
    tensor = gs.tensor(np.ones(np.shape(grad)), requires_grad=True, name=name)
    tensor.grad = grad
    return tensor


@pytest.fixture
def clipper():
    return gs.GradientClipper(gs.GlobalNorm(1.0))


@pytest.mark.parametrize("arrange", [list, tuple, iter, lambda p: dict(zip("abcde", p, strict=True)), lambda p: [[p]]])
def test_each_gradient_is_clipped_once_in_place(clipper, arrange):
    a, b = with_grad([3.0, 0.0]), with_grad(4.0)
    held = a.grad
    results = clipper.clip(arrange([a, gs.tensor(1.0, requires_grad=True), b, a, gs.tensor([1])]))
    assert [(r.tensor_id, r.original_norm, r.was_clipped) for r in results] == [(a.id, 3, True), (b.id, 4, True)]
    assert a.grad is held
    np.testing.assert_allclose([*a.grad, b.grad], [0.6, 0, 0.8])


def test_a_plain_arrays_id_is_its_position(clipper):
    g, zero = np.array([2.0]), np.zeros(2)
    assert clipper.clip([None, g, g, zero]) == [gs.ClippingResult(1, 2, 1, True), gs.ClippingResult(3, 0, 0, False)]


def test_nothing_to_clip(clipper):
    assert clipper.clip([]) == []
    assert clipper.clip([np.zeros((0, 3))]) == [gs.ClippingResult(0, 0, 0, False)]


def test_interleaved_views_are_clipped_through(clipper):
    both = np.ones((2, 2))
    clipper.clip([both[:, 0], both[:, 1]])
    np.testing.assert_allclose(both, 0.5)


@pytest.mark.parametrize(
    ("make_bad", "message"),
    [
        (lambda g: np.array([1.0, np.nan]), "bad is not finite"),
        (lambda g: with_grad([np.inf]), "bad is not finite"),
        (lambda g: np.full(9, 1e308), "bad is beyond the range"),
        (lambda g: np.arange(3), "bad in place: it holds int"),
        (lambda g: np.float64(3), "bad in place: it is a float64"),
        (lambda g: np.broadcast_to(1.0, 3), "bad in place: it is read-only"),
        (lambda g: g[1:], "share memory"),
        (lambda g: with_grad([1.0]) * 2, "Only leaf"),
    ],
)
def test_an_error_changes_nothing(clipper, make_bad, message):
    good = np.array([3.0, 4.0])
    with pytest.raises(gs.GradscopeError, match=message):
        clipper.clip({"good": good, "bad": make_bad(good)})
    assert good.tolist() == [3, 4]
    assert clipper.stats == ClippingStats()


def test_statistics():
    clipper = gs.GradientClipper(gs.PerTensorNorm(1.0))
    clipper.clip([np.array([2.0]), np.array([0.5])])
    clipper.clip([np.array([4.0])])
    assert clipper.stats == ClippingStats(2, 3, 2, 0.375)
    clipper.reset()
    assert clipper.stats == ClippingStats(0, 0, 0, 1.0)


def test_unitwise_clip_reads_a_tensors_value_and_asks_for_an_arrays():
    clipper = gs.GradientClipper(gs.UnitwiseClip(0.5))
    tensor, g = with_grad([[4.0], [0.1]]), np.array([4.0])
    clipper.clip({"t": tensor, "g": g}, weights={"g": np.array([2.0])})
    np.testing.assert_allclose([*tensor.grad[:, 0], *g], [0.5, 0.1, 1])
    with pytest.raises(ValueError, match="weights="):
        clipper.clip([g])


def test_clip_arrays_leaves_its_arguments():
    grads = [np.array([3.0]), np.float64(4)]
    clipped, _ = clip_arrays(gs.GlobalNorm(1), grads, grads, [0, 1], ["a", "b"])
    np.testing.assert_allclose([*clipped[0], clipped[1], *grads[0]], [0.6, 0.8, 3])


def test_displays_are_short_and_keep_names_as_text(clipper):
    results = clipper.clip({f"<b>{i}": np.ones(1) for i in range(100)})
    assert repr(results) == "<ClippingResults: 100 of 100 gradients clipped, global norm 10 → 1>"
    assert "&lt;b&gt;7" in results._repr_html_()
    assert "0.1" in clipper.stats._repr_html_()


@pytest.mark.parametrize("dtypes", [["f4"] * 3, ["f2", "f4", "f8"]])
def test_a_zero_gradient_among_others_is_not_counted_as_clipped(dtypes):
    params = [gs.nn.Parameter(np.ones(2, dtype)) for dtype in dtypes]
    for parameter, size in zip(params, (3, 0, 4), strict=True):
        parameter.grad = np.array([size, 0])
    results = gs.GradientClipper(gs.GlobalNorm(2.5)).clip(params)
    assert [result.was_clipped for result in results] == [True, False, True]
    assert [(p.grad[0], p.grad.dtype) for p in params] == list(zip((1.5, 0, 2), dtypes, strict=True))
