"""The gradient-flow plot: the norm of every gradient, in the order of the forward pass."""

import math
import re
from collections.abc import Hashable
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray

from gradscope.plots.measures import Gradients
from gradscope.plots.outline import Outline, is_long
from gradscope.plots.palette import decades, power_of_ten, power_ticks
from gradscope.plots.style import (
    FONT_SIZE,
    LIGHT,
    PIXELS_PER_INCH,
    Theme,
    add_legend,
    axes_or_new,
    plain,
    short_name,
    shortened,
    style_axes,
)
from gradscope.tracing.context import TracerContext
from gradscope.tracing.folding import Folding, fold
from gradscope.tracing.replay import require_trace

# More points than this are drawn as the least and greatest of each stretch, so that no spike is lost.
MAX_POINTS = 800
_BAND_STRETCHES = 150
_TICK_PIXELS, _TICK_CHARACTERS = 62, 10
# Matplotlib's logarithmic axis overflows beyond this power of ten.
_MAX_DECADE = 290

_Floats = NDArray[np.float64]
_Ids = NDArray[np.intp]


def _in_stretches(y: _Floats, count: int) -> _Floats:
    """At most `count` rows of equal length. The last is filled up with the last value."""
    width = math.ceil(len(y) / count)
    return np.pad(y, (0, -len(y) % width), mode="edge").reshape(-1, width)


def thinned(x: _Ids, y: _Floats, limit: int = MAX_POINTS) -> tuple[_Ids, _Floats]:
    """At most `limit` of the points, with the extremes of each stretch among them."""
    if len(x) <= limit:
        return x, y
    rows = _in_stretches(y, limit // 2)
    offsets = np.arange(len(rows)) * rows.shape[1]
    kept = np.unique(np.minimum([offsets + rows.argmin(axis=1), offsets + rows.argmax(axis=1)], len(x) - 1))
    return x[kept], y[kept]


def _tick_label(folding: Folding, i: int) -> str:
    name = folding.recording.label(i)
    # A path such as "blocks.3.mlp.weight" is placed well enough by its numbered block.
    if len(name) > _TICK_CHARACTERS and (block := re.match(r"([\w.]*?\.\d+)\.(\w+)", name)):
        return f"{short_name(block[1], _TICK_CHARACTERS)}\n{shortened(block[2], _TICK_CHARACTERS)}"
    label = plain(short_name(name, _TICK_CHARACTERS))
    if folding.is_op[i]:
        position = int(folding.positions[i])
        for _, group in Outline(folding).around(position):
            if is_long(group):
                return f"{label}\n#{group.iteration_at(position)}"
    return label


def _ticks(folding: Folding, parameters: _Ids, room: int) -> dict[int, str]:
    """Labels that do not collide: the largest parameters first, then named ops, then any."""
    recording, spacing = folding.recording, len(folding.ops) / room
    largest = sorted(parameters.tolist(), key=lambda i: -math.prod(recording.nodes[i].shape))
    # Runs of neighbours, since a fixed stride could miss the named op of every iteration.
    stride = max(1, len(folding.ops) // (4 * room))
    sampled = [i for start in range(0, len(folding.ops), stride) for i in folding.ops[start : start + min(stride, 12)]]
    last = folding.ops[-1:]
    ticks: dict[int, str] = {}
    for i in [*last, *largest[:MAX_POINTS], *filter(recording.name, sampled), *sampled]:
        position = int(folding.positions[i])
        if all(abs(position - taken) >= spacing for taken in ticks):
            ticks[position] = _tick_label(folding, i)
    return ticks


class FlowPlot:
    """The plot on given axes. `show` changes only the data, which is several times faster than starting anew."""

    def __init__(self, ax: Axes, folding: Folding, theme: Theme = LIGHT) -> None:
        self.ax, self._folding, self._theme = ax, folding, theme
        self._ops = np.array(folding.ops, np.intp)
        wanted = np.array([folding.recording.nodes[i].needs_grad for i in np.flatnonzero(~folding.is_op)], bool)
        leaves = np.flatnonzero(~folding.is_op)[wanted]
        leaves = leaves[folding.positions[leaves] >= 0]
        self._parameters = leaves[np.argsort(folding.positions[leaves], kind="stable")]

        dots = {"marker": "o", "markersize": 2.6 if len(self._ops) <= 120 else 0, "markeredgewidth": 0}
        diamonds = {"linestyle": "", "marker": "D", "markersize": 3.8 if len(leaves) <= 60 else 2.2}
        # These two sit at the axes' edges, since a logarithmic scale has no place for them.
        edge = {"linestyle": "", "transform": ax.get_xaxis_transform(), "markersize": 4, "zorder": 4}
        styles: dict[str, dict[str, Any]] = {
            "earlier ops": {"color": theme.muted, "linewidth": 1, "alpha": 0.55, **dots},
            "earlier parameters": {
                "color": theme.muted,
                "alpha": 0.7,
                "fillstyle": "none",
                "markeredgewidth": 0.7,
                **diamonds,
            },
            "ops": {"color": theme.series[0], "linewidth": 1.2, **dots},
            "parameters": {"color": theme.series[1], "markeredgewidth": 0, **diamonds},
            "≈ 0": {"color": theme.muted, "marker": "v", "markeredgewidth": 0, **edge},
            "NaN or inf": {"color": theme.bad, "marker": "x", "markeredgewidth": 1.2, **edge},
        }
        self._lines = {name: ax.plot([], [], **style)[0] for name, style in styles.items()}
        self._bands = {
            name: PolyCollection([], color=styles[name]["color"], alpha=0.22, linewidth=0.5)
            for name in ("earlier ops", "ops")
        }
        for band in self._bands.values():
            ax.add_collection(band, autolim=False)
        self._message = ax.text(
            0.5, 0.5, "", transform=ax.transAxes, ha="center", va="center", color=theme.muted, fontsize=FONT_SIZE + 1
        )

        ax.set_yscale("log")
        style_axes(ax, theme)
        margin = max(0.5, 0.02 * len(self._ops))
        ax.set_xlim(-margin, max(len(self._ops) - 1, 0) + margin)
        pixels = ax.bbox.width / ax.figure.dpi * PIXELS_PER_INCH
        ticks = _ticks(folding, self._parameters, int(min(12, max(2, pixels // _TICK_PIXELS))))
        ax.set_xticks(sorted(ticks), [ticks[position] for position in sorted(ticks)])
        ax.tick_params(axis="x", length=2.5, width=0.6)
        self._legend_of: list[str] = []

    @property
    def artists(self) -> list[Artist]:
        """What `show` changes, besides the `scale_and_legend`."""
        return [*self._bands.values(), *self._lines.values(), self._message]

    @property
    def scale_and_legend(self) -> Hashable:
        return self.ax.get_ylim(), tuple(self.ax.get_yticks()), tuple(self._legend_of)

    def _set(self, name: str, nodes: _Ids, gradients: Gradients | None) -> None:
        if name in self._bands:
            self._bands[name].set_verts([])
        if gradients is None:
            self._lines[name].set_data([], [])
            return
        norms = gradients.norms[nodes]
        shown = gradients.plottable[nodes]
        limited = np.clip(norms[shown], 10.0**-_MAX_DECADE, 10.0**_MAX_DECADE)
        x = self._folding.positions[nodes[shown]]
        if name not in self._bands:
            self._lines[name].set_data(*thinned(x, limited))
            return
        if len(x) <= MAX_POINTS:
            # The line breaks where gradients are not finite: a bridge would suggest numbers that are not there.
            breaks = np.flatnonzero(np.diff(np.cumsum(~np.isfinite(norms))[shown])) + 1
            self._lines[name].set_data(np.insert(x, breaks, x[breaks]), np.insert(limited, breaks, np.nan))
            return
        # A line through so many ops would be a blot: draw their median, in a band from the least to the greatest.
        rows = np.sort(_in_stretches(limited, _BAND_STRETCHES))
        x = np.append(x[:: rows.shape[1]][:-1], x[-1])
        self._lines[name].set_data(x, rows[:, rows.shape[1] // 2])
        self._bands[name].set_verts([np.column_stack([[*x, *x[::-1]], [*rows[:, 0], *rows[::-1, -1]]])])

    def _mark(self, name: str, where: NDArray[np.bool_], height: float) -> None:
        positions = self._folding.positions[where]
        step = max(1, len(self._ops) // 100)
        x = np.unique(positions[positions >= 0] // step) * step
        self._lines[name].set_data(x, np.full(len(x), height))

    def show(self, gradients: Gradients, earlier: Gradients | None = None, earlier_label: str = "baseline") -> None:
        """Draw `gradients`, over `earlier` ones in grey."""
        for prefix, source in (("earlier ", earlier), ("", gradients)):
            self._set(f"{prefix}ops", self._ops, source)
            self._set(f"{prefix}parameters", self._parameters, source)
        self._mark("≈ 0", gradients.reached & np.isfinite(gradients.norms) & ~gradients.plottable, 0.03)
        self._mark("NaN or inf", ~np.isfinite(gradients.norms), 0.97)
        self._message.set_text("" if gradients.reached.any() else "No backward pass, so no gradients")
        self._scale(np.concatenate([source.positive() for source in (gradients, earlier) if source]))

        labels = {name: name for name in self._lines} | {"earlier ops": earlier_label, "earlier parameters": ""}
        for name, line in self._lines.items():
            line.set_label(labels[name] if np.size(line.get_xdata()) else "")
        if (legend := [str(line.get_label()) for line in self._lines.values()]) != self._legend_of:
            self._legend_of = legend
            add_legend(self.ax, self._theme)

    def _scale(self, norms: _Floats) -> None:
        low, high = decades(np.clip(norms, 10.0**-_MAX_DECADE, 10.0**_MAX_DECADE))
        # Marks along an edge get a band of their own, or they would read as numbers.
        below, above = (
            (0.16 if np.size(self._lines[name].get_xdata()) else 0.07) * (high - low) for name in ("≈ 0", "NaN or inf")
        )
        self.ax.set_ylim(10.0 ** max(low - below, -300), 10.0 ** min(high + above, 300))
        exponents = power_ticks(low, high) if norms.size else ()
        self.ax.set_yticks([10.0**exponent for exponent in exponents], list(map(power_of_ten, exponents)))


def plot_flow(t: TracerContext, *, ax: Axes | None = None, baseline: TracerContext | None = None) -> Figure:
    """Plot the gradient's norm at every op and parameter, from the inputs on the left to the loss on the right.

    Zeros are marked along the bottom, and NaN or inf along the top. A `baseline` trace is drawn behind, in grey.

    >>> import gradscope as gs, numpy as np
    >>> w = gs.tensor([1.0, 2.0], requires_grad=True)
    >>> with gs.trace({"w": w}) as t:
    ...     np.sum(np.tanh(w)).backward()
    >>> gs.plot_flow(t).axes[0].get_ylabel()
    'gradient norm'
    """
    require_trace(t, "gs.plot_flow").require_nodes()
    earlier = Gradients.of_baseline(baseline, t)
    figure, ax = axes_or_new(ax, 680, 280)
    FlowPlot(ax, fold(t)).show(Gradients.of(t, fold(t)), earlier)
    ax.set(xlabel="forward pass, from the inputs to the loss", ylabel="gradient norm")
    return figure
