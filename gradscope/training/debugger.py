"""GradientDebugger: a flight recorder around the steps of a training loop."""

import contextlib
import copy
import operator
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any, Self

from gradscope import display
from gradscope.autograd.callstack import user_frame
from gradscope.autograd.mode import MODE
from gradscope.clipping.clipper import PASS_NON_FINITE, GradientClipper
from gradscope.clipping.results import ClippingResults, ClippingStats
from gradscope.clipping.strategies import Strategy
from gradscope.diagnosis import Report, diagnose
from gradscope.errors import ArgumentError, ArgumentTypeError, NodeLookupError, TraceError
from gradscope.settings import checked_count, checked_number
from gradscope.tracing.context import TracerContext, checked_node_clips
from gradscope.training.breakpoints import Breakpoint
from gradscope.training.findings import FindingLog, GradientError, RunFindings
from gradscope.training.history import History, HistoryState
from gradscope.training.observation import Observation, Place
from gradscope.training.opening import Opening
from gradscope.training.recorded import observe_arrays
from gradscope.training.recorder import Recorder
from gradscope.training.runner import Run
from gradscope.training.traced import TensorObserver
from gradscope.training.traces import KeptTraces

_POLICIES = ("raise", "skip", "record")


@dataclass
class Step:
    """What became of one step. It is filled in when the step ends."""

    step: int
    # Whether the gradients were not finite and have been dropped.
    skipped: bool = False
    clipping: ClippingResults = field(default_factory=ClippingResults)


@dataclass
class DebuggerState:
    """All that a saved run holds. Parameters, breakpoints and node clips belong to the program, and are left out."""

    history: HistoryState
    log: FindingLog
    traces: KeptTraces
    clip: Strategy | None
    clipping_stats: ClippingStats
    on_nonfinite: str


class GradientDebugger:
    """Records, checks and clips the gradients of every step of a training loop. Display it for the live dashboard.

    A non-finite gradient raises `GradientError` before it can reach the weights. With `on_nonfinite="skip"` every
    `.grad` becomes None in its place, and with "record" the loop goes on. The latest `keep_traces` traces are kept, as
    far as they fit in `memory_budget` bytes, and so is the first failure's.

    >>> import gradscope as gs, numpy as np
    >>> w = gs.tensor([3.0, 4.0], requires_grad=True)
    >>> debugger = gs.GradientDebugger({"w": w}, clip=gs.GlobalNorm(1.0))
    >>> with debugger.step():
    ...     np.sum(w * w).backward()
    >>> w.grad
    array([0.6, 0.8])
    >>> debugger.history[0].global_norm
    10.0
    """

    def __init__(
        self,
        params: Any = None,
        *,
        clip: Strategy | None = None,
        node_clips: Mapping[Any, Strategy] | None = None,
        on_nonfinite: str = "raise",
        keep_traces: int = 8,
        memory_budget: float = 2**30,
    ) -> None:
        if on_nonfinite not in _POLICIES:
            raise ArgumentError(f'on_nonfinite must be "raise", "skip" or "record", not {on_nonfinite!r}.')
        budget = checked_number("memory_budget", memory_budget, "a number of bytes", lambda x: x >= 0)
        self._on_nonfinite = on_nonfinite
        self.clipper = None if clip is None else GradientClipper(clip)
        self.node_clips = checked_node_clips(node_clips)
        self.breakpoints: list[Breakpoint] = []
        self.current_run: Run | None = None
        # Called after each step, and when a run pauses or ends, on the thread that trains.
        self.listeners: list[Callable[[], None]] = []
        self._observer = TensorObserver(params)
        self._recorder = Recorder(
            History(), FindingLog(), KeptTraces(checked_count("keep_traces", keep_traces), budget)
        )
        self._in_step = threading.Lock()
        self._opening: Opening | None = None

    @property
    def steps(self) -> int:
        """The number of steps so far, which is also the number of the next."""
        return self.history.steps

    @property
    def history(self) -> History:
        """The statistics of the whole run."""
        return self._recorder.history

    @property
    def findings(self) -> RunFindings:
        """Each problem of the run once, with its steps."""
        return self._recorder.log.findings()

    @property
    def traces(self) -> dict[int, TracerContext]:
        """The kept traces by step."""
        return self._recorder.traces.by_step()

    @property
    def first_failure(self) -> TracerContext | None:
        """The trace of the first step with a non-finite gradient."""
        return next(iter(self._recorder.traces.failure.values()), None)

    @property
    def clip(self) -> Strategy | None:
        """The clipping strategy. A new one applies from the next step, and `clipper.stats` carry on."""
        return self.clipper.strategy if self.clipper else None

    @clip.setter
    def clip(self, strategy: Strategy | None) -> None:
        clipper = None if strategy is None else GradientClipper(strategy)
        if clipper and self.clipper:
            clipper.stats = self.clipper.stats
        self.clipper = clipper

    def trace_at(self, step: int) -> TracerContext:
        """The trace of a kept step. A negative step counts from the end."""
        if not hasattr(step, "__index__"):
            raise ArgumentTypeError(f"A step is a whole number, not {type(step).__name__}.")
        traces, step = self.traces, operator.index(step)
        if (trace := traces.get(step + self.steps if step < 0 else step)) is None:
            kept = f"Kept: {', '.join(map(str, list(traces)[-20:]))}" if traces else "None is kept"
            raise NodeLookupError(
                f"There is no trace of step {step}. {kept}. Raise keep_traces or memory_budget, or stop at that step "
                "with break_when(step=...)."
            )
        return trace

    def break_when(
        self,
        *,
        kind: str | None = None,
        norm_above: float | None = None,
        norm_below: float | None = None,
        step: int | None = None,
        test: Callable[[TracerContext], Any] | None = None,
    ) -> Breakpoint:
        """Raise `GradientError` at the end of each step where any of the conditions holds.

        `kind` is a finding's, the norms are global and before clipping, and `test` takes the step's trace. The
        breakpoint lasts until it is removed from `breakpoints`.
        """
        breakpoint_ = Breakpoint(kind, norm_above, norm_below, step, test)
        if breakpoint_.step is not None and breakpoint_.step < self.steps:
            raise ArgumentError(f"Step {step} has passed. The next is step {self.steps}.")
        self.breakpoints.append(breakpoint_)
        return breakpoint_

    def _close_abandoned_step(self, caller: FrameType) -> None:
        if self._in_step.locked() and (opening := self._opening):
            opening.close_if_left(caller)

    def _turn(self) -> contextlib.AbstractContextManager[Any]:
        """The lock that a step holds, which must be free."""
        run = self.current_run
        if self._in_step.locked() or (run and run.is_active and run.thread is not threading.current_thread()):
            raise TraceError(
                "This debugger is already in a step or a run. Steps do not nest, and the function given to run() "
                "needs no step() of its own. To end a run, call debugger.current_run.stop() and .wait()."
            )
        return self._in_step

    def step(self) -> contextlib.AbstractContextManager[Step]:
        """Trace the forward and backward pass in a `with` block; then record, check and clip its gradients.

        Update the parameters after the block. One that raises is not counted.
        """
        caller, manager = sys._getframe(1), self._traced_step()
        self._close_abandoned_step(caller)
        if not self._in_step.locked():
            self._opening = Opening(manager, caller)
        return manager

    @contextlib.contextmanager
    def _traced_step(self) -> Iterator[Step]:
        with self._turn():
            if self._on_nonfinite == "raise" and self.history and self.history[-1].failed:
                # They were left to be looked at, and would spoil every gradient that is added to them.
                self._observer.clear_gradients()
            step, trace = Step(self.steps), TracerContext(self._observer.before_step(), node_clips=self.node_clips)
            mode, was_passing = MODE.get(), PASS_NON_FINITE.get()
            try:
                try:
                    PASS_NON_FINITE.set(True)
                    with trace:
                        yield step
                finally:
                    # The trace restores the mode too, unless an interrupt lands just as it begins to.
                    MODE.set(mode)
                    PASS_NON_FINITE.set(was_passing)
                    self._opening = None
                self._finish(step, self._observer.observe(trace), self.clipper)
            except MemoryError as error:
                error.add_note(
                    f"The debugger was also keeping the traces of {len(self.traces):,} earlier step(s). "
                    "Lower its keep_traces or memory_budget; keep_traces=0 keeps only a failure's."
                )
                raise

    def record(self, grads: Any, *, loss: Any = None, weights: Any = None) -> Step:
        """Make a step from a dict of plain arrays: hand-written backprop, or another framework's gradients.

        They are clipped in place, and zeroed if the step is skipped. `weights`, arranged like `grads`, adds the
        update-to-weight ratios and serves `UnitwiseClip`.
        """
        if any(breakpoint_.test for breakpoint_ in self.breakpoints):
            raise ArgumentError("break_when(test=...) needs a trace, and record() makes none. Break on a norm or kind.")
        with self._turn():
            step, caller, clipper = Step(self.steps), user_frame(sys._getframe()), self.clipper
            observation = observe_arrays(
                grads,
                loss,
                weights,
                Place(caller.f_code, caller.f_lasti),
                in_place=clipper is not None or self._on_nonfinite == "skip",
                needs_weights=clipper is not None and clipper.strategy.needs_weights,
            )
            self._finish(step, observation, clipper)
        return step

    def _finish(self, step: Step, observation: Observation, clipper: GradientClipper | None) -> None:
        policy, trace = self._on_nonfinite, observation.trace
        thorough = any(breakpoint_.needs_diagnosis for breakpoint_ in self.breakpoints)
        record, report, step.clipping = self._recorder.add(observation, clipper, policy, thorough=thorough)
        step.skipped = record.skipped
        if step.skipped and trace is not None:
            self._observer.clear_gradients()
        elif step.skipped:
            for g in observation.gradients.arrays:
                g[...] = 0
        self._notify()
        if record.failed and policy == "raise":
            inspect = "\n\nTo look into that step: gs.inspect(debugger.first_failure)." * (
                trace is self.first_failure is not None
            )
            message = f"Step {step.step} has a non-finite gradient. No parameter has been updated with it."
            raise GradientError(f"{message}\n\n{report!r}{inspect}", step.step, trace, report)
        for breakpoint_ in self.breakpoints:
            if reason := breakpoint_.reason(record, report, trace):
                if trace is not None:
                    full = diagnose(trace)
                    report = Report((*full, *(f for f in report if f.kind not in {g.kind for g in full})), full.notes)
                details = f"\n\n{report!r}" if report else ""
                raise GradientError(f"Stopped at step {step.step}: {reason}.{details}", step.step, trace, report)

    def _notify(self) -> None:
        for listener in self.listeners[:]:
            listener()

    def run(self, step_fn: Callable[[int], Any], steps: int, *, optimizer: Any = None) -> Run:
        """Train in a background thread, so that the dashboard's controls work meanwhile.

        For each `i` below `steps`, `step_fn(i)` runs the forward and backward pass inside `step()`. Then `optimizer`
        makes the update: an object with `.step()`, or a function of no arguments. Each step starts with no gradients.
        """
        update = getattr(optimizer, "step", optimizer)
        if not callable(step_fn):
            raise ArgumentTypeError("run() needs a function of the step's number that calls loss.backward().")
        if update is not None and not callable(update):
            raise ArgumentTypeError("optimizer must have a .step(), as in gs.optim, or be a function that updates.")

        def train_step(i: int) -> None:
            self._observer.clear_gradients()
            with self.step() as step:
                step_fn(i)
            if update is not None and not step.skipped:
                update()
            if hasattr(optimizer, "zero_grad"):
                optimizer.zero_grad()

        self._close_abandoned_step(sys._getframe(1))
        with self._turn():
            run = self.current_run = Run(train_step, checked_count("steps", steps), self._notify)
        run.thread.start()
        return run

    def state(self) -> DebuggerState:
        """A snapshot of the run as plain data, for `gs.save`."""
        recorder, clipper = self._recorder, self.clipper
        return DebuggerState(
            recorder.history.state(),
            recorder.log.copy(),
            replace(recorder.traces),
            copy.deepcopy(self.clip),
            clipper.stats if clipper else ClippingStats(),
            self._on_nonfinite,
        )

    @classmethod
    def from_state(cls, state: DebuggerState) -> Self:
        debugger = cls(clip=state.clip, on_nonfinite=state.on_nonfinite)
        debugger._recorder = Recorder(History.from_state(state.history), state.log, state.traces)
        if debugger.clipper:
            debugger.clipper.stats = state.clipping_stats
        return debugger

    def __repr__(self) -> str:
        return (
            f"<GradientDebugger: {display.count(self.steps, 'step')}, {display.count(len(self.findings), 'finding')}>"
        )

    def _repr_html_(self) -> str:
        hint = display.tag("div", "Run %load_ext gradscope to display this as a live dashboard.", style="opacity:0.7")
        return display.tag("div", display.tag("b", repr(self)[1:-1]), display.Markup(self.findings._repr_html_()), hint)
