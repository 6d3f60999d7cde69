"""The Check tab: the settings, a check that runs beside the notebook, and its result."""

import dataclasses
import threading
import time
from collections.abc import Sequence
from typing import Any

import ipywidgets
import numpy as np

from gradscope.checking import Check, GradCheckConfig, GradCheckResult
from gradscope.display import MAX_ROWS, count, number
from gradscope.errors import ArgumentError
from gradscope.widgets import blocks
from gradscope.widgets.blocks import Block
from gradscope.widgets.pane import Pane, button, styled
from gradscope.widgets.pictures import check_picture
from gradscope.widgets.state import Change, Inspection

_PROGRESS_SECONDS = 0.1
_WORST_ELEMENTS = 5


class _Cancelled(Exception):
    pass


def _setting(control: Any) -> Any:
    """A control's value. A text box holds a whole number, or nothing for None."""
    if not isinstance(control, ipywidgets.Text):
        return control.value
    text = control.value.strip()
    if text and not text.isdecimal():
        raise ArgumentError(
            f"{control.description} must be a whole number, or empty for {control.placeholder}, not {text!r}."
        )
    return int(text) if text else None


def _worst_elements(state: Inspection, check: Check) -> Block:
    assert check.node is not None and check.input is not None
    shape = np.shape(state.recording.edges[check.node][check.input].value)
    with np.errstate(all="ignore"):
        errors = abs(check.samples["analytic"] - check.samples["numeric"])
    rows = [
        [
            str(list(map(int, np.unravel_index(check.samples["index"][n], shape)))),
            *(f"{check.samples[side][n]:.6g}" for side in ("analytic", "numeric")),
            number(float(errors[n])),
            str(check.samples["outcome"][n]).replace("_", "-"),
        ]
        for n in np.lexsort((-errors, check.samples["outcome"] != "fail"))[:_WORST_ELEMENTS]
    ]
    return blocks.table(["worst elements", "analytic", "numeric", "error", ""], rows)


def check_blocks(state: Inspection, width: int, theme: str) -> list[Block]:
    result = state.check_result
    if result is None:
        return [
            blocks.text(
                "Compares each op's backward rule with finite differences, on the inputs that it had in this run."
            )
        ]
    selected = tuple(check for check in result.checks if (check.node,) == state.selection and not check.passed)
    worst = (GradCheckResult(selected) if selected else result).worst
    if worst is None:
        return [blocks.text(result.message, "warning")]
    tally = f"{len(result.failed):,} of {count(len(result.checks), 'check')} failed" if result.failed else ""
    label = blocks.verdict_chip(worst.status)
    shown = [blocks.card(label, worst.title, worst.message or result.message, worst.fix)]
    if result.passed:
        shown = [blocks.card(blocks.verdict_chip("pass"), count(len(result.verdicts), "node"), result.message, "")]
    if worst.samples.size and worst.input is not None:
        shown += [{"type": "picture", **check_picture(worst, width, theme)}, _worst_elements(state, worst)]
    ranked = sorted(result.checks, key=lambda check: (check.status != "fail", check.passed, -check.max_rel_error))
    rows = [
        [
            blocks.link(state.recording, check.node),
            check.op,
            check.input_name or "",
            f"{check.checked:,}",
            number(check.max_rel_error),
            blocks.verdict_chip(check.status),
        ]
        for check in ranked[:MAX_ROWS]
        if check.node is not None
    ]
    return [*shown, blocks.table(["node", "op", "input", "elements", "rel. error", tally], rows, len(ranked))]


class CheckPanel:
    def __init__(self, change: Change, result: Pane) -> None:
        self._change, self._cancelled = change, threading.Event()
        self.worker: threading.Thread | None = None
        self._controls = {
            "eps": ipywidgets.FloatText(step=None),
            "rtol": ipywidgets.FloatText(step=None),
            "atol": ipywidgets.FloatText(step=None),
            "max_elements": ipywidgets.Text(placeholder="all"),
            "seed": ipywidgets.Text(placeholder="random"),
            "double_precision": ipywidgets.Checkbox(indent=False),
        }
        for name, control in self._controls.items():
            control.description = name
        self.config = GradCheckConfig()
        self._selection = button("Check selection", lambda: self.start(everything=False), button_style="primary")
        self._all = button("Check all", lambda: self.start(everything=True))
        self._progress = ipywidgets.FloatProgress(max=1)
        self._running = styled(ipywidgets.HBox([self._progress, button("Cancel", self.cancel)]), "gs-running")
        self._set_running(False)
        settings = styled(ipywidgets.Box(list(self._controls.values())), "gs-settings")
        actions = styled(ipywidgets.HBox([self._selection, self._all, self._running]), "gs-actions")
        self.widget = styled(ipywidgets.VBox([settings, actions, result]), "gs-panel", "gs-check")

    @property
    def config(self) -> GradCheckConfig:
        return GradCheckConfig(**{name: _setting(control) for name, control in self._controls.items()})

    @config.setter
    def config(self, config: GradCheckConfig) -> None:
        for name, value in dataclasses.asdict(config).items():
            control = self._controls[name]
            if isinstance(control, ipywidgets.Text):
                control.value = "" if value is None else str(value)
            else:
                control.value = value

    def _set_running(self, running: bool) -> None:
        self._selection.disabled = self._all.disabled = running
        self._running.layout.visibility, self._progress.value = "visible" if running else "hidden", 0

    def start(self, *, everything: bool) -> None:
        """Check in a thread: while the kernel itself is busy, a click on Cancel cannot reach it."""
        with self._change() as state:
            if not everything and not state.selection:
                raise ArgumentError("Select a node first: click one in the graph, or check all.")
            if self.worker is None or not self.worker.is_alive():
                arguments = state, None if everything else state.selection, self.config
                self._cancelled.clear()
                self._set_running(True)
                self.worker = threading.Thread(target=self._work, args=arguments, name="gradscope check", daemon=True)
                self.worker.start()

    def cancel(self) -> None:
        self._cancelled.set()

    def _work(self, state: Inspection, nodes: Sequence[int] | None, config: GradCheckConfig) -> None:
        reported = time.monotonic()

        def progress(done: float, total: int) -> None:
            nonlocal reported
            if self._cancelled.is_set():
                raise _Cancelled
            if time.monotonic() - reported > _PROGRESS_SECONDS:
                self._progress.value, reported = done / max(total, 1), time.monotonic()

        outcome: GradCheckResult | Exception
        try:
            outcome = state.run_check(nodes, config, progress)
        except Exception as error:
            outcome = error
        if not self._cancelled.is_set():
            with self._change():
                if isinstance(outcome, Exception):
                    raise outcome
                state.show_check(outcome)
        self._set_running(False)
