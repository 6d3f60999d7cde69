import gc
import json
import re
import threading
import weakref

import ipywidgets
import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

import gradscope as gs
from gradscope.plots.style import to_png
from gradscope.widgets.inspector import show
from gradscope.widgets.listing import Listing
from gradscope.widgets.pane import Pane, parts_of
from gradscope.widgets.pictures import FlowPicture, still_picture
from gradscope.widgets.state import Inspection
from tests import programs


@pytest.fixture
def inspect():
    made = []

    def make(t, **options):
        made.append(gs.inspect(t, **options))
        return made[-1]

    yield make
    for inspector in made:
        inspector.close()


def shown(inspector):
    """Everything that the panes are given, as the JSON that is sent."""
    panes = [part for part in parts_of(inspector) if isinstance(part, Pane)]
    return json.dumps([(pane.data, pane.marks) for pane in panes], allow_nan=False, ensure_ascii=False)


def control(inspector, description):
    return next(part for part in parts_of(inspector) if getattr(part, "description", None) == description)


def row(inspector, on):
    return next(part for part in parts_of(inspector) if f"gs-on-{on}" in getattr(part, "_dom_classes", ()))


def slide(pane, value, strategy="GlobalNorm", **stale):
    """Send what the page sends for a move of a threshold."""
    asked = pane.data["answered"] + 1
    pane.dragged = {"strategy": strategy, "value": value, "subject": pane.data["subject"], "asked": asked, **stale}


def finish_check():
    for thread in threading.enumerate():
        if thread.name == "gradscope check":
            thread.join()


@pytest.mark.parametrize(
    "program",
    [programs.mlp, programs.nan_gradient, programs.awkward_names, programs.forward_only, lambda: programs.rnn(40)],
)
def test_every_node_can_be_selected(inspect, program):
    t = program()
    inspector = inspect(t)
    for node in t.nodes()[:24]:
        inspector.selection = node
        assert inspector.selection == [node]
        assert f'"node {node.id}"' in shown(inspector)
        assert str(node.id) in re.findall(r'"key": "(\d+)"', shown(inspector))


def test_selection_takes_any_keys_and_survives_a_bad_one(inspect):
    t = programs.mlp()
    inspector = inspect(t)
    inspector.selection = ["W0", re.compile("^h$")]
    assert inspector.selection == [t.node("W0"), *t.nodes("h")]
    with pytest.raises(LookupError, match="Near names: 'W"):
        inspector.selection = "W9"
    assert len(inspector.selection) == 4
    inspector.selection = None
    assert inspector.selection == []


def test_the_iteration_follows_the_selected_op(inspect):
    t = programs.rnn(100)
    inspector = inspect(t)
    inspector.iteration = 70
    assert inspector.selection == [t.nodes("h")[70]]
    inspector.selection = t.nodes("h")[20].id - 1
    assert inspector.iteration == 20
    inspector.iteration = 99
    assert inspector.selection == [t.node(t.nodes("h")[99].id - 1)]
    with pytest.raises(ValueError, match="from 0 to 99"):
        inspector.iteration = 100


def test_a_check_finds_the_wrong_rule_and_paints_it(inspect):
    t = programs.mlp(programs.wrong_tanh())
    inspector = inspect(t)
    assert inspector.check("z").passed
    assert {check.node for check in inspector.check().failed} == {node.id for node in t.nodes("h")}
    assert inspector.color == "verdict"
    assert shown(inspector).count('"verdict": "fail"') == 3
    assert "worst elements" in shown(inspector)


def test_a_wrong_rule_spoils_the_path_to_every_parameter_before_it(inspect):
    t = programs.mlp(programs.wrong_tanh(), layers=2)
    inspector = inspect(t)
    path = inspector.state.path_of(inspector.findings[0])
    assert {t.node(i).name for i in path} == {"W0", "W1", "z", "h"}


def test_the_six_controls_are_the_config(inspect):
    inspector = inspect(programs.mlp())
    inspector.config = gs.GradCheckConfig.precise()
    assert inspector.config == gs.GradCheckConfig.precise()
    typed = {"eps": 1e-5, "rtol": 0.1, "atol": 0.2, "double_precision": False, "max_elements": "7", "seed": ""}
    for name, value in typed.items():
        control(inspector, name).value = value
    assert inspector.config == gs.GradCheckConfig(1e-5, 0.1, 0.2, False, 7, None)


@pytest.mark.parametrize(("name", "value"), [("eps", -1.0), ("max_elements", "many")])
def test_a_bad_setting_shows_in_the_widget(inspect, name, value):
    inspector = inspect(programs.mlp())
    control(inspector, name).value = value
    control(inspector, "Check all").click()
    assert re.search(f'"text": "{name} must be[^"]*", "tone": "bad"', shown(inspector))
    assert inspector.check_result is None


def test_a_cancelled_check_stops_and_leaves_no_result(inspect):
    started, resume, calls = threading.Event(), threading.Event(), []

    def forward(z):
        if threading.current_thread() is not threading.main_thread():
            calls.append(started.set())
            resume.wait(60)
        return np.tanh(z)

    inspector = inspect(programs.mlp(gs.custom_op(forward, lambda grad, out, z: grad * (1 - out**2))))
    control(inspector, "Check all").click()
    assert started.wait(60) and control(inspector, "Check all").disabled
    control(inspector, "Cancel").click()
    resume.set()
    finish_check()
    assert inspector.check_result is None and not control(inspector, "Check all").disabled
    assert len(calls) < 60


@pytest.mark.parametrize(
    "name", ["GlobalNorm", "PerTensorNorm", "ValueClip", "UnitwiseClip", "Adaptive", "AutoClip", "ZClip"]
)
def test_every_strategy_has_a_slider_and_code_that_does_the_same(inspect, name):
    t = programs.mlp()
    inspector = inspect(t)
    pane = row(inspector, "parameters")
    slide(pane, str(10 ** pane.data["choices"][name]["decades"][0]), name)
    assert pane.data["strategy"] == name
    assert type(inspector.clip).__name__ == name
    namespace = {"gs": gs, "params": {"w": gs.tensor(1.0, requires_grad=True)}}
    exec(inspector.clip_code, namespace)
    assert namespace["debugger"].clip == inspector.clip
    assert inspector.clipping == gs.replay(t, clip=inspector.clip).clipping


@pytest.mark.parametrize("chosen", [slice(None), slice(5, 30), slice(7, 8)])
def test_a_node_clip_acts_on_the_selection_and_reset_undoes_it(inspect, chosen):
    t = programs.rnn(40)
    inspector, nodes = inspect(t), t.nodes("h")[chosen]
    inspector.selection = nodes
    slide(row(inspector, "nodes"), "0.01")
    assert max(inspector.replayed.node(node).grad_norm for node in nodes) == pytest.approx(0.01)
    assert min(node.grad_norm for node in nodes) > 1
    namespace = {"gs": gs, "params": None}
    exec(inspector.clip_code, namespace)
    assert len(inspector.clip_code) < 200
    assert gs.replay(t, node_clips=namespace["debugger"].node_clips).clipping == inspector.clipping
    control(inspector, "Reset").click()
    assert inspector.replayed is t and inspector.node_clips == {}


def test_one_node_of_a_clipped_name_can_have_another_clip_or_none(inspect):
    t = programs.mlp()
    inspector = inspect(t)
    pane = row(inspector, "nodes")
    first, second, third = (node.id for node in t.nodes("h"))
    inspector.node_clips, inspector.selection = {"h": gs.GlobalNorm(0.5)}, second
    slide(pane, "0.25")
    assert pane.data["value"] == 0.25
    slide(pane, None)
    assert inspector.node_clips == dict.fromkeys([first, third], gs.GlobalNorm(0.5))


def test_the_end_of_a_drag_does_not_outlive_a_later_click(inspect):
    inspector = inspect(programs.mlp())
    nodes, parameters = row(inspector, "nodes"), row(inspector, "parameters")
    inspector.selection = "W0"
    subjects = nodes.data["subject"], parameters.data["subject"]
    inspector.selection = "W1"
    slide(nodes, "0.01", subject=subjects[0])
    control(inspector, "Reset").click()
    slide(parameters, "0.01", subject=subjects[1])
    assert inspector.node_clips == {} and inspector.clip is None


@pytest.mark.parametrize(("typed", "remedy"), [("-1", "above 0"), ("nan", "above 0"), ("lots", "a number")])
def test_a_bad_threshold_shows_in_the_widget_and_keeps_the_clip(inspect, typed, remedy):
    inspector = inspect(programs.mlp())
    inspector.clip = gs.GlobalNorm(0.5)
    slide(row(inspector, "parameters"), typed)
    assert f"max_norm must be {remedy}" in shown(inspector)
    assert inspector.clip == gs.GlobalNorm(0.5) and row(inspector, "parameters").data["value"] == 0.5


def test_a_clip_that_fails_changes_nothing(inspect):
    inspector = inspect(programs.nan_gradient())
    slide(row(inspector, "parameters"), "0.01")
    assert "finite" in shown(inspector) and inspector.clip is None
    with pytest.raises(TypeError, match="clipping strategy"):
        inspector.clip = 1.0


def test_a_baseline_gives_the_change_at_each_node(inspect):
    now, then = (programs.traced(lambda w, k=k: np.sum(w * k), w=[1.0]) for k in (20.0, 4.0))
    inspector = inspect(now, baseline=then)
    inspector.selection = "w"
    assert inspector.color == "change"
    assert "×5" in shown(inspector) and "was 4 in the baseline and is 20 here" in shown(inspector)


def test_a_trace_with_no_backward_pass_says_so_and_an_empty_one_is_refused(inspect):
    inspector = inspect(programs.forward_only())
    assert not inspector.findings.gradients_examined
    assert "call loss.backward()" in shown(inspector)
    with gs.trace() as empty:
        pass
    with pytest.raises(gs.GradscopeError, match="Wrap the parameters"):
        gs.inspect(empty)


def test_a_loaded_trace_can_be_inspected(inspect, tmp_path):
    gs.save(programs.rnn(50), tmp_path / "rnn.gradscope")
    inspector = inspect(gs.load(tmp_path / "rnn.gradscope"))
    inspector.iteration, inspector.clip = 7, gs.GlobalNorm(0.1)
    assert "np.tanh(x @ U + h @ W)" in shown(inspector) and inspector.check().passed


def test_display_adds_the_findings_and_a_picture_for_a_saved_notebook():
    InteractiveShell.instance()
    t = programs.nan_gradient()
    try:
        with capture_output() as captured:
            show(t).close()
    finally:
        InteractiveShell.clear_instance()
    widget, findings, picture = (output.data for output in captured.outputs)
    assert widget["text/plain"] == "<Inspector: 5 nodes, 1 parameter, 1 backward pass>"
    assert findings["text/plain"] == repr(gs.diagnose(t))
    assert "image/png" in picture


@pytest.mark.parametrize("color", ["size", "gain", "zeros", "verdict", "change"])
def test_the_saved_picture_can_be_drawn_in_every_colouring(inspect, color):
    inspector = inspect(programs.mlp(layers=1), baseline=programs.mlp(layers=1))
    inspector.color = color
    assert to_png(still_picture(inspector.state)).startswith(b"\x89PNG")


def test_a_redrawn_flow_is_the_same_picture_as_a_fresh_one():
    state = Inspection(programs.mlp())
    reused, seen = FlowPicture(state, 400, "light"), set()
    for limit in (1.0, 1.2, 1e-6, None):
        state.set_clips(limit and gs.GlobalNorm(limit), None)
        png = reused.draw(state)["png"]
        assert png == FlowPicture(state, 400, "light").draw(state)["png"] and png not in seen
        seen.add(png)


def test_a_line_that_calls_a_function_stands_for_the_ops_inside():
    t = programs.nan_gradient()
    state = Inspection(t)
    state.diagnose()
    listing = Listing(state.folding)
    rows = {row["text"].strip(): row for row in listing.files(state.painter)[0]["lines"]}
    call = rows["loss = loss_of(*params.values())"]
    assert listing.lines[0][call["number"]] == state.folding.ops
    assert (0, call["number"]) in listing.lines_of(state.folding.ops)
    assert [text for text, row in rows.items() if row.get("finding")] == ["distance = np.sqrt(square)"]


def test_closing_frees_the_trace_and_every_widget():
    before = set(ipywidgets.widgets.widget._instances)
    t = programs.mlp()
    inspector, alive = gs.inspect(t), weakref.ref(t.recording)
    inspector.clip = gs.GlobalNorm(0.1)
    control(inspector, "Check all").click()
    finish_check()
    inspector.close()
    del t
    gc.collect()
    assert alive() is None
    assert set(ipywidgets.widgets.widget._instances) <= before
    with pytest.raises(gs.GradscopeError, match="was closed"):
        inspector.selection = 0


def test_trying_a_clip_leaves_the_traces_own_at_the_thresholds_of_their_step(inspect):
    a, b = (gs.tensor([1.0], requires_grad=True) for _ in range(2))
    debugger = gs.GradientDebugger({"a": a, "b": b}, node_clips={"a": gs.Adaptive(momentum=0.5)})
    for scale in (1, 10, 100, 1000):
        with debugger.step():
            np.sum((a + b) * scale).backward()
        a.zero_grad()
        b.zero_grad()
    inspector = inspect(debugger.trace_at(1))
    inspector.node_clips = inspector.node_clips | {"b": gs.GlobalNorm(0.5)}
    assert inspector.replayed.gradient("a") == pytest.approx([1.5])
    assert inspector.replayed.gradient("b") == pytest.approx([0.5])


def test_the_code_for_a_one_sided_clip_runs(inspect):
    inspector, namespace = inspect(programs.mlp()), {"gs": gs, "params": None}
    inspector.clip = gs.ValueClip(-np.inf, 0.1)
    exec(inspector.clip_code, namespace)
    assert namespace["debugger"].clip == inspector.clip


def test_a_check_or_a_node_of_another_program_is_refused(inspect):
    inspector = inspect(programs.mlp())
    with gs.trace() as other:
        np.sum(np.cosh(gs.tensor([1.0], requires_grad=True))).backward()
    with pytest.raises(gs.GradscopeError, match="another trace"):
        inspector.check_result = gs.check_nodes(other)
    with pytest.raises(gs.GradscopeError, match="another trace"):
        inspector.selection = other.node(1)
    assert inspector.check_result is None
    inspector.selection = programs.mlp().node(1)
    assert inspector.selection == [inspector.trace.node(1)]


def test_an_inspector_says_when_its_trace_has_grown(inspect):
    w = gs.tensor([1.0], requires_grad=True)
    with gs.trace() as t:
        np.sum(w * w).backward()
        inspector = inspect(t)
        np.sum(np.exp(w)).backward()
    with pytest.raises(gs.GradscopeError, match="has grown"):
        inspector.clip = gs.GlobalNorm(1.0)
