"""A check's analytic gradient against the numeric one."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from gradscope.checking import Check
from gradscope.plots.palette import brief
from gradscope.plots.style import LIGHT, Theme, add_legend, style_axes

_MAX_POINTS = 2000


def draw_check(ax: Axes, check: Check, theme: Theme = LIGHT) -> None:
    """A point for each sampled element. Those of a right rule lie on the diagonal."""
    samples = check.samples[np.isfinite(check.samples["analytic"]) & np.isfinite(check.samples["numeric"])]
    passed, failed = samples["outcome"] == "pass", samples["outcome"] == "fail"
    ax.axline((0, 0), slope=1, color=theme.muted, linewidth=0.7, linestyle=(0, (4, 3)))
    for label, chosen, style in (
        ("set aside", ~passed & ~failed, {"color": theme.muted, "marker": "o", "fillstyle": "none"}),
        ("agrees", passed, {"color": theme.good, "marker": "o", "markeredgewidth": 0}),
        ("differs", failed, {"color": theme.bad, "marker": "x"}),
    ):
        if (points := samples[chosen][:_MAX_POINTS]).size:
            ax.plot(points["numeric"], points["analytic"], linestyle="", markersize=3.6, label=label, **style)
    ax.set(xlabel="numeric (finite differences)", ylabel="analytic (the rule)")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(4))
        axis.set_major_formatter(FuncFormatter(lambda x, _: brief(x)))
    add_legend(style_axes(ax, theme), theme)
