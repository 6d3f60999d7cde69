"""Each interaction with the inspector, in a real JupyterLab."""

import contextlib
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.lab import Notebook, drag, node, open_tab
from tests.programs import AWKWARD

pytestmark = pytest.mark.browser

QUICKSTART = Path(__file__).parents[2] / "notebooks" / "01-quickstart.ipynb"
SETUP = "%load_ext gradscope\nimport gc, time, weakref, numpy as np, gradscope as gs\nfrom tests.programs import *"


@pytest.fixture(scope="module")
def shared(browser, server):
    """One notebook for many tests, since starting a kernel takes most of a test's time."""
    with contextlib.closing(Notebook(browser, server).open(SETUP, "v = gs.inspect(make()); v", "other")) as notebook:
        notebook.run(0)
        yield notebook


@pytest.fixture
def inspect(shared):
    def show(program):
        shared.execute(f"make = lambda: {program}")
        inspector = shared.run(1).locator(".gradscope")
        expect(inspector.locator(".gs-flow img")).to_be_visible()
        expect(inspector.locator(".gs-summary")).not_to_contain_text("Diagnosing")
        return inspector

    yield show
    errors, shared.errors[:] = list(shared.errors), []
    assert errors == []


def title(inspector):
    return inspector.locator(".gradscope-details h3")


def test_the_quickstart_from_trace_to_clip(lab):
    lab.open(copy_of=QUICKSTART)
    for index in (1, 3, 5):
        output = lab.run(index)
    inspector = output.locator(".gradscope")
    expect(inspector.locator(".gs-flow img")).to_be_visible()
    expect(output.locator(".gradscope-fallback")).to_be_hidden()
    expect(output.locator(".jp-RenderedImage")).to_be_hidden()
    assert len({shape.get_attribute("style") for shape in inspector.locator(".gs-op-node").all()}) > 5

    node(inspector, "squash").nth(1).click()
    for text in ("node 18", "squash", "In[2] line 19", "h = squash(z)", "(128, 96)", "Value", "Gradient", "std"):
        expect(inspector.locator(".gradscope-details")).to_contain_text(text)

    open_tab(inspector, "Check")
    inspector.get_by_label("max_elements").fill("17")
    inspector.get_by_role("button", name="Check selection").click()
    expect(inspector.locator(".gs-check .gs-card")).to_contain_text("of 17 elements")
    expect(inspector.locator(".gs-check img")).to_be_visible()
    expect(inspector.locator('[data-node="18"] .gs-verdict-fail')).to_be_visible()

    open_tab(inspector, "Clip")
    flow, clipped = inspector.locator(".gs-flow img"), inspector.locator(".gs-clip tbody tr", has_text="yes")
    for row, rows in ((".gs-on-nodes", 1), (".gs-on-parameters", 13)):
        before = flow.get_attribute("src")
        drag(inspector.locator(row).get_by_role("slider"), 0.99, 0.1)
        expect(clipped).to_have_count(rows)
        expect(flow).not_to_have_attribute("src", before)
    expect(inspector.locator(".gs-clip .gs-code")).to_contain_text("node_clips={18: gs.GlobalNorm(")
    inspector.locator(".gs-on-parameters").get_by_label("Strategy").select_option("ValueClip")
    exact = inspector.locator(".gs-on-parameters").get_by_label("Exact threshold")
    for typed, pane, text in (("0.125", ".gs-clip .gs-code", "max=0.125"), ("-1", ".gs-error", "must be above 0")):
        exact.fill(typed)
        exact.press("Enter")
        expect(inspector.locator(pane)).to_contain_text(text)
    expect(exact).to_have_value("0.125")
    inspector.locator(".gs-on-parameters").get_by_role("button", name="Off").click()
    expect(clipped).to_have_count(1)
    inspector.get_by_role("button", name="Reset").click()
    expect(clipped).to_have_count(0)


def test_selecting_by_mouse_keyboard_link_plot_line_and_search(inspect, shared):
    inspector, keys = inspect("mlp()"), shared.page.keyboard
    selected, details = inspector.locator(".gs-node.gs-selected"), inspector.locator(".gradscope-details")
    node(inspector, "tanh").first.click()
    expect(title(inspector)).to_have_text("h")
    for key, name in (("ArrowDown", "z"), ("ArrowLeft", "W1"), ("ArrowRight", "z"), ("ArrowUp", "h")):
        keys.press(key)
        expect(title(inspector)).to_have_text(name)
    node(inspector, "W2").click(modifiers=["Shift"])
    expect(title(inspector)).to_have_text("2 nodes")
    assert shared.execute("print([node.name for node in v.selection])") == "['W2', 'h']"
    keys.press("Escape")
    expect(selected).to_have_count(0)

    details.get_by_role("button", name="W1").click()
    details.get_by_role("button", name="z").click()
    expect(details).to_contain_text("node 6")
    plot = inspector.locator(".gs-flow-axes")
    plot.click(position={"x": plot.bounding_box()["width"] - 3, "y": 20})
    expect(title(inspector)).to_have_text("loss")

    open_tab(inspector, "Source")
    inspector.locator(".gs-line", has_text="z = h @ W").click()
    expect(selected).to_have_text([re.compile("z matmul")] * 3)
    expect(inspector.locator(".gs-line.gs-selected")).to_have_count(1)
    line = inspector.locator(".gs-line", has_text="np.sum(h * h)").get_attribute("data-line")
    for query, found in (("tanh", ["h tanh"] * 3), ("w0", ["W0"]), (f"line {line}", ["multiply"])):
        inspector.locator(".gs-viewport").press("/")
        keys.type(query)
        keys.press("Enter")
        expect(selected).to_contain_text(found)

    shared.execute("v.selection = 'loss'")
    expect(selected).to_contain_text("loss")


def test_pan_zoom_fit_and_colours(inspect, shared):
    inspector = inspect("mlp(layers=10)")
    drawing, viewport = inspector.locator(".gs-drawing"), inspector.locator(".gs-viewport")
    height = drawing.bounding_box()["height"]
    inspector.get_by_role("button", name="Zoom in").click()
    viewport.press("+")
    viewport.hover()
    shared.page.keyboard.down("Control")
    shared.page.mouse.wheel(0, -100)
    shared.page.keyboard.up("Control")
    shared.page.wait_for_function("([e, h]) => e.clientHeight > 1.8 * h", arg=[drawing.element_handle(), height])

    shared.execute("v.selection = 'W0'")
    expect(title(inspector)).to_have_text("W0")
    left = drawing.bounding_box()["y"]
    drag(viewport, 0.5, 0.5, down=-60)
    assert drawing.bounding_box()["y"] == pytest.approx(left - 60, abs=2)
    assert shared.execute("print(len(v.selection))") == "1"
    inspector.get_by_role("button", name="Fit").click()
    assert drawing.bounding_box()["height"] <= viewport.bounding_box()["height"]

    inspector.get_by_label("Colour by").select_option("zeros")
    expect(inspector.locator(".gs-legend")).to_contain_text("100%")
    expect(node(inspector, "loss").locator(".gs-value")).to_have_text("0%")


def test_a_long_loop_is_one_box_with_a_slider(inspect, shared):
    inspector = inspect("rnn(1000)")
    shared.execute("v.selection = None")
    node(inspector, "×1000").dblclick()
    expect(node(inspector, "iterations 1–999")).to_be_visible()
    node(inspector, "iterations 1–999").locator(".gs-toggle").click()
    expect(node(inspector, "iterations 2–999")).to_be_visible()
    drag(inspector.get_by_label("Iteration", exact=True), 0.01, 1.0)
    expect(node(inspector, "iterations 0–998")).to_be_visible()
    expect(title(inspector)).to_have_text("h")
    assert shared.execute("print(v.selection == v.trace.nodes('h')[-1:])") == "True"
    expect(inspector.locator(".gs-loop polyline")).to_have_attribute("points", re.compile(r"^0 .* 999 "))
    node(inspector, "×1000").click()
    expect(title(inspector)).to_contain_text("for x in")
    inspector.locator(".gs-viewport").press("Enter")
    expect(inspector.locator(".gs-op-node")).to_have_count(1)


def test_a_selection_inside_a_folded_box_is_scrolled_into_sight(inspect, shared):
    inspector = inspect("transformer(3)")
    shared.execute("v.iteration = 1")
    expect(inspector.locator(".gs-op-node.gs-selected")).to_be_in_viewport()


def test_a_finding_is_selected_with_its_path(inspect):
    inspector = inspect("nan_gradient()")
    expect(title(inspector)).to_have_text("distance")
    expect(inspector.locator(".gradscope-details .gs-card")).to_contain_text("nan_gradient")
    expect(inspector.locator(".gs-non-finite polygon")).to_have_count(4)
    inspector.locator(".gs-viewport").press("Escape")
    expect(inspector.locator(".gs-edge.gs-on-path")).to_have_count(0)
    inspector.locator(".gs-finding").click()
    expect(inspector.locator(".gs-edge.gs-on-path")).to_have_count(3)

    open_tab(inspector, "Clip")
    inspector.locator(".gs-on-parameters").get_by_role("slider").click()
    expect(inspector.locator(".gs-error")).to_contain_text("finite")


def test_names_stay_text(inspect):
    inspector = inspect("awkward_names()")
    inspector.locator(".gs-parameter-node").first.click()
    expect(title(inspector)).to_have_text(AWKWARD)
    expect(inspector.locator("img[src=x]")).to_have_count(0)


def test_a_check_shows_progress_and_can_be_cancelled(inspect, shared):
    shared.execute("pause = 0")
    slow = "gs.custom_op(lambda z: time.sleep(pause) or np.tanh(z), lambda g, out, z: g * (1 - out**2))"
    inspector = inspect(f"mlp({slow}, layers=8)")
    shared.execute("pause = 0.3")
    open_tab(inspector, "Check")
    inspector.get_by_role("button", name="Check all").click()
    expect(inspector.locator(".gs-running .progress-bar")).not_to_have_attribute("style", re.compile(r"width: 0%"))
    inspector.get_by_role("button", name="Cancel").click()
    expect(inspector.get_by_role("button", name="Check all")).to_be_enabled()
    assert shared.execute("print(v.check_result)") == "None"


def test_dragging_skips_stale_thresholds(inspect, shared):
    shared.execute("passes, pause = [], 0")
    slow = "gs.custom_op(np.tanh, lambda g, out, z: passes.append(time.sleep(pause)) or g * (1 - out**2))"
    inspector = inspect(f"mlp({slow}, layers=1)")
    shared.execute("v.selection, pause = 'loss', 2; passes.clear()")
    open_tab(inspector, "Clip")
    expect(inspector.locator(".gs-on-nodes")).to_contain_text("loss")
    drag(inspector.locator(".gs-on-nodes").get_by_role("slider"), 0.99, -0.05, steps=30)
    expect(inspector.locator(".gs-clip .gs-code")).to_contain_text("max_norm=0.001)")
    assert int(shared.execute("print(len(passes))")) < 15


def test_only_a_drag_changes_a_threshold(inspect, shared):
    inspector = inspect("mlp()")
    open_tab(inspector, "Clip")
    shared.execute("v.clip = gs.ZClip(); v.selection = 'h'; v.clip = gs.GlobalNorm(0.12345); v.selection = 'W1'")
    expect(inspector.locator(".gs-on-nodes")).to_contain_text("W1")
    node(inspector, "loss").click()
    expect(inspector.locator(".gs-on-nodes")).to_contain_text("loss")
    assert shared.execute("print(v.clip, v.node_clips)") == "GlobalNorm(max_norm=0.12345) {}"
    shared.execute("v.clip = gs.ValueClip(-0.3, 0.7); v.clip = None")
    node(inspector, "W2").click()
    expect(inspector.locator(".gs-on-nodes")).to_contain_text("W2")
    assert shared.execute("print(v.clip, v.node_clips)") == "None {}"


def test_two_inspectors_are_apart_and_a_rerun_frees_the_trace(inspect, shared):
    first = inspect("mlp()")
    shared.execute("other = gs.inspect(mlp(wrong_tanh()), baseline=mlp()); alive = weakref.ref(v.trace)")
    second = shared.run(2).locator(".gradscope")
    expect(second.get_by_label("Colour by")).to_have_value("change")
    node(second, "W1").click()
    node(first, "W2").click()
    expect(title(first)).to_have_text("W2")
    expect(title(second)).to_have_text("W1")
    inspect("mlp()")
    assert shared.execute("gc.collect(); print(alive(), other.selection[0].name)") == "None W1"


def test_the_dark_theme_and_a_narrow_window(inspect, shared):
    inspector, size = inspect("transformer()"), shared.page.viewport_size
    try:
        shared.set_theme("dark")
        shared.page.set_viewport_size({"width": 600, "height": 900})
        expect(inspector).to_have_attribute("data-theme", "dark")
        expect(inspector.locator(".gs-flow .gs-for-dark")).to_be_visible()
        whole, graph, side = (box.bounding_box() for box in (inspector, *inspector.locator(".gs-body > *").all()))
        assert side["y"] >= graph["y"] + graph["height"] - 1
        assert side["width"] <= whole["width"] and whole["x"] + whole["width"] <= 600
    finally:
        shared.page.set_viewport_size(size)
        shared.set_theme("light")


def test_notebook_7_the_cell_magic_and_a_trace_as_a_cells_result(lab):
    cell = "%%gradscope\nw = gs.tensor([1.0, 2.0], requires_grad=True)\nh = np.tanh(w)\nnp.sum(h).backward()"
    lab.open(SETUP, cell, "t = mlp()\nt", app="notebook").run(0)
    inspector = lab.run(1).locator(".gradscope")
    node(inspector, "tanh").click()
    expect(inspector.locator(".gradscope-details")).to_contain_text("In[2] line 3")

    lab.run(2)
    lab.execute("alive = weakref.ref(t)")
    expect(lab.run(2).locator(".gs-flow img")).to_be_visible()
    assert lab.execute("gc.collect(); print(alive(), _ is t)") == "None True"
