import numpy as np
import pytest
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

import gradscope as gs
from gradscope.plots.history import HistoryFigure
from gradscope.plots.history_panels import MEASURES
from gradscope.plots.palette import NON_FINITE
from gradscope.plots.style import to_png


@pytest.fixture(scope="module")
def debugger():
    debugger = gs.GradientDebugger(clip=gs.GlobalNorm(50), on_nonfinite="skip")
    for step in range(600):
        size = {101: 100.0, 303: np.nan}.get(step, 1.0)
        debugger.record({"$a^": np.full(4, size), "b": np.ones(1)}, loss=1 / (step + 1))
    return debugger


def test_the_norm_is_drawn_against_the_threshold_on_the_given_axes(debugger):
    figure = Figure()
    assert gs.plot_history(debugger, ax=figure.add_subplot()) is figure
    (ax,) = figure.axes
    lines = {line.get_label(): line for line in ax.lines}
    assert set(lines["threshold"].get_ydata()) == {50}
    assert (list(lines["spike"].get_xdata()), list(lines["not finite"].get_xdata())) == ([101], [303])
    assert ax.get_ylim()[1] >= 200


def test_a_lone_failure_shows_in_the_heat_map(debugger):
    (cells,) = gs.plot_history(debugger).axes[2].images
    failed = (abs(cells.get_array() - 255 * np.array(to_rgba(NON_FINITE))) < 2).all(axis=-1)
    assert np.argwhere(failed).tolist() == [[0, 303 * cells.get_array().shape[1] // 600]]


def test_one_figure_serves_every_measure(debugger):
    figure = HistoryFigure(500)
    pictures = {to_png(figure.show(debugger.history, measure, "b", 50)) for measure in MEASURES}
    assert len(pictures) == len(MEASURES)


def test_an_empty_run_says_so():
    figure = gs.plot_history(gs.GradientDebugger())
    assert [text.get_text() for ax in figure.axes for text in ax.texts] == ["No steps yet"] * 4
    assert to_png(figure)


def test_many_parameters_get_few_labels():
    debugger = gs.GradientDebugger()
    debugger.record({f"layer{i}": np.full(1, 0.9**i) for i in range(500)})
    assert 5 < len(gs.plot_history(debugger).axes[2].get_yticks()) < 15


def test_a_trace_is_refused():
    with pytest.raises(TypeError, match="plot_flow"):
        gs.plot_history(gs.trace())


@pytest.mark.filterwarnings("error")
def test_a_users_grid_keeps_its_layout():
    figure, debugger = Figure(layout="constrained"), gs.GradientDebugger()
    debugger.record({"w": np.ones(1)})
    ax = figure.subplots(1, 3)[1]
    to_png(gs.plot_history(debugger, ax=ax))
    assert ax.get_position().width > 0.2
