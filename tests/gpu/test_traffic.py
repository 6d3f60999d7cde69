"""The budget of waits and transfers, counted by the stand-in."""

import numpy as np
import pytest

import gradscope as gs
from benchmarks.workloads import WORKLOADS
from gradscope import nn
from gradscope.widgets.details import details
from gradscope.widgets.state import Inspection

pytestmark = pytest.mark.stand_in_only
SIZES = {
    "chain": {"ops": 40},
    "mlp": {"sizes": (300, 400, 64, 10), "batch": 64},
    "rnn": {"steps": 10},
    "transformer": {"layers": 1, "d": 64, "seq": 16, "batch": 4},
    "cnn": {"batch": 4, "side": 14},
}


def workload(name):
    f, build = WORKLOADS[name]
    arrays, data = build(**SIZES[name])
    params = {key: gs.tensor(value, requires_grad=True) for key, value in arrays.items()}
    return params, lambda: f(np, params, data)


@pytest.mark.parametrize("name", SIZES)
def test_forward_and_backward_never_wait_and_statistics_take_one_transfer(name, measured):
    params, loss = workload(name)
    for _ in range(2):
        with measured() as step, gs.trace(params) as t:
            loss().backward()
        with measured() as statistics:
            flow = t.flow()
        assert (step.waits, statistics.waits) == (0, 1)
        assert statistics.downloaded_bytes <= 24 * len(flow)


def test_an_unchanged_host_array_is_uploaded_once(measured):
    x, constant = gs.tensor(np.ones(100), requires_grad=True), np.ones(100)
    with measured() as traffic:
        for _ in range(5):
            x = x * constant
    assert (traffic.uploads, traffic.waits) == (1, 0)


def test_only_masks_and_indices_on_the_device_and_solvers_wait(measured):
    x = gs.tensor(np.eye(3), requires_grad=True)
    for call, waits in [
        (lambda: np.where(x > 0, x, 0) * (x > 0) / (x > 0).sum(), 0),
        (lambda: (x * 1).__setitem__([0, 0], x[:2]), 0),
        (lambda: np.lib.stride_tricks.sliding_window_view(x, (2, 2)).sum().backward(), 0),
        (lambda: x[np.argmax(x, 0), np.argmin(x, 0)], 1),
        (lambda: x[x > 0], 1),
        (lambda: np.linalg.inv(x), 1),
    ]:
        with measured() as traffic:
            call()
        assert traffic.waits == waits


@pytest.mark.parametrize("optimizer", [gs.optim.SGD, gs.optim.AdamW])
def test_layers_losses_and_optimizers_never_wait(measured, optimizer):
    rng = np.random.default_rng(0)
    images = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
    tokens, attention = nn.Embedding(9, 8), nn.MultiheadAttention(8, 2)
    head = nn.Sequential(nn.LayerNorm(44), nn.GELU(), nn.Dropout(), nn.Linear(44, 5))
    update = optimizer([p for part in (images, tokens, attention, head) for p in part.parameters()], lr=0.1)
    with measured() as traffic:
        for smoothing in (0.0, 0.1):
            words = tokens(rng.integers(9, size=(3, 6)))
            seen = images(rng.normal(size=(3, 1, 8, 8)).astype("f4"))
            logits = head(np.concatenate([seen, attention(words, words, words)[0].mean(1)], 1))
            nn.functional.cross_entropy(logits, np.array([0, 4, 2]), label_smoothing=smoothing).backward()
            update.step()
            update.zero_grad()
    assert traffic.waits == 0


def by_data(w):
    w.data -= 0.01 * w.grad


@gs.no_grad()
def without_gradients(w):
    w -= 0.01 * w.grad


@pytest.mark.parametrize("update", [by_data, without_gradients])
def test_updates_by_hand_never_wait(measured, update):
    w = gs.tensor([1.0], requires_grad=True)
    with measured() as traffic:
        for _ in range(3):
            np.sum(w * w).backward()
            update(w)
            w.zero_grad()
    assert traffic.waits == 0
    assert w.item() == pytest.approx(0.98**3)


def test_a_gradient_that_several_nodes_share_is_measured_once(measured):
    def kernels_of_flow(handings_on):
        x = w = gs.tensor(np.ones((100, 100)), requires_grad=True)
        with gs.trace([w]) as t:
            for _ in range(handings_on):
                x = (x.T + 1).reshape(50, 200)
            np.sum(x * 3).backward()
        with measured() as traffic:
            flow = t.flow()
        assert flow["norm"][:-2].tolist() == [300] * (1 + 3 * handings_on)
        return traffic.kernels

    assert kernels_of_flow(1) == kernels_of_flow(0)


@pytest.mark.parametrize("clip", [None, gs.GlobalNorm(0.1), gs.PerTensorNorm(0.1), gs.AutoClip()], ids=repr)
@pytest.mark.parametrize("name", ["mlp", "rnn", "transformer"])
def test_a_debugged_step_takes_one_transfer(name, clip, measured):
    params, loss = workload(name)
    debugger, optimizer = gs.GradientDebugger(params, clip=clip), gs.optim.SGD(params.values(), lr=1e-3)
    waits = []
    for _ in range(6):
        with measured() as traffic:
            with debugger.step():
                loss().backward()
            optimizer.step()
            optimizer.zero_grad()
        waits.append(traffic.waits)
    # The first step is also diagnosed.
    assert waits[1:] == [1] * 5
    assert traffic.downloaded_bytes < 10_000 * len(debugger.history[4].entries)


def details_of_w(t):
    state = Inspection(t)
    state.select(state.find("w"))
    return details(state)


@pytest.mark.parametrize("look", ["plot_flow", "plot_graph", "details", "diagnose"])
def test_views_fetch_summaries_and_not_tensors(look, measured):
    w = gs.tensor(np.random.default_rng(0).normal(size=(1500, 1000)), requires_grad=True)
    with gs.trace({"w": w}) as t:
        np.mean(np.tanh(w * 0.5) ** 2).backward()
    with measured() as traffic:
        (details_of_w if look == "details" else getattr(gs, look))(t)
    assert 0 < traffic.downloaded_bytes < w.nbytes / 4
