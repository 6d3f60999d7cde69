"""The dashboard's pieces of HTML. static/dashboard.css styles them."""

import math

import numpy as np

from gradscope.clipping.sample import NormSample
from gradscope.display import Markup, count, escape, number, percent, tag
from gradscope.errors import GradscopeError
from gradscope.plots.palette import power_of_ten
from gradscope.training import GradientDebugger

_TONES = {"running": "gs-good", "training": "gs-good", "paused": "gs-warning", "failed": "gs-bad"}
_BARS = 48
_MAX_FINDINGS = 20
_MAX_ERROR_LENGTH = 2000


def box(classes: str, *children: object) -> Markup:
    return Markup(f'<div class="{classes}">{"".join(map(escape, children))}</div>')


def _tile(label: str, value: str, tone: str = "") -> Markup:
    return box(f"gd-tile {tone}", box("gs-muted", label), tag("b", value))


def header(debugger: GradientDebugger, status: str) -> Markup:
    history, findings = debugger.history, len(debugger.findings)
    latest = history[-1] if history else None
    loss = None if latest is None or (math.isnan(latest.loss) and not latest.failed) else latest.loss
    tiles = [
        _tile("Steps", f"{history.steps:,}"),
        _tile("Loss", number(loss)),
        _tile("Gradient norm", number(latest.global_norm if latest else None)),
        _tile("Clipped", percent(history.clipped_steps / history.steps) if latest else "–"),
        _tile("Not finite", f"{history.failed_steps:,}", "gs-bad" * bool(history.failed_steps)),
        _tile("Findings", f"{findings:,}", "gs-warning" * bool(findings)),
    ]
    chip = box(f"gs-chip gd-status {_TONES.get(status, '')}", status) if status else ""
    return box("gd-head", box("gd-title", tag("b", "Training run"), chip), box("gd-tiles", *tiles))


def findings(debugger: GradientDebugger) -> Markup:
    if found := debugger.findings:
        cards = [Markup(finding._repr_html_()) for finding in found[:_MAX_FINDINGS]]
        return box("gd-findings", *cards, _more(len(found) - _MAX_FINDINGS))
    if not debugger.steps:
        return box("gs-notice gs-muted", "Nothing is recorded yet. Run a loop with debugger.step(), or debugger.run.")
    return box("gs-notice gs-good", f"No problems found in {count(debugger.steps, 'step')}.")


def _more(hidden: int) -> str:
    return f"And {hidden:,} more in debugger.findings." if hidden > 0 else ""


def error(exception: BaseException | None) -> Markup:
    if exception is None:
        return Markup()
    # A GradientError goes on with its report, which is among the findings.
    text = str(exception).partition("\n\n")[0] if isinstance(exception, GradscopeError) else str(exception)
    return box("gs-notice gs-bad", tag("b", f"{type(exception).__name__}: "), text[:_MAX_ERROR_LENGTH])


def distribution(norms: NormSample, low: float, high: float, threshold: float | None) -> Markup:
    """The global norms as bars between two powers of ten, with those above `threshold` marked."""
    ends = np.logspace(low, high, _BARS + 1)
    counts, _ = np.histogram(np.clip(norms.ascending[:], ends[0], ends[-1]), ends)
    # By the root, so that a lone spike stays visible beside thousands of ordinary steps.
    heights = 100 * np.sqrt(counts / max(counts.max(), 1))
    bars = [tag("i", style=f"height:{max(height, 5) if height else 0:.0f}%") for height in heights]
    if threshold is not None:
        along = min(max((math.log10(threshold) - low) / (high - low), 0), 1)
        bars.append(tag("span", style=f"left:{along:.1%}"))
    return box("gd-bars", *bars)


def scale_ends(low: int, high: int) -> Markup:
    return box("gd-ends gs-muted", tag("span", power_of_ten(low)), "global norm", tag("span", power_of_ten(high)))
