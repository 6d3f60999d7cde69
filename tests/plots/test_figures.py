import re
import subprocess
import sys

import numpy as np
import pytest
from matplotlib import rc_context
from matplotlib.figure import Figure

import gradscope as gs
from gradscope.plots.flow import MAX_POINTS, thinned
from gradscope.plots.style import THEMES, to_png
from gradscope.widgets.assets import stylesheet
from tests import programs

AWKWARD_TRACES = {
    "500 layers": lambda: programs.mlp(layers=500),
    "NaN": programs.nan_gradient,
    "zeros": lambda: programs.traced(lambda w: np.sum(w * 0) * 0, w=[1.0]),
    "extremes": lambda: programs.traced(lambda w: w * 1e-310 * 1e-308 * 1e308, w=1.0),
    "no op": lambda: programs.traced(lambda w: w, w=1.0),
    "no backward": programs.forward_only,
    "names": programs.awkward_names,
}


def lines_of(figure):
    return {line.get_label(): line for line in figure.axes[0].lines}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("plot", ["plot_flow", "plot_graph"])
@pytest.mark.parametrize("name", AWKWARD_TRACES)
def test_awkward_traces_draw_without_a_warning(plot, name):
    assert to_png(getattr(gs, plot)(AWKWARD_TRACES[name]())).startswith(b"\x89PNG")


@pytest.mark.filterwarnings("error")
def test_plots_leave_room_in_a_constrained_grid():
    figure = Figure(layout="constrained")
    axes = figure.subplots(1, 3)
    gs.plot_graph(programs.mlp(), ax=axes[0])
    to_png(gs.plot_flow(programs.mlp(), ax=axes[2]))
    assert axes[2].get_position().width > 0.15


@pytest.mark.parametrize("plot", ["plot_flow", "plot_graph"])
def test_given_axes_are_drawn_on_and_bad_input_is_refused(plot):
    plot, figure = getattr(gs, plot), Figure()
    left, right = figure.subfigures(1, 2)[0].subplots(1, 2)
    assert plot(programs.mlp(), ax=right) is figure
    assert right.has_data() and not left.has_data()
    with pytest.raises(gs.GradscopeError, match="one matplotlib Axes"):
        plot(programs.mlp(), ax=[left, right])
    with pytest.raises(TypeError, match="needs a trace"):
        plot({})


def test_the_flow_shows_every_norm_and_the_baselines():
    t, baseline = programs.mlp(), programs.mlp(programs.wrong_tanh())
    lines = lines_of(gs.plot_flow(t, baseline=baseline))
    np.testing.assert_allclose(lines["parameters"].get_ydata(), [t.node(f"W{i}").grad_norm for i in range(3)])
    for label, trace in (("ops", t), ("baseline", baseline)):
        np.testing.assert_allclose(lines[label].get_ydata(), [node.grad_norm for node in trace.nodes() if node.inputs])


def test_the_flow_marks_what_a_logarithm_cannot_show():
    assert lines_of(gs.plot_flow(programs.nan_gradient()))["NaN or inf"].get_xdata().tolist() == [0, 1]
    assert lines_of(gs.plot_flow(AWKWARD_TRACES["zeros"]()))["≈ 0"].get_xdata().tolist() == [0, 1]
    assert "No backward pass" in gs.plot_flow(programs.forward_only()).axes[0].texts[0].get_text()


def test_the_flow_does_not_bridge_gradients_that_are_not_finite():
    t = programs.traced(lambda v, w: np.sum(v * 2) + np.sum(np.sqrt(w * w)), v=[1.0], w=[0.0])
    heights = lines_of(gs.plot_flow(t))["ops"].get_ydata()
    assert np.isnan(heights).tolist() == [False, False, True, False, False, False]


def test_thinning_keeps_a_lone_spike_and_dip():
    y = np.ones(100_001)
    y[[777, 100_000]] = 1e9, 1e-9
    x, kept = thinned(np.arange(len(y)), y)
    assert len(x) <= MAX_POINTS
    assert (x[kept.argmax()], x[kept.argmin()]) == (777, 100_000)


def test_a_long_flow_is_a_band_that_reaches_its_extremes():
    t = programs.rnn(400)
    norms = [node.grad_norm for node in t.nodes() if node.inputs]
    heights = gs.plot_flow(t).axes[0].collections[-1].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == pytest.approx((min(norms), max(norms)))


def test_an_unknown_colouring_is_refused():
    with pytest.raises(ValueError, match="'size', 'gain', 'zeros'"):
        gs.plot_graph(programs.mlp(), color="rainbow")


def test_plots_need_neither_pyplot_nor_widgets():
    code = (
        "import sys, gradscope as gs; from tests.programs import mlp; t = mlp(); gs.plot_flow(t); gs.plot_graph(t); "
        "assert not {'matplotlib.pyplot', 'ipywidgets'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.filterwarnings("ignore:Glyph")
def test_the_graph_takes_missing_characters_from_the_users_fonts():
    # DejaVu Sans has Hebrew, and its monospaced sibling has not.
    t = programs.traced(lambda w: np.sum(w), אב=[1.0])
    pictures = []
    for family in ("DejaVu Sans Mono", "DejaVu Sans"):
        with rc_context({"font.family": [family]}):
            pictures.append(to_png(gs.plot_graph(t)))
    assert pictures[0] != pictures[1]


@pytest.mark.parametrize("role", ["muted", "accent", "good", "warning", "bad"])
def test_figures_have_the_colours_of_the_stylesheet(role):
    light_and_dark = re.findall(rf"--gs-{role}: (#\w+);", stylesheet("theme.css"))
    assert light_and_dark == [getattr(THEMES[name], role) for name in ("light", "dark")]
