"""The inspector's matplotlib pictures, as PNG."""

import base64
from typing import Any

from matplotlib.figure import Figure

from gradscope.checking import Check
from gradscope.plots.check import draw_check
from gradscope.plots.flow import FlowPlot
from gradscope.plots.graph import draw_scene
from gradscope.plots.scene import build_scene
from gradscope.plots.style import FONT_SIZE, THEMES, Picture, Redrawn, new_figure, to_png
from gradscope.widgets.state import Inspection

_FLOW_HEIGHT, _CHECK_HEIGHT = 182, 190
# Around the flow plot's axes, in CSS pixels: left, bottom, right, top.
_FLOW_MARGINS = 46, 37, 18, 28


def picture(figure: Figure, theme: str) -> dict[str, Any]:
    return _embedded(to_png(figure), theme)


def _embedded(png: bytes, theme: str) -> dict[str, Any]:
    return {"png": base64.b64encode(png).decode(), "theme": theme}


class FlowPicture:
    """The flow plot for one width and theme, redrawn cheaply as clips change."""

    def __init__(self, state: Inspection, width: int, theme: str) -> None:
        left, bottom, right, top = _FLOW_MARGINS
        colours = THEMES[theme]
        self._theme, self._figure = theme, new_figure(width, _FLOW_HEIGHT, colours, layout=None)
        self._box = left / width, bottom / _FLOW_HEIGHT, 1 - (left + right) / width, 1 - (bottom + top) / _FLOW_HEIGHT
        self._plot = FlowPlot(self._figure.add_axes(self._box), state.folding, colours)
        self._figure.text(
            14 / width, 1 - 19 / _FLOW_HEIGHT, "Gradient flow", color=colours.text, size=FONT_SIZE + 0.5, weight="bold"
        )
        self._redrawn = Redrawn(self._figure, self._plot.artists)

    def draw(self, state: Inspection) -> dict[str, Any]:
        """With the place of the axes, so that the page can mark the selection and take clicks."""
        painter = state.painter
        if painter.gradients is painter.recorded:
            self._plot.show(painter.gradients, painter.baseline)
        else:
            self._plot.show(painter.gradients, painter.recorded, "before clipping")
        limits = list(map(float, self._plot.ax.get_xlim()))
        png = self._redrawn.to_png(self._plot.scale_and_legend)
        return _embedded(png, self._theme) | {"axes": self._box, "limits": limits}


def check_picture(check: Check, width: int, theme: str) -> dict[str, Any]:
    figure = new_figure(width, _CHECK_HEIGHT, THEMES[theme])
    draw_check(figure.add_subplot(), check, THEMES[theme])
    return picture(figure, theme)


def still_picture(state: Inspection) -> Picture:
    """The graph beside the flow, for where widgets do not run."""
    scene = build_scene(state.painter, state.drawn)
    width, height = min(max(scene["bounds"]["width"], 300), 520), min(max(scene["bounds"]["height"] + 40, 260), 820)
    total, flow_height = width + 500, 200 / height
    figure = new_figure(total, height, layout=None)
    draw_scene(scene, figure.add_axes((0, 0, width / total, 1), anchor="N"), state.color)
    ax = figure.add_axes(((width + 64) / total, 1 - 26 / height - flow_height, 416 / total, flow_height))
    FlowPlot(ax, state.folding).show(state.painter.gradients, state.painter.baseline)
    ax.set_ylabel("gradient norm")
    return figure
