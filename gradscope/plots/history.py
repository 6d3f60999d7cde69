"""The picture of a training run."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gradscope.errors import ArgumentTypeError
from gradscope.plots.history_panels import DEFAULT_MEASURE, HeatPanel, HistogramPanel, LossPanel, NormPanel
from gradscope.plots.style import LIGHT, Theme, axes_or_new, new_figure
from gradscope.training import GradientDebugger
from gradscope.training.history import History

# In CSS pixels. The margins are around each panel: left, bottom, right, top.
_PANEL_HEIGHT = 216
_MARGINS = 62, 42, 28, 32
_ROOM_FOR_NAMES = 122
_NARROW = 760


class HistoryFigure:
    """Global norm and heat map beside loss and histograms, or in a narrow space one below the other."""

    def __init__(self, width: int, theme: Theme = LIGHT, *, caption_height: int = 0) -> None:
        columns = 1 if width < _NARROW else 2
        height = _PANEL_HEIGHT * 4 // columns + caption_height
        self.figure = new_figure(width, height, theme, layout=None)
        left, bottom, right, top = _MARGINS
        panel_width = (width - _ROOM_FOR_NAMES - (columns - 1) * left) / columns - right
        axes = []
        for row, column in (divmod(i, columns) for i in range(4)):
            x, y = _ROOM_FOR_NAMES + column * (panel_width + right + left), height - (row + 1) * _PANEL_HEIGHT + bottom
            box = x / width, y / height, panel_width / width, (_PANEL_HEIGHT - bottom - top) / height
            axes.append(self.figure.add_axes(box))
        # The norm goes above the heat map, which breaks it down over the same steps.
        self._norm, self._loss = NormPanel(axes[0], theme), LossPanel(axes[1], theme)
        self._heat, self._histograms = HeatPanel(axes[2], theme), HistogramPanel(axes[3], theme)

    def show(
        self, history: History, measure: str = DEFAULT_MEASURE, name: str | None = None, step: int | None = None
    ) -> Figure:
        """Draw `measure` as the heat map and the histograms of `name`, and mark `step`."""
        timeline = history.timeline()
        self._norm.show(timeline, step)
        self._loss.show(timeline, step)
        self._heat.show(history, measure)
        self._histograms.show(history, name, step)
        return self.figure


def plot_history(debugger: GradientDebugger, *, ax: Axes | None = None) -> Figure:
    """A run's global norm against the threshold, its loss, a parameter-by-step heat map and histograms.

    Given `ax`, it draws the first of these there.
    """
    if not isinstance(debugger, GradientDebugger):
        raise ArgumentTypeError(
            f"gs.plot_history needs a GradientDebugger, not {type(debugger).__name__}. For a trace, use gs.plot_flow."
        )
    if ax is None:
        return HistoryFigure(960).show(debugger.history)
    figure, ax = axes_or_new(ax, 0, 0)
    NormPanel(ax, LIGHT).show(debugger.history.timeline())
    return figure
