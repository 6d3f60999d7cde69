import gc
import time
import weakref

import numpy as np
import pytest

import gradscope as gs
from gradscope.widgets.dashboard import Dashboard
from tests.training.models import Network


@pytest.fixture
def net():
    return Network()


@pytest.fixture
def debugger(net):
    return net.train(gs.GradientDebugger(net.params), 40)


@pytest.fixture
def dashboard(debugger):
    dashboard = Dashboard(debugger)
    yield dashboard
    dashboard.close()


def text_of(widget):
    own = widget.value if isinstance(getattr(widget, "value", None), str) else ""
    return own + "".join(map(text_of, getattr(widget, "children", ())))


def test_the_clip_control_suggests_a_threshold_and_says_what_it_would_clip(debugger, dashboard):
    norms, control = debugger.history.timeline()["global_norm"], dashboard.clip_control
    assert debugger.clip is None
    control.slider.chosen = [np.log10(np.median(norms)), 0]
    assert debugger.clip.max_norm == pytest.approx(np.median(norms), rel=0.01)
    assert f"would clip {np.mean(norms > debugger.clip.max_norm):.0%}" in text_of(dashboard)
    control.suggest.click()
    assert debugger.clip.max_norm == pytest.approx(np.percentile(norms, 95), rel=0.05)
    control.off.click()
    assert debugger.clip is None


def test_showing_a_learning_strategy_does_not_replace_it(net, debugger, dashboard):
    strategy = debugger.clip = gs.Adaptive()
    debugger.run(lambda i: net.backward(100.0**i), 4).wait()
    dashboard.refresh()
    assert debugger.clip is strategy
    assert 10**dashboard.clip_control.slider.position == pytest.approx(debugger.history[-1].threshold)


def test_the_step_slider_opens_kept_traces(debugger, dashboard):
    dashboard.step_picker.slider.chosen = [2, 0]
    assert dashboard.step_picker.inspector.trace is debugger.trace_at(34)
    assert dashboard.inspect(-1).trace is debugger.trace_at(39)
    assert dashboard.step_picker.slider.position == 7


def test_a_loop_outside_a_notebook_is_shown_to_its_end_without_drawing_each_step(net, debugger, dashboard):
    frames = []
    dashboard._picture.observe(frames.append, "value")
    net.train(debugger, 60)
    deadline = time.monotonic() + 60
    while "<b>100</b>" not in text_of(dashboard) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert "<b>100</b>" in text_of(dashboard)
    assert len(frames) < 30


@pytest.mark.parametrize("value", [0.0, 1e-300, 1e300, np.nan])
def test_odd_runs_and_names_are_shown_without_error(value):
    debugger = gs.GradientDebugger(on_nonfinite="record")
    debugger.record({"<script>$x^": np.array([value])}, loss=value)
    dashboard = Dashboard(debugger)
    assert "gs-notice gs-bad" not in text_of(dashboard)
    assert "<script>" not in dashboard._findings.value
    assert dashboard._picture.value[:4] == b"\x89PNG"
    dashboard.close()


def test_an_error_in_drawing_is_shown_and_training_goes_on(net, debugger, dashboard, monkeypatch):
    monkeypatch.setattr(dashboard, "_draw", lambda debugger: 1 / 0)
    run = debugger.run(lambda i: net.backward(), 3)
    assert run.wait()
    assert run.status == "finished"
    assert "ZeroDivisionError" in text_of(dashboard)


def test_closing_frees_the_debugger(net):
    debugger = net.train(gs.GradientDebugger(net.params), 2)
    dashboard, reference = Dashboard(debugger), weakref.ref(debugger)
    assert repr(dashboard) == "<Dashboard: 2 steps, 0 findings>"
    dashboard.close()
    del debugger
    gc.collect()
    assert reference() is None
