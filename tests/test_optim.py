import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradscope as gs
from gradscope import nn, optim

START, GRADIENTS = np.array([1.0, -2.0]), np.random.default_rng(0).normal(size=(6, 2))


def parameter(values=START, **options):
    return gs.tensor(values, requires_grad=True, **options)


def follow(optimizer, w, gradients):
    for g in gradients:
        w.grad = g
        optimizer.step()
        assert_array_equal(w.grad, g.astype(w.dtype))
    return w.numpy()


@pytest.mark.parametrize(("dampening", "nesterov"), [(0.25, False), (0, True)])
def test_sgd(dampening, nesterov):
    expected, velocity, w = START, None, parameter()
    for g in GRADIENTS:
        g = g + 0.5 * expected
        velocity = g if velocity is None else 0.9 * velocity + (1 - dampening) * g
        expected = expected - 0.1 * (g + 0.9 * velocity if nesterov else velocity)
    assert_allclose(follow(optim.SGD([w], 0.1, 0.9, dampening, 0.5, nesterov), w, GRADIENTS), expected)


@pytest.mark.parametrize("amsgrad", [False, True])
@pytest.mark.parametrize("kind", [optim.Adam, optim.AdamW])
def test_adam(kind, amsgrad):
    expected, mean, square, used, w = START, 0, 0, 0, parameter()
    for step, g in enumerate(GRADIENTS, 1):
        g, expected = (g + 0.5 * expected, expected) if kind is optim.Adam else (g, expected * (1 - 0.1 * 0.5))
        mean, square = 0.8 * mean + 0.2 * g, 0.6 * square + 0.4 * g * g
        used = np.maximum(used, square) if amsgrad else square
        expected = expected - 0.1 * mean / (1 - 0.8**step) / (np.sqrt(used / (1 - 0.6**step)) + 0.01)
    assert_allclose(follow(kind([w], 0.1, (0.8, 0.6), 0.01, 0.5, amsgrad), w, GRADIENTS), expected)


@pytest.mark.parametrize("make", [lambda w: optim.SGD([w], 0.1, 0.9), lambda w: optim.AdamW([w], 0.1, amsgrad=True)])
def test_a_state_dict_resumes_exactly(make):
    w = parameter()
    first = make(w)
    resumed = parameter(follow(first, w, GRADIENTS[:3]))
    saved, expected = first.state_dict(), follow(first, w, GRADIENTS[3:])
    second = type(first)([resumed])
    second.load_state_dict(saved)
    assert_array_equal(follow(second, resumed, GRADIENTS[3:]), expected)


def test_skips_parameters_without_gradients_and_counts_repeats_once():
    w, idle = parameter(), parameter()
    optimizer = optim.SGD({"a": w, "b": [w, idle], "constant": gs.tensor(1.0)}, lr=1, weight_decay=1)
    assert_allclose(follow(optimizer, w, GRADIENTS[:1]), -GRADIENTS[0])
    assert_array_equal(idle.numpy(), START)
    optimizer.zero_grad()
    assert w.grad is None


def test_groups_and_changing_rates():
    a, b = parameter(0.0), parameter(0.0)
    optimizer = optim.SGD([{"params": iter([a])}, {"params": b, "lr": 2, "maximize": True}], lr=1)
    optimizer.step(lambda: (a + b).backward())
    optimizer.param_groups[0]["lr"] = np.float64(10)
    optimizer.step()
    optimizer.lr = 100
    optimizer.step()
    assert (a.item(), b.item()) == (-111, 104)
    assert "1 tensor, lr=100.0" in repr(optimizer) and "lr=100.0" in optimizer._repr_html_()


def test_half_precision_survives_zero_and_tiny_gradients():
    w = parameter([1.0, 1.0], dtype=np.float16)
    assert_allclose(follow(optim.Adam([w], 0.125), w, np.array([[0, 1e-4]] * 2)), [1, 0.75])
    assert w.dtype == np.float16


def test_complex_parts_are_scaled_separately():
    z = parameter(0j)
    assert_allclose(follow(optim.Adam([z], 1), z, np.array([1 - 100j])), -1 + 1j)


def test_a_step_reaches_views_and_data_but_not_traces():
    w = parameter()
    view, data = w[:1], w.data
    with gs.trace({"w": w}) as t:
        np.sum(w).backward()
    optim.SGD([w], 1).step()
    assert view.item() == data[0] == 0
    assert_array_equal(t.value("w"), START)


def test_trains_a_model():
    gs.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2))
    optimizer, x, xor = optim.Adam(model, lr=0.05), [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    for _ in range(100):
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(x), xor)
        loss.backward()
        optimizer.step()
    assert loss.item() < 0.01


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda w: optim.SGD(iter([])), "only once"),
        (lambda w: optim.SGD([gs.tensor(START)]), "requires_grad=True"),
        (lambda w: optim.SGD([START]), "gs.tensor"),
        (lambda w: optim.SGD([w * 0.01]), "not a leaf"),
        (lambda w: optim.SGD([{"params": [w]}, {"params": [w]}]), "two groups"),
        (lambda w: optim.SGD([w], lr=np.nan), "lr"),
        (lambda w: optim.SGD([w], nesterov=True), "momentum"),
        (lambda w: optim.Adam([w], betas=(0.9, 1)), "below 1"),
        (lambda w: optim.Adam([w]).load_state_dict(optim.SGD([w]).state_dict()), "another kind"),
        (lambda w: optim.SGD([w]).load_state_dict(optim.SGD([w, parameter()]).state_dict()), "other numbers"),
    ],
)
def test_bad_input_names_the_remedy(call, remedy):
    with pytest.raises(gs.GradscopeError, match=remedy):
        call(parameter())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_optimizer_keeps_its_running_averages(duplicate):
    w = parameter()
    optimizer = optim.Adam([w], lr=0.1)
    follow(optimizer, w, GRADIENTS[:3])
    twin, its_optimizer = duplicate((w, optimizer))
    assert its_optimizer.state[twin]["step"] == 3
    assert_array_equal(follow(its_optimizer, twin, GRADIENTS[3:]), follow(optimizer, w, GRADIENTS[3:]))


@pytest.mark.parametrize(
    ("module", "name", "remedy"),
    [(optim, "RMSprop", "AdamW"), (nn, "LSTM", "nn.LSTMCell"), (nn.functional, "one_hot", "np.eye")],
)
def test_a_missing_pytorch_name_is_told_its_replacement(module, name, remedy):
    with pytest.raises(AttributeError, match=remedy):
        getattr(module, name)


@pytest.mark.parametrize(("key", "meant"), [("weight_decy", "weight_decay"), ("learning_rate", "lr")])
def test_a_misspelt_setting_in_a_group_is_refused_and_a_note_is_kept(key, meant):
    with pytest.raises(gs.GradscopeError, match=f"Did you mean '{meant}'"):
        optim.SGD([{"params": parameter(), key: 0.1}])
    assert optim.SGD({"params": parameter(), "lr": 0.5, "name": "head"}).param_groups[0]["name"] == "head"


def test_a_bare_tensor_among_groups_is_told_the_form_of_a_group():
    with pytest.raises(gs.GradscopeError, match="Each group is a dict"):
        optim.SGD([{"params": parameter(), "lr": 0.1}, parameter()])
