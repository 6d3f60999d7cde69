"""The dashboard's three groups of controls. Each shows the debugger's state in `refresh`, and acts through `act`."""

import math
from collections.abc import Callable
from typing import Any

import anywidget
import ipywidgets
import numpy as np
import traitlets

from gradscope.clipping.strategies import GlobalNorm, Strategy
from gradscope.display import Markup, number, percent, tag
from gradscope.plots.palette import decades
from gradscope.training import GradientDebugger
from gradscope.widgets import dashboard_markup as markup
from gradscope.widgets.assets import script
from gradscope.widgets.inspector import Inspector
from gradscope.widgets.pane import button, styled
from gradscope.widgets.state import opening_step

# Runs what the user asked for, shows any error in the dashboard, and refreshes it.
Act = Callable[[Callable[[], object]], None]

_SUGGESTED_PERCENTILE = 95


def row(*children: Any) -> Any:
    return styled(ipywidgets.Box(children), "gd-line")


def show_if(widget: Any, shown: bool) -> None:
    widget.layout.display = None if shown else "none"


class Slider(anywidget.AnyWidget):
    """A slider that tells the user's moves from the kernel's.

    Those of ipywidgets send back a value that the kernel set, snapped to their step, as though it had been chosen.
    """

    _esm = script("dashboard_slider.js")

    label = traitlets.Unicode().tag(sync=True)
    continuous = traitlets.Bool().tag(sync=True)
    # Lowest, highest and step.
    scale = traitlets.Tuple(default_value=(0, 1, 1)).tag(sync=True)
    position = traitlets.Float().tag(sync=True)
    # Set by the page alone: a position, and when it was chosen.
    chosen = traitlets.Any().tag(sync=True)

    def __init__(self, label: str, choose: Callable[[float], None], *, continuous: bool) -> None:
        super().__init__(label=label, continuous=continuous)
        self.observe(lambda change: choose(change.new[0]), "chosen")


class RunBar:
    """The progress of `debugger.run`, and its buttons."""

    def __init__(self, debugger: GradientDebugger, act: Act) -> None:
        self._debugger = debugger
        self._progress, self._count = ipywidgets.IntProgress(), styled(ipywidgets.HTML(), "gd-progress-text")

        def control(label: str) -> Any:
            return button(label, lambda: act(getattr(debugger.current_run, label.lower())))

        self.buttons = {label: control(label) for label in ("Pause", "Resume", "Step", "Stop")}
        self.widget = styled(row(self._progress, self._count, *self.buttons.values()), "gd-run")

    def refresh(self) -> None:
        run = self._debugger.current_run
        show_if(self.widget, run is not None)
        if run is not None:
            self._progress.max, self._progress.value = max(run.total, 1), run.done
            self._count.value = f"{run.done:,} / {run.total:,}"
            status = run.status
            for label, control in self.buttons.items():
                needed = {"Pause": "running", "Resume": "paused"}.get(label, status)
                control.disabled = not run.is_active or status != needed


class ClipControl:
    """A threshold for the global norm, under the distribution of the norms so far."""

    def __init__(self, debugger: GradientDebugger, act: Act) -> None:
        self._debugger = debugger
        # A choice that waits for the running cell to end.
        self._chosen: list[Strategy | None] = []
        self._suggestion = 1.0
        self._title, self._bars, self._effect = ipywidgets.HTML(), ipywidgets.HTML(), ipywidgets.HTML()
        # Its positions are powers of ten.
        self.slider = Slider("Threshold", lambda power: act(lambda: self._choose(10.0**power)), continuous=True)
        self.suggest = button("Use suggestion", lambda: act(lambda: self._choose(self._suggestion)))
        self.off = button("No clipping", lambda: act(lambda: self._choose(None)))
        children = [self._title, self._bars, self.slider, self._effect, row(self.suggest, self.off)]
        self.widget = styled(ipywidgets.VBox(children), "gd-card", "gd-clip-control")

    def _choose(self, threshold: float | None) -> None:
        self._chosen = [None if threshold is None else GlobalNorm(float(f"{threshold:.3g}"))]

    def refresh(self, *, deferred: bool) -> None:
        debugger = self._debugger
        if self._chosen and not deferred:
            debugger.clip = self._chosen.pop()
        strategy, norms = self._chosen[0] if self._chosen else debugger.clip, debugger.history.norms
        threshold = self._threshold_of(strategy)
        largest = norms.percentile(100) if norms.ascending else 0
        self.suggest.disabled, self.off.disabled = not largest, strategy is None
        if largest:
            self._suggestion = float(f"{norms.percentile(_SUGGESTED_PERCENTILE) or largest:.2g}")
            self.suggest.description = f"Use {number(self._suggestion)} ({_SUGGESTED_PERCENTILE}th percentile)"
        low, high = self._fit_slider([norms.percentile(5), largest] if largest else [], threshold)
        self._title.value = markup.box(
            "gd-heading", tag("b", "Clipping"), markup.box("gs-chip gs-mono", strategy or "off")
        )
        self._bars.value = markup.distribution(norms, low, high, threshold)
        self._effect.value = markup.scale_ends(low, high) + self._describe(threshold, deferred)

    def _threshold_of(self, strategy: Strategy | None) -> float | None:
        history = self._debugger.history
        latest = history[-1].threshold if history and strategy is not None else math.nan
        threshold = strategy.max_norm if isinstance(strategy, GlobalNorm) else latest
        return threshold if math.isfinite(threshold) else None

    def _fit_slider(self, norms: list[float], threshold: float | None) -> tuple[int, int]:
        """The range follows the norms alone, so that it stays put under a drag, unless the threshold is beyond it."""
        low, high = decades(np.array([norm for norm in norms if norm]).clip(1e-100, 1e100))
        low -= 1
        if threshold is not None:
            low, high = min(low, math.floor(math.log10(threshold))), max(high, math.ceil(math.log10(threshold)))
        self.slider.scale = low, high, 0.01
        self.slider.position = high if threshold is None else math.log10(threshold)
        return low, high

    def _describe(self, threshold: float | None, deferred: bool) -> Markup:
        norms = self._debugger.history.norms
        if not norms.ascending:
            text = "The norms will appear here as the steps come in."
        elif threshold is None:
            text = "The global norms so far. Drag the slider to put a limit on them."
        else:
            share = percent(norms.share_above(threshold))
            text = f"A limit of {number(threshold)} would clip {share} of the steps so far."
        waiting = markup.box("gs-notice gs-warning", "The loop's cell is running: changes apply when the cell ends.")
        return markup.box("gd-effect", text, waiting if deferred else "")


class StepPicker:
    """A slider over the kept traces, which opens the chosen one in the inspector."""

    def __init__(self, debugger: GradientDebugger, act: Act) -> None:
        self._debugger = debugger
        self.step: int | None = None
        self.inspector: Inspector | None = None
        self.slider = Slider("Step", lambda position: act(lambda: self._open_at(position)), continuous=False)
        self._label, self._holder = styled(ipywidgets.HTML(), "gd-step-text"), ipywidgets.VBox()
        self.toggle = button("Inspect", lambda: act(self._toggle))
        title = ipywidgets.HTML(tag("b", "Kept traces"))
        self.widget = styled(
            ipywidgets.VBox([row(title, self.slider, self._label, self.toggle), self._holder]), "gd-steps"
        )

    def _toggle(self) -> None:
        if self.inspector:
            self.close()
        else:
            self._open_at(self.slider.position)

    def _open_at(self, position: float) -> None:
        kept = list(self._debugger.traces)
        self.open(kept[min(int(position), len(kept) - 1)])

    def open(self, step: int) -> None:
        inspector = Inspector(self._debugger.trace_at(step))
        self.close()
        self.step, self.inspector, self._holder.children = step % self._debugger.steps, inspector, [inspector]

    def close(self) -> None:
        if self.inspector is not None:
            self._holder.children = []
            self.inspector.close()
        self.step = self.inspector = None

    def refresh(self) -> None:
        traces, failure = self._debugger.traces, self._debugger.first_failure
        show_if(self.widget, bool(traces))
        if not traces:
            return
        kept = list(traces)
        step = opening_step(traces, failure) if self.step is None else self.step
        self.slider.scale = 0, len(kept) - 1, 1
        self.slider.position = kept.index(step) if step in traces else 0
        is_failure = failure is not None and traces.get(step) is failure
        chip = markup.box("gs-chip gs-bad", "first failure") if is_failure else ""
        self._label.value = markup.box("gd-heading", f"step {step:,}", chip)
        self.toggle.description = "Close" if self.inspector else "Inspect"
