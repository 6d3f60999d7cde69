"""The graph of a trace as a matplotlib figure."""

from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection, PathCollection
from matplotlib.colors import LinearSegmentedColormap, to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch, Patch, Polygon, Rectangle
from matplotlib.path import Path
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from gradscope.diagnosis import diagnose
from gradscope.errors import ArgumentError
from gradscope.plots.layout import Point
from gradscope.plots.measures import Gradients
from gradscope.plots.outline import Outline
from gradscope.plots.paint import Painter
from gradscope.plots.palette import NEUTRAL
from gradscope.plots.scene import CHARACTER, SMALL_CHARACTER, Shape, build_scene
from gradscope.plots.style import LIGHT, axes_or_new, plain
from gradscope.tracing.context import TracerContext
from gradscope.tracing.folding import fold
from gradscope.tracing.replay import require_trace

_COLOUR_BY = ("size", "gain", "zeros")
_LEGEND_HEIGHT = 40
_MIN_WIDTH = 300
# The longest side of a new figure, in CSS pixels.
_MAX_SIDE = 2400
_FRAME_FILL = f"{LIGHT.muted}10"


def _tint(colour: str, strength: float) -> tuple[float, ...]:
    return tuple(1 - strength * (1 - channel) for channel in to_rgb(colour))


def _outline(shape: Shape, radius: float, **style: Any) -> Patch:
    x, y, width, height = (shape[name] for name in ("x", "y", "width", "height"))
    if not shape.get("nonFinite"):
        return FancyBboxPatch((x, y), width, height, f"round,pad=0,rounding_size={radius}", **style)
    # Pointed ends mark a non-finite node for those who cannot tell its colour.
    left, right, middle = x + 6, x + width - 6, y + height / 2
    corners = [(left, y), (right, y), (right + 8, middle), (right, y + height), (left, y + height), (left - 8, middle)]
    return Polygon(corners, **style)


def _curve(points: list[Point]) -> Path:
    vertices = [points[0]]
    for (x0, y0), (x1, y1) in pairwise(points):
        vertices += [(x0, (y0 + y1) / 2), (x1, (y0 + y1) / 2), (x1, y1)]
    return Path(vertices, [Path.MOVETO] + [Path.CURVE4] * (len(vertices) - 1))


class _Drawing:
    """Draws in the scene's units. Text is drawn as paths, so that it fits its box at any size of the axes."""

    def __init__(self, ax: Axes, mode: str) -> None:
        self.ax, self.mode = ax, mode
        self._texts: list[tuple[Path, str]] = []
        self._patches: list[Patch] = []

    def text(
        self, text: str, x: float, y: float, colour: str = LIGHT.muted, *, small: bool = True, right: bool = False
    ) -> None:
        if text.strip():
            # The user's own fonts supply the characters that ours lacks.
            font = FontProperties(family=["DejaVu Sans Mono", *rcParams["font.family"]], size=10.5 if small else 12)
            x -= right * len(text) * (SMALL_CHARACTER if small else CHARACTER)
            path = TextPath((0, 0), plain(text, 200), prop=font)
            self._texts.append((path.transformed(Affine2D().scale(1, -1).translate(x, y + 4)), colour))

    def frame(self, frame: Shape) -> None:
        self.ax.add_patch(_outline(frame, 8, facecolor=_FRAME_FILL, edgecolor=LIGHT.grid, linewidth=0.7, zorder=0))
        plate = {"x": frame["x"] + 4, "y": frame["y"] + 4, "width": frame["titleWidth"] - 22, "height": 17}
        self._patches.append(_outline(plate, 4, facecolor=LIGHT.background, linewidth=0))
        self.text(f"{frame['label']} {frame['detail']}", frame["x"] + 10, frame["y"] + 12)

    def node(self, shape: Shape) -> None:
        colour, value = shape["paints"][self.mode] if "paints" in shape else (None, "")
        x, y, width, height, label = (shape[name] for name in ("x", "y", "width", "height", "label"))
        style = {"facecolor": _tint(colour or "white", 0.24), "edgecolor": colour or NEUTRAL, "linewidth": 0.9}
        if shape.get("nonFinite"):
            style["edgecolor"] = LIGHT.bad
        if shape["kind"] == "op":
            self._patches.append(_outline(shape, 6, **style))
            self.text(label, x + 11, y + height / 2, LIGHT.text, small=False)
            self.text(shape["detail"], x + 17 + CHARACTER * len(label), y + height / 2)
            self.text(value, x + width - 9, y + height / 2, right=True)
        elif shape["kind"] in ("group", "stretch"):
            self._patches += [_outline(shape | {"x": x + 3, "y": y + 3}, 6, **style), _outline(shape, 6, **style)]
            self.text(label, x + 11, y + 13, LIGHT.text, small=False)
            self.text(shape["detail"], x + 11, y + 29)
            self.text(value, x + width - 9, y + 29, right=True)
            step = (width - 24) / len(shape["strip"])
            for n, fill in enumerate(shape["strip"] if self.mode == "size" else ()):
                self._patches.append(
                    Rectangle((x + 13 + n * step, y + height - 9), step + 0.4, 3.5, facecolor=fill or "none")
                )
        else:
            self._patches.append(_outline(shape, height / 2, **style))
            self.text(label, x + (width - SMALL_CHARACTER * len(label)) / 2, y + height / 2, LIGHT.text)
        if finding := shape.get("finding"):
            badge = {"x": x + width - 7, "y": y - 6, "width": 13, "height": 13}
            self._patches.append(_outline(badge, 6.5, facecolor=getattr(LIGHT, finding["tone"]), linewidth=0))
            self.text("!", x + width - 3.7, y + 0.3, LIGHT.background)

    def legend(self, legend: dict[str, Any], note: str, x: float, y: float) -> None:
        self.text(note, x, y + 17)
        if "swatches" in legend:
            for name, colour in legend["swatches"].items():
                swatch = {"x": x, "y": y - 4, "width": 8, "height": 8}
                self._patches.append(_outline(swatch, 4, facecolor=colour, linewidth=0))
                self.text(name, x + 12, y)
                x += SMALL_CHARACTER * len(name) + 24
            return
        title = f"{legend['title']}  {legend['low']} "
        start = x + SMALL_CHARACTER * len(title)
        colours = LinearSegmentedColormap.from_list("", legend["stops"])
        self.ax.imshow([np.linspace(0, 1, 64)], cmap=colours, extent=(start, start + 90, y + 4, y - 4))
        self.text(title, x, y)
        self.text(legend["high"], start + 96, y)

    def finish(self, edges: list[Shape]) -> None:
        ax = self.ax
        routes = [Path(edge["points"]) if edge["side"] else _curve(edge["points"]) for edge in edges]
        paths, colours = zip(*self._texts, strict=True)
        for collection in (
            PathCollection(routes, facecolors="none", edgecolors=NEUTRAL, linewidths=0.9),
            PatchCollection(self._patches, match_original=True),
            PathCollection(paths, facecolors=colours, linewidths=0),
        ):
            ax.add_collection(collection, autolim=False)


def draw_scene(scene: dict[str, Any], ax: Axes | None = None, mode: str = "size") -> Figure:
    bounds = scene["bounds"]
    width, height = max(bounds["width"], _MIN_WIDTH), bounds["height"] + _LEGEND_HEIGHT
    left, top = bounds["x"] - (width - bounds["width"]) / 2, bounds["y"]
    shrink = min(1, _MAX_SIDE / max(width, height))
    figure, ax = axes_or_new(ax, max(width * shrink, 100), max(height * shrink, 100))
    drawing = _Drawing(ax, mode)
    for frame in scene["frames"]:
        drawing.frame(frame)
    for shape in (*scene["boxes"], *scene["stubs"]):
        drawing.node(shape)
    drawing.legend(scene["legends"][mode], scene["note"], left + 16, top + bounds["height"] + 8)
    drawing.finish(scene["edges"])
    ax.set(xlim=(left, left + width), ylim=(top + height, top), aspect="equal")
    ax.set_axis_off()
    return figure


def plot_graph(t: TracerContext, *, ax: Axes | None = None, color: str = "size") -> Figure:
    """Draw a trace's graph, folded to a readable size, with its findings marked.

    `color` is "size" (the gradient's norm), "gain" (across each op) or "zeros" (the share of zero elements).
    """
    require_trace(t, "gs.plot_graph").require_nodes()
    if color not in _COLOUR_BY:
        raise ArgumentError(f"color must be one of {', '.join(map(repr, _COLOUR_BY))}, not {color!r}.")
    folding = fold(t)
    gradients = Gradients.of(t, folding)
    painter = Painter(folding, gradients, gradients).with_report(diagnose(t))
    return draw_scene(build_scene(painter, Outline.readable(folding).drawn()), ax, color)
