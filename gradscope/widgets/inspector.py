"""The inspector widget."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import ipywidgets
from IPython.core.getipython import get_ipython
from IPython.display import display

from gradscope.checking import GradCheckConfig, GradCheckResult
from gradscope.clipping.results import ClippingResult
from gradscope.clipping.strategies import Strategy
from gradscope.diagnosis import Report
from gradscope.errors import ArgumentTypeError, GradscopeError, TraceError
from gradscope.tracing.context import Node, TracerContext
from gradscope.widgets import blocks, views
from gradscope.widgets.cells import close_on_rerun
from gradscope.widgets.check_panel import CheckPanel
from gradscope.widgets.clip_panel import ClipPanel, clip_code
from gradscope.widgets.pane import Pane, parts_of, styled
from gradscope.widgets.pictures import still_picture
from gradscope.widgets.screen import Screen
from gradscope.widgets.state import Inspection
from gradscope.widgets.theme import ThemeProbe

_PANE_KINDS = {
    "summary": "summary", "graph": "graph", "flow": "flow", "details": "details", "source": "source",
    "check": "blocks", "clip": "blocks", "error": "blocks",
}  # fmt: skip


class Inspector(ipywidgets.VBox):  # type: ignore[misc]
    """A trace's graph, gradient flow, details, source, checks and clips. Make one with `gs.inspect`.

    Whatever a click can choose is also a property to read or set.
    """

    _screen: Screen | None = None

    def __init__(self, t: TracerContext, baseline: TracerContext | None = None) -> None:
        state = Inspection(t, baseline)
        self._lock, self._probe = threading.RLock(), ThemeProbe()
        panes = self._panes = {name: Pane(kind, self._act) for name, kind in _PANE_KINDS.items()}
        self._check_panel = CheckPanel(self._user_change, panes["check"])
        self._clip_panel = ClipPanel(self._user_change, panes["clip"])
        self._screen = Screen(state, panes)
        self._screen.refresh_graph()
        self._clip_panel.follow(state)
        pages = [panes["details"], panes["source"], self._check_panel.widget, self._clip_panel.widget]
        tabs = styled(ipywidgets.Tab(pages, titles=("Details", "Source", "Check", "Clip")), "gs-tabs")
        body = styled(
            ipywidgets.Box([panes["graph"], styled(ipywidgets.VBox([panes["flow"], tabs]), "gs-side")]), "gs-body"
        )
        children = [self._probe, panes["summary"], styled(panes["error"], "gs-error"), body]
        super().__init__(children, _dom_classes=("gradscope", "gs-inspector"))
        self._probe.observe(lambda _: self._act({"type": "ready"}), ["name", "width"])
        close_on_rerun(self)

    @property
    def _open_screen(self) -> Screen:
        if self._screen is None:
            raise TraceError("This inspector was closed, or its cell was run again. Open another with gs.inspect(t).")
        return self._screen

    @property
    def state(self) -> Inspection:
        """What is on show, with no UI. Change it through the other properties, which redraw."""
        return self._open_screen.state

    @contextlib.contextmanager
    def _change(self) -> Iterator[Inspection]:
        with self._lock:
            screen = self._open_screen
            screen.state.require_current()
            try:
                yield screen.state
            finally:
                screen.refresh(self._probe.width, self._probe.name)
                self._clip_panel.follow(screen.state)

    @contextlib.contextmanager
    def _user_change(self) -> Iterator[Inspection]:
        """A change that comes from the page, where nobody would see an exception."""
        try:
            with self._change() as state:
                yield state
        except Exception as error:
            message = str(error) if isinstance(error, GradscopeError) else f"{type(error).__name__}: {error}"
            self._panes["error"].data = [blocks.text(message, "bad")]
        else:
            self._panes["error"].data = []

    def _act(self, action: dict[str, Any]) -> None:
        if action["type"] != "ready":
            with self._user_change():
                self._open_screen.act(action)
        elif self._screen is not None:
            self._complete()

    def _complete(self) -> None:
        """What can wait until the graph is on its way: the plot, then the findings, of which the worst is shown."""
        with self._user_change():
            pass
        if self.state.report is None:
            with self._user_change() as state:
                if state.diagnose() and not state.selection:
                    state.focus(0)

    def _ipython_display_(self) -> None:
        """The widget, and then findings and a picture that it hides. A saved notebook shows those in its place."""
        display(self._repr_mimebundle_(), raw=True)
        self._complete()
        if (report := self.state.report) is None:
            return
        markup = f'<div class="gradscope-fallback gradscope-before-picture">{report._repr_html_()}</div>'
        display({"text/html": markup, "text/plain": repr(report)}, raw=True)
        shell: Any = get_ipython()
        if "image/png" in shell.display_formatter.active_types:
            png, size = still_picture(self.state)._repr_png_()
            display(
                {"image/png": png, "text/plain": "<the graph and its gradient flow>"},
                metadata={"image/png": size},
                raw=True,
            )

    def __repr__(self) -> str:
        return f"<Inspector: {', '.join(views.facts(self.state)) if self._screen else 'closed'}>"

    def close(self) -> None:
        """Remove the inspector and let go of its trace."""
        if self._screen is not None:
            self._check_panel.cancel()
            with self._lock:
                self._screen = None
                for part in list(parts_of(self)):
                    part.close()
        super().close()

    @property
    def trace(self) -> TracerContext:
        """The trace as it was recorded."""
        return self.state.trace

    @property
    def findings(self) -> Report:
        """The trace's diagnosis."""
        with self._change() as state:
            return state.diagnose()

    @property
    def selection(self) -> list[Node]:
        """The selected nodes. Set it to a key, a list of keys, or None."""
        return [Node(self.trace, i) for i in self.state.selection]

    @selection.setter
    def selection(self, keys: Any) -> None:
        with self._change() as state:
            state.select([] if keys is None else state.find(keys))

    @property
    def color(self) -> str:
        """What the graph's colours show: "size", "gain", "zeros", "verdict" or, with a baseline, "change"."""
        return self.state.color

    @color.setter
    def color(self, mode: str) -> None:
        with self._change() as state:
            state.set_color(mode)

    @property
    def iteration(self) -> int | None:
        """The iteration on show of the loop that the slider moves, if there is one."""
        current = self.state.current_loop()
        return current and self.state.outline.iteration_of(*current)

    @iteration.setter
    def iteration(self, n: int) -> None:
        with self._change() as state:
            state.show_iteration(n)

    @property
    def config(self) -> GradCheckConfig:
        """The settings in the Check tab."""
        return self._check_panel.config

    @config.setter
    def config(self, config: GradCheckConfig) -> None:
        if not isinstance(config, GradCheckConfig):
            raise ArgumentTypeError(f"config must be a gs.GradCheckConfig, not {type(config).__name__}.")
        self._check_panel.config = config

    def check(self, nodes: Any = None) -> GradCheckResult:
        """Check a key or a list of keys; by default the selection or, if there is none, everything."""
        chosen = (self.state.selection or None) if nodes is None else self.state.find(nodes)
        result = self.check_result = self.state.run_check(chosen, self.config)
        return result

    @property
    def check_result(self) -> GradCheckResult | None:
        """The latest check. Set it to show a result of `gs.check_nodes` for this trace."""
        return self.state.check_result

    @check_result.setter
    def check_result(self, result: GradCheckResult) -> None:
        if not isinstance(result, GradCheckResult):
            raise ArgumentTypeError(f"check_result must come from gs.check_nodes, and is a {type(result).__name__}.")
        with self._change() as state:
            state.show_check(result)

    @property
    def clip(self) -> Strategy | None:
        """The strategy that is tried on all parameters."""
        return self.state.clip

    @clip.setter
    def clip(self, strategy: Strategy | None) -> None:
        with self._change() as state:
            state.set_clips(strategy, state.node_clips)

    @property
    def node_clips(self) -> dict[Any, Strategy]:
        """A copy of the strategies that are tried on nodes, by key. Assign a dict to change them."""
        return dict(self.state.node_clips)

    @node_clips.setter
    def node_clips(self, node_clips: Mapping[Any, Strategy] | None) -> None:
        with self._change() as state:
            state.set_clips(state.clip, node_clips)

    @property
    def replayed(self) -> TracerContext:
        """The trace under the clips that are tried."""
        return self.state.replayed

    @property
    def clipping(self) -> list[ClippingResult]:
        """A result for each gradient that the clips were tried on."""
        return self.replayed.clipping

    @property
    def clip_code(self) -> str:
        """The Python that makes the clips permanent."""
        return clip_code(self.state)


def inspect(t: TracerContext, *, baseline: TracerContext | None = None) -> Inspector:
    """The inspector for a trace, optionally compared with a `baseline` trace. Display it in a notebook.

    >>> import gradscope as gs, numpy as np
    >>> w = gs.tensor([3.0, 4.0], requires_grad=True)
    >>> with gs.trace({"w": w}) as t:
    ...     np.sum(w * w).backward()
    >>> inspector = gs.inspect(t)
    >>> inspector.clip = gs.GlobalNorm(1.0)
    >>> inspector.replayed.gradient("w")
    array([0.6, 0.8])
    >>> inspector.close()
    """
    return Inspector(t, baseline)


def show(t: TracerContext) -> Inspector:
    """Display a trace's inspector."""
    inspector = Inspector(t)
    close_on_rerun(inspector, t)
    display(inspector)
    return inspector
