import logging
import math

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal
from scipy import sparse, special

import gradscope as gs


@pytest.fixture
def w():
    return gs.tensor([1.0, 2.0, 3.0], requires_grad=True, name="w")


def test_tensor_copies_its_data():
    data = np.ones(2)
    t = gs.tensor(data)
    data[0] = 5
    t.numpy()[1] = 5
    assert t.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("make", "kind", "remedy"),
    [
        (lambda w: gs.tensor([1, 2], requires_grad=True), TypeError, "dtype=float"),
        (lambda w: gs.tensor([w, w]), TypeError, "np.stack"),
        (lambda w: gs.tensor("text"), TypeError, "numbers"),
        (lambda w: gs.tensor(1.0, device="tpu"), ValueError, '"cpu"'),
        (lambda w: w * np.ma.masked_array([1, 2, 3], [0, 1, 0]), TypeError, "filled"),
        (lambda w: (w * w).backward(), ValueError, "np.sum"),
        (lambda w: (w * w).backward(np.ones(2)), ValueError, r"\(3,\)"),
        (lambda w: np.sum(w * 1j).backward(), ValueError, "real loss"),
        (lambda w: np.sum(w.detach()).backward(), RuntimeError, "requires_grad=True"),
        (lambda w: np.sum(w).backward(retain_graph=True), TypeError, "Leave out"),
        (lambda w: np.sum(w).backward(create_graph=True), TypeError, "gs.grad"),
        (lambda w: (w * 2).grad, AttributeError, r"t\.gradient"),
        (lambda w: w.sum(dim=0), TypeError, "axis="),
        (lambda w: w.view(3, 1), TypeError, "reshape"),
        (lambda w: special.zeta(w), TypeError, "custom_op"),
        (lambda w: np.roots(w), TypeError, "np.roots.*custom_op"),
        (lambda w: w.sum(keep=True), TypeError, "keep="),
        (lambda w: (w - 0.1).grad, AttributeError, r"w\.data -= step"),
        (lambda w: special.logsumexp(w), TypeError, r"gs\.nn\.logsumexp"),
        (lambda w: np.r_[w, 1], TypeError, "np.hstack"),
        (lambda w: np.full_like(np.ones(2), w[0]), TypeError, r"np\.full\(shape, t, like=t\)"),
        (lambda w: pytest.importorskip("pandas").DataFrame(np.eye(3)) @ w, TypeError, "to_numpy"),
        (lambda w: sparse.csr_matrix(np.eye(3)) * w, TypeError, "sparse @ t"),
        (lambda w: sparse.csr_array(np.eye(2)) @ w, ValueError, "summed axes"),
        (lambda w: w.__iadd__(1), RuntimeError, "no_grad"),
    ],
)
def test_bad_input_names_the_remedy(w, make, kind, remedy):
    with pytest.raises(kind, match=remedy) as caught:
        make(w)
    assert isinstance(caught.value, gs.GradscopeError)


def assign_to_integers(t):
    np.zeros(3, int)[int(t[0]) - 2] = t[0]


CUTS = {
    "asarray": np.asarray,
    "array of tensors": lambda t: np.array([t, t]),
    "array of scalars": lambda t: np.array([t[0], t[1]]),
    "sum of a list": lambda t: np.sum([t[0], t[1]]),
    "float": lambda t: float(t[0]),
    "math": lambda t: math.exp(t[0]),
    "element": lambda t: np.zeros(3).__setitem__(0, t[0]),
    "slice": lambda t: np.zeros(3).__setitem__(slice(None), t),
    "fill": lambda t: np.zeros(3).fill(t[0]),
    "full": lambda t: np.full(3, t[0]),
    "in place": lambda t: np.zeros(3).__iadd__(t),
    "out": lambda t: np.exp(t, out=np.zeros(3)),
    "out, all by keyword": lambda t: np.cumsum(a=t, out=np.zeros(3)),
    "add.at": lambda t: np.add.at(np.zeros(3), [0, 1, 2], t),
    "dot method": lambda t: np.ones(3).dot(t),
    "vectorize": np.vectorize(math.sin),
    "logsumexp": special.logsumexp,
    "float64": lambda t: np.float64(t[0]),
    "arange": lambda t: np.arange(t[0], 9, like=t),
    "integer element": assign_to_integers,
    "random": lambda t: np.random.default_rng(0).normal(t),
}


@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
def test_conversions_that_would_cut_the_graph_raise(w, cut):
    with pytest.raises((gs.GradscopeError, ValueError)) as caught:
        cut(w * 2)
    assert "needs a gradient" in str(caught.value.__cause__ or caught.value)
    with gs.no_grad():
        cut(w * 2)


def test_computed_tensors_convert_once_backward_has_passed_but_parameters_never(w):
    loss = np.sum(w)
    loss.backward()
    history = np.zeros(2)
    history[0] = loss
    history += loss
    assert history.tolist() == [12, 6]
    assert np.mean([loss, loss]) == float(loss) == 6
    with pytest.raises(gs.GradscopeError):
        np.asarray(w)


def test_functions_with_no_rule_run_where_no_gradient_is_at_stake(w):
    assert np.roots(w.detach()[:2]) == pytest.approx([-2])
    with gs.no_grad():
        assert special.zeta(w[1]) == pytest.approx(np.pi**2 / 6)


def test_matplotlib_plots_tensors(w):
    ax = Figure().subplots()
    (line,) = ax.plot(w, w * 2)
    ax.imshow(w[:, None] * w)
    ax.hist(w)
    ax.scatter(w, w, c=w)
    assert_array_equal(line.get_xydata(), [[1, 2], [2, 4], [3, 6]])


@pytest.mark.cpu_only
def test_formatting_always_works(w):
    assert f"{np.sum(w):.2f} {np.sum(w)}" == "6.00 6.0"
    assert repr(w) == "tensor([1., 2., 3.], requires_grad=True, name='w')"
    assert repr(w.astype("f4") * 2) == "tensor([2., 4., 6.], dtype=float32, op=multiply)"


def test_percent_formatting_works_before_backward_and_is_no_exit(w, caplog):
    with gs.trace() as t:
        loss = np.sum(w)
        logging.getLogger(__name__).warning("loss %.1f", loss)
        assert "%.2f %e" % (loss, loss) == "6.00 6.000000e+00"  # noqa: UP031
    assert (caplog.messages, t.exits) == (["loss 6.0"], [])
    assert (7.0 % loss).requires_grad


def test_numpys_assertions_take_tensors(w):
    np.testing.assert_allclose(w * 2, [2, 4, 6])
    with pytest.raises(AssertionError):
        np.testing.assert_allclose(w * 2, [2, 4, 7])


def test_a_comparison_may_be_written_to_a_plain_buffer(w):
    mask = np.ones(3, bool)
    assert np.greater(w, 2, out=mask, where=[True, False, True]) is mask
    assert mask.tolist() == [False, True, True]


def test_to_numpy_converts_each_value_of_a_dict(w):
    converted = gs.to_numpy({"layer": {"w": w}, "grad": w.grad})
    assert type(converted["layer"]["w"]) is np.ndarray
    assert (converted["layer"]["w"].tolist(), converted["grad"]) == ([1, 2, 3], None)


def test_grad_accumulates_in_an_array_of_its_own(w):
    other = gs.tensor(np.zeros(3), requires_grad=True)
    np.sum(w + other).backward()
    other.grad *= 10
    np.sum(w * 2).backward()
    assert w.grad.tolist() == [3, 3, 3]
    w.zero_grad()
    assert w.grad is None


@pytest.mark.parametrize("traced", [False, True])
def test_no_two_grads_share_memory_with_each_other_or_a_trace(w, traced):
    other = gs.tensor(np.zeros(3), requires_grad=True)
    with gs.trace() if traced else gs.scope("plain") as t:
        np.sum((w + other) * 2).backward()
    w.grad[:] = 0
    assert other.grad.tolist() == [2, 2, 2]
    other.grad[:] = 0
    assert not traced or t.gradient(other).tolist() == [2, 2, 2]


def test_no_grad_is_also_a_decorator(w):
    assert not gs.no_grad()(lambda: w * 2)().requires_grad
    assert (w * 2).requires_grad


def test_python_scalars_keep_float32():
    x = gs.tensor(np.ones(2, "f4"), requires_grad=True)
    loss = np.sum(x * 0.1 + 2) + np.sum(x * np.ones(2))
    loss.backward()
    assert ((x * 0.1).dtype, loss.dtype, x.grad.dtype) == (np.float32, np.float64, np.float32)


def test_a_parameter_can_be_frozen_and_thawed(w):
    w.requires_grad = False
    assert not (w * 2).requires_grad
    w.requires_grad = True
    np.sum(w * 2).backward()
    assert (w.grad.tolist(), w.name) == ([2, 2, 2], "w")


def update_through_data(w, held):
    w.data -= 1


def update_under_no_grad(w, held):
    with gs.no_grad():
        w -= 1


def update_by_element(w, held):
    with gs.no_grad():
        for i in range(3):
            w[i] -= 1


def update_through_held_array(w, held):
    held -= 1


def update_by_assignment(w, held):
    w.data = w.data - 1


@pytest.mark.parametrize(
    "update",
    [update_through_data, update_under_no_grad, update_by_element, update_through_held_array, update_by_assignment],
)
def test_updates_reach_the_tensor_and_its_views_and_never_a_trace(w, update):
    held, tail, identity = w.data, w[1:], w.id
    with gs.trace([w]) as t:
        np.sum(w * w).backward()
    update(w, held)
    assert (w.tolist(), held.tolist(), tail.tolist(), w.id) == ([0, 1, 2], [0, 1, 2], [1, 2], identity)
    assert t.value("w").tolist() == [1, 2, 3]
    assert gs.replay(t).gradient("w").tolist() == [2, 4, 6]
    w.zero_grad()
    np.sum(w * w).backward()
    assert w.grad.tolist() == [0, 2, 4]


def test_a_view_of_data_keeps_updating_the_tensor(w):
    tail = w.data[1:]
    before = w * 1
    tail += 1
    assert (before.tolist(), w.tolist()) == ([1, 2, 3], [1, 3, 4])


def test_outside_arrays_are_copied_when_recorded(w):
    batch, total = np.zeros(3), 0
    for value in (1.0, 10.0):
        batch[:] = value
        total = total + np.sum(w * batch)
    batch[:] = np.nan
    total.backward()
    assert w.grad.tolist() == [11, 11, 11]


def test_ragged_data_and_item_of_many_elements_get_our_errors():
    with pytest.raises(gs.GradscopeError, match="rows of one length"):
        gs.tensor([[1.0], [1.0, 2.0]])
    with pytest.raises(gs.GradscopeError, match=r"shape \(2,\)"):
        gs.tensor([1.0, 2.0]).item()
