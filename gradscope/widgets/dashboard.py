"""The live dashboard of a GradientDebugger."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import ipywidgets
from IPython.core.getipython import get_ipython
from IPython.display import display

from gradscope.display import tag
from gradscope.errors import ArgumentTypeError
from gradscope.plots.history import HistoryFigure
from gradscope.plots.history_panels import MEASURES
from gradscope.plots.style import DPI, FONT_SIZE, LIGHT, PIXELS_PER_INCH, plain, to_png
from gradscope.training import GradientDebugger
from gradscope.widgets import dashboard_markup as markup
from gradscope.widgets.assets import stylesheet
from gradscope.widgets.cells import close_on_rerun
from gradscope.widgets.dashboard_controls import ClipControl, RunBar, StepPicker, row
from gradscope.widgets.inspector import Inspector
from gradscope.widgets.pane import parts_of, styled
from gradscope.widgets.theme import ThemeProbe

# Faster updates make the Jupyter server drop messages.
_SHORTEST_INTERVAL = 0.25
_LONGEST_INTERVAL = 10
# The share of a running loop's time that may go to drawing.
_DRAWING_SHARE = 0.05
_STILL_WIDTH = 960
_BUSY = ("running", "training")


class _Probe(ThemeProbe):
    _css = stylesheet("theme.css", "dashboard.css")


class Dashboard(ipywidgets.VBox):  # type: ignore[misc]
    """A run's plots, findings and controls. With the extension loaded, displaying a debugger makes one."""

    _debugger: GradientDebugger | None = None

    def __init__(self, debugger: GradientDebugger) -> None:
        if not isinstance(debugger, GradientDebugger):
            raise ArgumentTypeError(f"A dashboard shows a GradientDebugger, not {type(debugger).__name__}.")
        self._debugger, self._shell, self._probe = debugger, get_ipython(), _Probe()
        # Steps end on the training thread, and the controls' callbacks arrive on others.
        self._lock, self._refreshing = threading.RLock(), False
        # Whether a plain loop has made a step in the cell that is running.
        self._in_loop = False
        self._status, self._timer = "", threading.Timer(0, self.refresh)
        self._text_due = self._picture_due = 0.0
        self._figures: dict[tuple[int, str], HistoryFigure] = {}
        self._drawn: object = None
        self._error: BaseException | None = None
        self._stills: list[Any] = []
        self._still_steps = debugger.steps
        super().__init__(self._build(debugger), _dom_classes=("gradscope", "gs-dashboard"))
        self.refresh()
        debugger.listeners.append(self._after_step)
        if self._shell is not None:
            self._shell.events.register("post_run_cell", self._after_cell)
        close_on_rerun(self)

    def _build(self, debugger: GradientDebugger) -> list[Any]:
        self._header, self._notice, self._findings = ipywidgets.HTML(), ipywidgets.HTML(), ipywidgets.HTML()
        self._picture = styled(ipywidgets.Image(format="png"), "gd-history")
        self.run_bar, self.clip_control = RunBar(debugger, self._act), ClipControl(debugger, self._act)
        self.step_picker = StepPicker(debugger, self._act)
        self.measure = ipywidgets.Dropdown(options=list(MEASURES), description="Heat map")
        self.series = ipywidgets.Dropdown(description="Histograms")
        for chooser, traits in ((self.measure, "value"), (self.series, "value"), (self._probe, ["name", "width"])):
            chooser.observe(lambda _: self._act(lambda: None), traits)
        findings = styled(ipywidgets.VBox([ipywidgets.HTML(tag("b", "Findings")), self._findings]), "gd-card")
        return [
            self._probe,
            self._header,
            self.run_bar.widget,
            styled(self._notice, "gd-alert"),
            self._picture,
            styled(row(self.measure, self.series), "gd-choices"),
            styled(ipywidgets.Box([findings, self.clip_control.widget]), "gd-cards"),
            self.step_picker.widget,
        ]

    @contextlib.contextmanager
    def _showing_errors(self) -> Iterator[None]:
        """Nobody would see an exception in a callback, and one in drawing must not stop the training."""
        try:
            yield
        except Exception as error:
            self._error, self._notice.value = error, markup.error(error)

    def _act(self, action: Callable[[], object]) -> None:
        with self._lock:
            # A control that `refresh` moves reports that as a change too.
            if not self._refreshing:
                self._error = None
                with self._showing_errors():
                    action()
                self.refresh()

    def _current_status(self) -> str:
        run = self._debugger and self._debugger.current_run
        return "training" if self._in_loop else run.status if run else ""

    def _after_step(self) -> None:
        if self._shell is not None and threading.current_thread() is threading.main_thread():
            self._in_loop = True
        status, now = self._current_status(), time.monotonic()
        run = self._debugger.current_run if self._debugger else None
        if status in _BUSY:
            if status != self._status or now >= self._text_due:
                self.refresh(draw=now >= self._picture_due)
        elif run is not None and run.thread is threading.current_thread():
            self.refresh()
        elif not self._timer.is_alive():
            # Nothing will announce the end of a loop on a thread of the user's own.
            self._timer = threading.Timer(self._picture_due - now, self.refresh)
            self._timer.daemon = True
            self._timer.start()

    def _after_cell(self, result: object) -> None:
        if self._in_loop:
            self._in_loop = False
            self.refresh()

    def refresh(self, *, draw: bool = True) -> None:
        """Show the run as it is now. Steps, controls and the end of a cell do this by themselves."""
        with self._lock, self._showing_errors():
            if (debugger := self._debugger) is None:
                return
            self._refreshing = True
            try:
                self._show_text(debugger)
                if draw:
                    self._draw(debugger)
            finally:
                self._refreshing, self._text_due = False, time.monotonic() + _SHORTEST_INTERVAL

    def _show_text(self, debugger: GradientDebugger) -> None:
        self._status, run = self._current_status(), debugger.current_run
        self.clip_control.refresh(deferred=self._in_loop)
        self.run_bar.refresh()
        self.step_picker.refresh()
        self._header.value = markup.header(debugger, self._status)
        self._findings.value = markup.findings(debugger)
        self._notice.value = markup.error(self._error or (run.error if run else None))
        if (names := tuple(debugger.history.names())) != self.series.options:
            chosen, self.series.options = self.series.value, names
            self.series.value = chosen or names[0]

    def _draw(self, debugger: GradientDebugger) -> None:
        started, is_busy = time.monotonic(), self._status in _BUSY
        look = max(self._probe.width, 320), str(self._probe.name)
        choices = self.measure.value, self.series.value, self.step_picker.step
        if (wanted := (debugger.steps, look, choices, is_busy)) != self._drawn:
            if look not in self._figures:
                self._figures = {look: HistoryFigure(look[0], self._probe.theme)}
            figure = self._figures[look].show(debugger.history, *choices)
            # A moving picture can do with a quarter of the pixels.
            figure.set_dpi(PIXELS_PER_INCH if is_busy else DPI)
            self._picture.value, self._drawn = to_png(figure), wanted
        if not is_busy and self._stills and self._still_steps != debugger.steps:
            self._still_steps, still = debugger.steps, _still(debugger)
            for output in self._stills:
                output.update(**still)
        is_in_step = is_busy or self._timer is threading.current_thread()
        # By the clock, so that on a busy machine the drawing gives way as the training does.
        rest = (time.monotonic() - started) / _DRAWING_SHARE if is_in_step else _SHORTEST_INTERVAL
        self._picture_due = time.monotonic() + min(rest, _LONGEST_INTERVAL)

    def _ipython_display_(self) -> None:
        """The widget, and then a picture that it hides. A saved notebook shows that in its place."""
        display(self._repr_mimebundle_(), raw=True)
        if self._debugger is not None:
            still = _still(self._debugger)
            self._stills.append(display(still.pop("obj"), display_id=True, **still))

    def inspect(self, step: int) -> Inspector:
        """Open a kept step in the inspector below the plots, as the step slider does."""
        with self._lock:
            self.step_picker.open(step)
            self.refresh()
            assert self.step_picker.inspector is not None
            return self.step_picker.inspector

    def __repr__(self) -> str:
        if self._debugger is None:
            return "<Dashboard: closed>"
        # The count of a run in progress would differ each time that a notebook is run.
        is_changing = self._debugger.current_run is not None and self._debugger.current_run.is_active
        return "<Dashboard: running>" if is_changing else repr(self._debugger).replace("GradientDebugger", "Dashboard")

    def close(self) -> None:
        """Remove the dashboard and let go of its debugger. A run in the background goes on."""
        if self._debugger is not None:
            with self._lock:
                self._debugger.listeners.remove(self._after_step)
                self._debugger = None
                if self._shell is not None:
                    self._shell.events.unregister("post_run_cell", self._after_cell)
                self.step_picker.close()
                for part in list(parts_of(self)):
                    part.close()
                del self.run_bar, self.clip_control, self.step_picker
                self.children = ()
        super().close()


def _still(debugger: GradientDebugger) -> dict[str, Any]:
    """The arguments that display the plots, with the findings named under them. The text never varies."""
    figure = HistoryFigure(_STILL_WIDTH, caption_height=24).show(debugger.history)
    found = "; ".join(f"{finding.kind} at {finding.when}" for finding in debugger.findings)
    caption = plain(f"Findings: {found or 'none'}", 150)
    figure.text(0.02, 0.02, caption, size=FONT_SIZE + 0.5, color=LIGHT.warning if found else LIGHT.muted)
    bundle = {"image/png": to_png(figure, compression=6), "text/plain": "<the run's plots and findings>"}
    return {"obj": bundle, "raw": True, "metadata": {"image/png": {"width": _STILL_WIDTH}}}


def show(debugger: GradientDebugger) -> Dashboard:
    """Display a debugger's dashboard."""
    dashboard = Dashboard(debugger)
    close_on_rerun(dashboard, debugger)
    display(dashboard)
    return dashboard
