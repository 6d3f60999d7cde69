import math

import numpy as np
import pytest

import gradscope as gs
from gradscope import stats
from gradscope.backend import to_device
from gradscope.training import history as history_module
from gradscope.training.history import History, StepRecord, histogram_of
from gradscope.training.measure import start_measuring


def measure(arrays):
    return stats.settle(start_measuring([to_device(x, gs.get_device()) for x in arrays]))[0]


@pytest.mark.parametrize("size", [1, 50, 30_000])
@pytest.mark.parametrize(
    ("dtype", "scale"), [("f2", 100), ("f4", 1), ("f4", 1e36), ("f4", 1e-25), ("f8", 1e200), ("f8", 1e-200)]
)
@pytest.mark.parametrize("offset", [0, 100])
def test_statistics_are_numpys_at_any_scale(size, dtype, scale, offset):
    rng = np.random.default_rng(0)
    g = ((rng.normal(size=size) * (rng.random(size) < 0.8) + offset) * scale).astype(dtype)
    entry, x = measure([np.ones(3), g, np.zeros(5000)])[1], g.astype(float) / scale
    measured = [entry[name] / scale for name in ("norm", "mean", "std", "min", "max")]
    assert measured == pytest.approx([np.linalg.norm(x), x.mean(), x.std(), x.min(), x.max()], rel=1e-4, abs=1e-6)
    assert entry["zero_fraction"] == pytest.approx(np.mean(g == 0))
    shares, edges = histogram_of(entry)
    expected, _ = np.histogram(abs(g.astype(float)), edges)
    np.testing.assert_allclose(shares, expected / size, atol=1e-3 if size < 100 else 0.06)


@pytest.mark.parametrize("size", [8, 30_000])
def test_non_finite_elements_are_counted(size):
    g = np.ones(size)
    g[:3] = np.nan, np.inf, -np.inf
    entry = measure([g])[0]
    assert (entry["nan_count"], entry["inf_count"]) == (1, 2)
    assert entry["histogram"].sum() == pytest.approx(1 - 3 / size, abs=1e-3)


def test_the_update_ratio_belongs_to_the_step_whose_gradient_made_it(net):
    debugger = net.train(gs.GradientDebugger(net.params), 3, rate=0.05)
    trace, ratios = debugger.trace_at(1), debugger.history.series("W1")["update_ratio"]
    assert ratios[1] == pytest.approx(0.05 * np.linalg.norm(trace.gradient("W1")) / np.linalg.norm(trace.value("W1")))
    assert math.isnan(ratios[2])


def test_layers_and_watched_tensors():
    weights = [gs.tensor(np.eye(4), requires_grad=True, name=f"W{i}") for i in range(3)]
    debugger = gs.GradientDebugger(weights)
    with debugger.step():
        h = np.array([[1.0, 20, -1, -1], [-1, 20, 1, -1]])
        for W in weights[:2]:
            h = np.maximum(h @ W, 0)
        for _ in range(3):
            gate = 1 / (1 + np.exp(-(h @ weights[2])))
            h = h * gs.watch(gate, "gate")
        with gs.scope("head"):
            loss = np.sum(h)
        loss.backward()
    table = debugger.history.to_dataframe().set_index("name")
    relu, sigmoid = "h = relu after W1", "gate = sigmoid after W2"
    assert debugger.history.names("layer") == ["h = relu after W0", relu, sigmoid, "head"]
    assert (table.dead_fraction[relu], table.saturated_fraction[sigmoid]) == (0.25, 0.25)
    assert table.norm["gate"] == pytest.approx(math.hypot(*[n.grad_norm for n in debugger.trace_at(0).nodes("gate")]))
    assert (table.loss == loss.item()).all()


def test_a_convolutions_units_are_its_channels():
    model = gs.nn.Sequential(gs.nn.Conv2d(1, 4, 1), gs.nn.ReLU())
    model[0].bias.data[:] = -9, 9, 9, 9
    debugger = gs.GradientDebugger(model)
    with debugger.step():
        np.sum(model(np.ones((2, 1, 3, 3), np.float32))).backward()
    assert debugger.history.series("1 (relu)")["dead_fraction"].tolist() == [0.25]


def filled(steps, **special):
    history, entries = History(), measure([np.ones(1)])
    history.number("w", "parameter")
    for step, norm in enumerate(np.random.default_rng(0).uniform(1, 2, steps).tolist()):
        flags = {name: is_special(step) for name, is_special in special.items()}
        history.append(StepRecord(step, 1.0, 3.0 if step == 777 else norm, norm, entries=entries, **flags))
    return history


def test_thinning_keeps_spikes_failures_peaks_and_both_ends():
    history = filled(30_000, spike=lambda step: step % 997 == 5, failed=lambda step: step % 1009 < 2)
    steps = history.timeline()["step"]
    assert len(history) < 1.3 * history_module.MAX_STEPS
    assert {step for step in range(30_000) if step % 997 == 5 or step % 1009 < 2} | {0, 777, 29_999} <= set(steps)
    assert 0 < np.diff(steps).min() <= np.diff(steps).max() <= 256
    assert history.at(20_001).step == steps[steps <= 20_001][-1]
    assert history.norms.percentile(50) == pytest.approx(1.5, abs=0.03)


def test_a_run_that_always_fails_is_bounded_too(monkeypatch):
    monkeypatch.setattr(history_module, "MAX_NOTABLE_STEPS", 500)
    history = filled(20_000, failed=lambda step: True)
    assert len(history) < 3000
    assert history.failed_steps == 20_000


def test_lookups_and_displays():
    debugger = gs.GradientDebugger()
    assert debugger.history.to_dataframe().empty
    debugger.record({"<w>": np.array([1.0, -1, 3, 0])})
    shares, edges = debugger.history.histogram("<w>")
    assert (shares[-2:].tolist(), edges[-3:].tolist()) == ([0.5, 0.25], [1, 2, 4])
    assert "&lt;w&gt;" in debugger.history._repr_html_()
    assert repr(debugger) == "<GradientDebugger: 1 step, 0 findings>"
    with pytest.raises(LookupError, match="It has: <w>"):
        debugger.history.series("v")
    with pytest.raises(LookupError, match="no step 1"):
        debugger.history.at(1)


def test_a_large_model_has_norms_at_every_step_and_details_at_some_and_at_jumps():
    rng, debugger = np.random.default_rng(0), gs.GradientDebugger()
    weights = {"dense": rng.normal(size=(400, 300)), "table": np.ones((400, 300))}
    for step in range(9):
        g = np.full((400, 300), 10.0 if step == 4 else 1.0)
        debugger.record({"dense": g, "table": g.copy()}, weights=weights)
        weights["dense"] *= 1.01
        weights["table"][step] = -1
    series = debugger.history.series("dense")
    close_looks = [0, 4, 7]
    assert np.flatnonzero(np.isfinite(series["mean"])).tolist() == close_looks
    assert np.flatnonzero(np.isfinite(series["update_ratio"])).tolist() == close_looks
    np.testing.assert_allclose(series["norm"][3:5], np.array([1, 10]) * 120_000**0.5)
    np.testing.assert_allclose(series["update_ratio"][close_looks], 0.01)
    np.testing.assert_allclose(debugger.history.series("table")["update_ratio"][close_looks], 0.1)
    assert debugger.history.histogram("dense", 5).edges[-1] == 16
