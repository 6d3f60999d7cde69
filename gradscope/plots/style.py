"""The look that all figures share, in light and dark, and their way to PNG."""

import io
import re
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from gradscope.errors import ArgumentTypeError

# A figure is drawn at twice the 96 dots per inch of a CSS pixel, so that it is sharp on dense screens.
PIXELS_PER_INCH = 96
DPI = 2 * PIXELS_PER_INCH
FONT_SIZE = 8
_Layout: TypeAlias = Literal["constrained"] | None

# A name in a script that the font lacks is nothing for the user to mend in our pictures. Their own savefig still warns.
warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from", UserWarning, r"gradscope\.")


@dataclass(frozen=True)
class Theme:
    """Colours that match static/theme.css. `series` is safe for colour-blind readers."""

    background: str
    text: str
    muted: str
    grid: str
    accent: str
    good: str
    warning: str
    bad: str
    series: tuple[str, ...]


LIGHT = Theme(
    "#ffffff", "#1f2430", "#667085", "#e6e8ee", "#2563eb", "#0a7d63", "#b45309", "#d42a4c",
    ("#2563eb", "#e08600", "#009e73", "#b85c9e", "#3aa5dc", "#7a6ff0", "#8a7a1e", "#667085"),
)  # fmt: skip
DARK = Theme(
    "#212121", "#e8eaf0", "#9aa3b2", "#383b42", "#6ea8ff", "#3ecfa5", "#f5b041", "#ff6b85",
    ("#6ea8ff", "#f5b041", "#3ecfa5", "#e592c9", "#8fd8f7", "#aaa2ff", "#e3d95c", "#9aa3b2"),
)  # fmt: skip
THEMES = {"light": LIGHT, "dark": DARK}


class Picture(Figure):
    """A figure that a notebook shows although pyplot was never imported."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return to_png(self, compression=6), {"width": round(self.get_figwidth() * PIXELS_PER_INCH)}


def new_figure(width: float, height: float, theme: Theme = LIGHT, *, layout: _Layout = "constrained") -> Picture:
    """An empty figure, sized in CSS pixels. For one that is redrawn often, `layout=None` is several times faster."""
    size = width / PIXELS_PER_INCH, height / PIXELS_PER_INCH
    figure = Picture(figsize=size, dpi=DPI, facecolor=theme.background, layout=layout)
    FigureCanvasAgg(figure)
    return figure


def axes_or_new(ax: Axes | None, width: float, height: float) -> tuple[Figure, Axes]:
    """The figure and axes for a plot function's `ax=` argument."""
    if ax is None:
        ax = new_figure(width, height).add_subplot()
    elif not isinstance(ax, Axes):
        raise ArgumentTypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}. Pass axes[0], or no ax.")
    figure = ax.figure.figure
    assert isinstance(figure, Figure)
    return figure, ax


def style_axes(ax: Axes, theme: Theme = LIGHT) -> Axes:
    """Quiet axes: a baseline, a horizontal grid, small labels. Call it after `set_yscale`, which resets the ticks."""
    ax.set_facecolor(theme.background)
    for side, spine in ax.spines.items():
        spine.set(visible=side == "bottom", color=theme.muted, linewidth=0.6)
    ax.minorticks_off()
    ax.tick_params(colors=theme.muted, labelsize=FONT_SIZE, length=0, pad=4)
    ax.grid(axis="y", color=theme.grid, linewidth=0.6)
    ax.set_axisbelow(True)
    for text in (ax.xaxis.label, ax.yaxis.label, ax.xaxis.offsetText, ax.yaxis.offsetText):
        text.set(color=theme.muted, fontsize=FONT_SIZE)
    return ax


def add_legend(ax: Axes, theme: Theme = LIGHT) -> None:
    """A one-row legend of the labelled artists, above the axes at the right."""
    handles, labels = ax.get_legend_handles_labels()
    if handles:
        ax.legend(
            handles, labels, loc="lower right", bbox_to_anchor=(1, 1), ncols=len(handles), frameon=False,
            fontsize=FONT_SIZE, labelcolor=theme.muted, borderaxespad=0.1, borderpad=0.1, handlelength=1.2,
            handletextpad=0.4, columnspacing=1.1,
        )  # fmt: skip


def shortened(text: str, limit: int) -> str:
    """`text` on one line of at most `limit` characters."""
    text = " ".join(text.split())
    return text if len(text) <= limit else text[: limit - 1] + "…"


def short_name(name: str, limit: int) -> str:
    """`shortened`, but a path such as "blocks.0.attn.weight" keeps its end, which is what tells it from the next."""
    if len(name) <= limit or not re.fullmatch(r"\w+(\.\w+)+", name):
        return shortened(name, limit)
    end = name[-limit:]
    return "…" + (end.partition(".")[2] or end[1:])


def plain(text: str, limit: int = 28) -> str:
    """A user's text as a short label that matplotlib does not read as mathematics."""
    return shortened(text, limit).replace("$", r"\$")


def to_png(figure: Figure, *, compression: int = 1) -> bytes:
    """The figure as a PNG."""
    canvas = figure.canvas if isinstance(figure.canvas, FigureCanvasAgg) else FigureCanvasAgg(figure)
    pixels, size = canvas.print_to_buffer()  # type: ignore[no-untyped-call]
    return _encoded(pixels, size, compression)


def _encoded(pixels: bytes, size: tuple[int, int], compression: int = 1) -> bytes:
    """Without an alpha channel and at a low compression, encoding is a small part of a picture's cost."""
    file = io.BytesIO()
    Image.frombuffer("RGBA", size, pixels).convert("RGB").save(file, "png", compress_level=compression)
    return file.getvalue()


class Redrawn:
    """A figure in which mostly just `artists` change. Its text, which costs the most, is drawn only when it must be."""

    def __init__(self, figure: Figure, artists: Sequence[Artist]) -> None:
        self._canvas: Any = figure.canvas
        self._artists = sorted(artists, key=lambda artist: artist.zorder)
        self._rest: object = None
        for artist in artists:
            artist.set_animated(True)

    def to_png(self, rest: Hashable) -> bytes:
        """`rest` stands for everything else in the figure, and must differ whenever that does."""
        canvas = self._canvas
        if rest != self._rest:
            canvas.draw()
            self._rest, self._background = rest, canvas.copy_from_bbox(canvas.figure.bbox)
        canvas.restore_region(self._background)
        for artist in self._artists:
            canvas.figure.draw_artist(artist)
        return _encoded(canvas.buffer_rgba(), canvas.get_width_height())
