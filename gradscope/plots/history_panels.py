"""The four panels of a run's picture. Each keeps its artists, so that a live dashboard can redraw it cheaply."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import NDArray

from gradscope.plots.palette import NON_FINITE, SEQUENTIAL, decades, power_of_ten, power_ticks
from gradscope.plots.style import FONT_SIZE, Theme, add_legend, plain, style_axes
from gradscope.training.history import History, StepRecord, columns_of, histogram_of

_COLUMNS, _RIDGES = 160, 7
_ROW_HEIGHT_IN_POINTS = 10.5
_POINTS_PER_INCH = 72


class Measure(NamedTuple):
    """What a heat map can show."""

    kinds: tuple[str, ...]
    value: Callable[[NDArray[Any]], NDArray[np.float64]]
    is_share: bool = False


def _rms(entries: NDArray[Any]) -> NDArray[np.float64]:
    rms: NDArray[np.float64] = entries["norm"] / np.sqrt(entries["size"])
    return np.where(np.isnan(rms), np.inf, rms)


_ALL = ("parameter", "watch", "layer")
MEASURES = {
    "Gradient RMS by parameter": Measure(("parameter",), _rms),
    "Gradient RMS by layer": Measure(("watch", "layer"), _rms),
    "Update-to-weight ratio": Measure(("parameter",), lambda entries: np.minimum(entries["update_ratio"], 1e3)),
    "Zeros in the gradient": Measure(_ALL, lambda entries: entries["zero_fraction"], True),
    "Dead units": Measure(_ALL, lambda entries: entries["dead_fraction"], True),
    "Saturated units": Measure(_ALL, lambda entries: entries["saturated_fraction"], True),
}
DEFAULT_MEASURE = next(iter(MEASURES))


def _span(steps: int) -> tuple[float, float]:
    """The limits that the step axes of all panels share."""
    return -0.5, 1.002 * (steps or 10)


class _Panel:
    def __init__(self, ax: Axes, theme: Theme, title: str) -> None:
        self.ax, self.theme = style_axes(ax, theme), theme
        # A given `y` spares matplotlib from measuring every label to place the title.
        self._title = ax.set_title(title, loc="left", y=1, size=FONT_SIZE + 0.5, weight="bold", color=theme.text)
        self._note = ax.text(0.5, 0.5, "", transform=ax.transAxes, ha="center", color=theme.muted, size=FONT_SIZE)
        ax.xaxis.set_label_coords(0.5, -0.15)
        ax.yaxis.set_label_coords(-0.1, 0.5)

    def _explain_if_empty(self, has_data: object, has_steps: object, reason: str) -> None:
        explanation = reason if has_steps else "No steps yet"
        self._note.set_text("" if has_data else explanation)

    def _use_steps(self) -> None:
        self.ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
        self.ax.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,.0f}"))
        self.ax.set_xlabel("step")


class _Curves(_Panel):
    def __init__(self, ax: Axes, theme: Theme, title: str) -> None:
        super().__init__(ax, theme, title)
        self._use_steps()
        self._cursor = ax.axvline(0, color=theme.muted, linewidth=0.7, linestyle=":", visible=False)

    def _frame(self, steps: NDArray[Any], values: NDArray[np.float64], cursor: int | None, *, log: bool) -> None:
        """Fit the axes around the finite values."""
        ax, values = self.ax, values[np.isfinite(values)]
        ax.set_xlim(_span(steps[-1] + 1 if steps.size else 0))
        if ax.get_yscale() != (scale := "log" if log else "linear"):
            ax.set_ylim(1, 10)
            ax.set_yscale(scale)
            style_axes(ax, self.theme)
        if log:
            low, high = decades(values[values > 0].clip(1e-200, 1e200))
            ticks = power_ticks(low, high)
            ax.set_yticks([10.0**tick for tick in ticks], list(map(power_of_ten, ticks)))
            ax.set_ylim(10.0**low, 10.0 ** (high + 0.03 * (high - low)))
        else:
            bottom, top = np.clip([values.min(), values.max()], -1e300, 1e300) if values.size else (0, 1)
            margin = 0.06 * (top - bottom) or 0.1 * abs(top) or 1
            ax.yaxis.set_major_locator(MaxNLocator(4))
            ax.yaxis.set_major_formatter(FuncFormatter(lambda y, _: f"{y:.4g}"))
            ax.set_ylim(bottom - margin, top + margin)
        self._cursor.set(visible=cursor is not None, xdata=[cursor or 0] * 2)


class LossPanel(_Curves):
    def __init__(self, ax: Axes, theme: Theme) -> None:
        super().__init__(ax, theme, "Loss")
        (self._line,) = ax.plot([], [], color=theme.accent, linewidth=1, markersize=3, label="loss")

    def show(self, timeline: NDArray[Any], cursor: int | None = None) -> None:
        steps, loss = timeline["step"], timeline["loss"]
        known = loss[np.isfinite(loss)]
        self._line.set(data=(steps, loss), marker="o" if known.size < 20 else "")
        self._explain_if_empty(known.size, steps.size, "No finite loss was recorded")
        self._frame(steps, known, cursor, log=bool(known.size and 0 < known.min() < known.max() / 20))


class NormPanel(_Curves):
    def __init__(self, ax: Axes, theme: Theme) -> None:
        super().__init__(ax, theme, "Global gradient norm")
        (self._norm,) = ax.plot([], [], color=theme.accent, linewidth=1, markersize=3)
        (self._limit,) = ax.plot([], [], color=theme.good, linewidth=1.2, drawstyle="steps-post")
        (self._spikes,) = ax.plot([], [], "o", color=theme.warning, markersize=4)
        (self._failures,) = ax.plot(
            [], [], "X", color=theme.bad, markersize=6, markeredgewidth=0, clip_on=False, in_layout=False,
            transform=ax.get_xaxis_transform(),
        )  # fmt: skip
        self._explained: list[Any] | None = None

    def show(self, timeline: NDArray[Any], cursor: int | None = None) -> None:
        steps, limit, spiked, failed = (timeline[name] for name in ("step", "threshold", "spike", "failed"))
        norm = np.where(timeline["global_norm"] > 0, timeline["global_norm"], np.nan)
        limited = np.isfinite(limit)
        self._norm.set(data=(steps, norm), marker="o" if np.isfinite(norm).sum() < 20 else "")
        self._limit.set_data(steps[~failed], limit[~failed])
        self._spikes.set_data(steps[spiked], norm[spiked])
        self._failures.set_data(steps[failed], np.zeros(failed.sum()))
        self._explain_if_empty((norm > 0).any() or failed.any(), steps.size, "Always 0")
        self._frame(steps, np.concatenate([norm, limit]), cursor, log=True)
        marks = {self._limit: limited, self._spikes: spiked, self._failures: failed}
        if (explained := [line for line, where in marks.items() if where.any()]) != self._explained:
            self._explained = explained
            for line, label in zip(marks, ("threshold", "spike", "not finite"), strict=True):
                line.set_label(label if line in explained else f"_{label}")
            add_legend(self.ax, self.theme)


def _worst_per_column(records: Sequence[StepRecord]) -> list[StepRecord]:
    """A record for each of some equal spans of steps: its failure or largest norm, or else the one before."""
    total = records[-1].step + 1
    worst: dict[int, StepRecord] = {}
    columns = min(total, _COLUMNS)
    for record in records:
        if record.detailed:
            rival = worst.setdefault(column := record.step * columns // total, record)
            if not rival.failed and (record.failed or record.global_norm > rival.global_norm):
                worst[column] = record
    chosen = [records[0]]
    for column in range(columns):
        chosen.append(worst.get(column, chosen[-1]))
    return chosen[1:]


class HeatPanel(_Panel):
    """A row per parameter or layer, and a column per span of steps."""

    def __init__(self, ax: Axes, theme: Theme) -> None:
        super().__init__(ax, theme, DEFAULT_MEASURE)
        self._use_steps()
        ax.grid(False)
        self._colours = LinearSegmentedColormap.from_list("gradscope", SEQUENTIAL)
        self._cells = ax.imshow(np.zeros((1, 1, 4)), aspect="auto", interpolation="nearest")
        self._key = ax.inset_axes((0.76, 1.055, 0.14, 0.035))
        self._key.imshow(np.linspace(0, 1, 32)[None], cmap=self._colours, aspect="auto")
        self._key.set_axis_off()
        style: dict[str, Any] = {"color": theme.muted, "size": FONT_SIZE, "transform": self._key.transAxes}
        self._ends = [
            self._key.text(x, 0.4, "", ha=ha, va="center", **style) for x, ha in ((-0.08, "right"), (1.08, "left"))
        ]

    def show(self, history: History, title: str = DEFAULT_MEASURE) -> None:
        measure, records = MEASURES[title], list(history)
        chosen = _worst_per_column(records) if records else []
        _, entries, counts = columns_of(chosen)
        names = history.names()
        grid = np.full((len(names), len(chosen)), np.nan)
        grid[entries["series"], np.arange(len(chosen)).repeat(counts)] = measure.value(entries)
        known = ~np.isnan(grid).all(axis=1)
        rows = [i for i, name in enumerate(names) if known[i] and history.kinds[name] in measure.kinds]
        self._title.set_text(title)
        self._explain_if_empty(rows, records, "Not measured in this run")
        self._cells.set_visible(bool(rows))
        self._key.set_visible(bool(rows))
        if rows:
            self._cells.set_data(self._painted(grid[rows], measure))
        self._cells.set_extent((-0.5, records[-1].step + 0.5 if records else 10, max(len(rows), 1) - 0.5, -0.5))
        self.ax.set_xlim(_span(history.steps))
        inches = self.ax.get_position().height * self.ax.figure.figure.get_figheight()
        room = max(1, int(inches * _POINTS_PER_INCH / _ROW_HEIGHT_IN_POINTS))
        labelled = range(0, len(rows), math.ceil(len(rows) / room) or 1)
        self.ax.set_yticks(labelled, [plain(_tail(names[rows[i]])) for i in labelled])

    def _painted(self, grid: NDArray[np.float64], measure: Measure) -> NDArray[np.uint8]:
        if measure.is_share:
            levels, ends = grid, ("0%", "100%")
        else:
            positive = grid[np.isfinite(grid) & (grid > 0)]
            # A few outliers take the end colours, and leave the contrast to the rest.
            low, high = decades(np.percentile(positive, [2, 98]) if positive.size else positive)
            with np.errstate(divide="ignore"):
                levels = ((np.log10(grid) - low) / (high - low)).clip(0, 1)
            ends = power_of_ten(low), power_of_ten(high)
        for text, end in zip(self._ends, ends, strict=True):
            text.set_text(end)
        pixels: NDArray[np.float64] = self._colours(levels)
        pixels[np.isinf(grid)] = to_rgba(NON_FINITE)
        if not measure.is_share:
            pixels[grid == 0] = to_rgba(self.theme.grid)
        return (255 * pixels).astype(np.uint8)


def _tail(name: str, limit: int = 17) -> str:
    """A dotted path, shortened if it is long: its end tells it from its neighbours."""
    if len(name) > limit:
        name = re.sub(r"\.(?:(w)eight|(b)ias)$", r".\1\2", name)
    return name if len(name) <= limit else f"…{name[1 - limit :]}"


class HistogramPanel(_Panel):
    """The magnitudes in one gradient at a few steps, the latest in front."""

    def __init__(self, ax: Axes, theme: Theme) -> None:
        super().__init__(ax, theme, "Histograms")
        ax.set_xlabel("magnitude of the gradient's elements")
        self._ridges = PolyCollection([], edgecolors=theme.accent, linewidths=0.8)
        ax.add_collection(self._ridges, autolim=False)

    def show(self, history: History, name: str | None = None, until: int | None = None) -> None:
        names = history.names()
        name = name or next(iter(names), None)
        latest = next((record.step for record in reversed(history) if not record.failed), history.steps - 1)
        last = latest if until is None else until
        steps = np.linspace(0, last, _RIDGES).round().astype(int).tolist() if name and last >= 0 else []
        found = {
            record.step: histogram_of(entry)
            for record in (history.at(step, detailed=True) for step in steps)
            for entry in record.entries[record.entries["series"] == names.index(name or "")]
            if entry["histogram"].any()
        }
        self._title.set_text(f"Histograms of {plain(name, 36)}" if name else "Histograms")
        self._explain_if_empty(found, steps, "No finite gradient but 0")
        outlines, lows, highs = [], [], []
        for depth, (shares, edges) in enumerate(found.values()):
            powers = np.log10(edges.clip(5e-324, 1e308))
            x = np.r_[powers[0], (powers[:-1] + powers[1:]) / 2, powers[-1] + 0.15]
            outlines.append(np.c_[x, np.r_[0, 1.7 * shares / shares.max(), 0] - depth])
            lows.append(powers[np.searchsorted(shares.cumsum(), 0.01 * shares.sum())])
            highs.append(x[-1])
        back, front = np.array(to_rgba(self.theme.background)), np.array(to_rgba(self.theme.accent))
        tints = [back + (front - back) * 0.5 * (depth + 1) / len(found) for depth in range(len(found))]
        self._ridges.set(verts=outlines, facecolors=tints)
        low, high = math.floor(min(lows, default=-1)), math.ceil(max(highs, default=1))
        ticks = power_ticks(low, high)
        self.ax.set_xticks(ticks, list(map(power_of_ten, ticks)))
        self.ax.set_yticks(-np.arange(len(found)), [f"{'step ' * (not i)}{step:,}" for i, step in enumerate(found)])
        self.ax.set(xlim=(low, high), ylim=(1 - max(len(found), 1), 1.9))
