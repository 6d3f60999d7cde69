"""Checking the backward rules of a trace, one node at a time."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradscope.autograd.handle import Handle
from gradscope.autograd.mode import untraced
from gradscope.autograd.node import Node
from gradscope.backend import Array
from gradscope.checking.compare import compare, compare_together, unchecked
from gradscope.checking.config import GradCheckConfig, config_or_default
from gradscope.checking.draws import Draws
from gradscope.checking.progress import Progress, Tick, part, reporting
from gradscope.checking.replayed import REGION_OPS, ForwardError, ReplayedOp, RuleError
from gradscope.checking.result import Check, GradCheckResult
from gradscope.checking.screen import screen
from gradscope.checking.subject import Packed, working_value
from gradscope.errors import ArgumentError, ArgumentTypeError, AutogradError, TraceError
from gradscope.tracing.context import TracerContext

# A node with more inputs gets one check for all of them, since each check evaluates the whole op.
_MOST_SEPARATE_INPUTS = 8
# Constant between jumps, so that no input gives them a slope.
STAIRCASES = frozenset(("round", "rint", "fix", "floor", "ceil", "trunc", "sign", "heaviside", "floor_divide"))
_MANY_STEPS = 1e4


def check_nodes(
    t: TracerContext, nodes: Any = None, config: GradCheckConfig | None = None, *, progress: Progress | None = None
) -> GradCheckResult:
    """Check the backward rule of each chosen node by replaying that op alone on its recorded inputs.

    `nodes` is a key (a node id, a Tensor, a name or a compiled regex) or several; the default is all.
    `progress(done, total)` replaces the status line of a long check, and cancels it by raising.

    >>> import gradscope as gs, numpy as np
    >>> square = gs.custom_op(np.square, lambda grad, out, x: grad * x)
    >>> x = gs.tensor([1.0, 2.0, 3.0], requires_grad=True)
    >>> with gs.trace({"x": x}) as t:
    ...     np.sum(np.tanh(square(x))).backward()
    >>> [(check.op, check.pattern) for check in gs.check_nodes(t).failed]
    [('square', 'factor')]
    """
    checker = _Checker(t, config)
    chosen = _chosen(t, nodes)
    checks: list[Check] = []
    with reporting(progress, "Checking nodes") as report, untraced(), np.errstate(all="ignore"):
        for done, i in enumerate(chosen):
            report(done, len(chosen))
            checks += checker.check(i, None, part(report, done, len(chosen)))
        if chosen:
            report(len(chosen), len(chosen))
    note = "" if checks else "Nothing to check: leaves, constants and nodes that need no gradient have no rule."
    return GradCheckResult(tuple(checks), note)


def check_node(
    t: TracerContext,
    key: Any,
    config: GradCheckConfig | None = None,
    *,
    upstream: Array | None = None,
    progress: Progress | None = None,
) -> tuple[Check, ...]:
    """The checks of one node, which are none if it has no rule. `upstream` takes the place of a random gradient."""
    checker = _Checker(t, config)
    i = t.recording.find(key)
    node = t.recording.nodes[i]
    if upstream is not None and node.op in REGION_OPS:
        upstream = None  # They are checked on a stand-in for the array, which has another shape.
    if upstream is not None:
        if np.shape(upstream) != node.shape:
            raise ArgumentError(f"upstream has shape {np.shape(upstream)}, and needs the node's own: {node.shape}.")
        upstream = working_value(upstream, double_precision=True).astype(np.result_type(node.dtype, np.float64))
    with reporting(progress, "Checking a node") as report, untraced(), np.errstate(all="ignore"):
        return checker.check(i, upstream, part(report, 0, 1))


def _chosen(t: TracerContext, nodes: Any) -> list[int]:
    recording = t.recording
    if nodes is None:
        return [i for i, node in enumerate(recording.nodes) if node.needs_grad and recording.edges[i]]
    if isinstance(nodes, GradCheckConfig):
        raise ArgumentTypeError("The second argument chooses nodes. Pass the settings as check_nodes(t, config=...).")
    several = isinstance(nodes, Iterable) and not isinstance(nodes, str | Handle)
    return sorted({i for key in (nodes if several else [nodes]) for i in recording.find_all(key)})


def _unless_staircase(check: Check, node: Node) -> Check:
    """Steps that are narrower than any finite difference look like a slope."""
    staircase = check.pattern == "missing" and check.builtin and node.op.name.partition(".")[0] in STAIRCASES
    if not (staircase and abs(node.value).max() > _MANY_STEPS):
        return check
    message = "Its steps are too close together here for finite differences to stay on one."
    return dataclasses.replace(unchecked(check, message, "Check where the result is smaller."), pattern=None)


class _Checker:
    def __init__(self, t: TracerContext, config: GradCheckConfig | None) -> None:
        if not isinstance(t, TracerContext):
            raise ArgumentTypeError(
                f"Nodes are checked in a trace from `with gs.trace() as t:`, not in a {type(t).__name__}. "
                "To check a function, use gs.gradcheck(fn, inputs)."
            )
        t.require_nodes()
        self._trace, self._recording = t, t.recording
        self._config = config_or_default(config)
        self._draws = Draws(self._config.seed)

    def check(self, i: int, upstream: NDArray[Any] | None, tick: Tick) -> tuple[Check, ...]:
        node, inputs = self._recording.nodes[i], self._recording.edges[i]
        if not node.needs_grad or not inputs or not node.stored.size:
            return ()
        subject = ReplayedOp(node, inputs, self._config.double_precision)
        if not subject.values:
            return ()
        try:
            if self._config.max_elements == 0:
                builtin = not node.op.custom
                found = screen(
                    subject, subject.values, self._config, self._draws, upstream=upstream, trust_zeros=builtin
                )
                if found is not None:
                    return (self._check(i, **found),)
            return self._compare(i, subject, upstream, tick)
        except RuleError as error:
            if isinstance(error.__cause__, AutogradError) and not node.op.custom:
                message = f"The rule refuses a random upstream gradient: {error.__cause__}"
                return (unchecked(self._check(i), message, "Check the whole function with gs.gradcheck."),)
            message = f"The rule raised {type(error.__cause__).__name__}: {error.__cause__}"
            return (self._check(i, "fail", pattern="error", message=message, max_rel_error=np.inf),)
        except ForwardError as error:
            return self._without_forward(i, error.__cause__)

    def _check(self, i: int, status: Any = "inconclusive", **fields: Any) -> Check:
        recording = self._recording
        op = recording.nodes[i].op
        name = recording.name(i) or op.name
        return Check(name, status, i, op.name, str(recording.source(i)), builtin=not op.custom, **fields)

    def _input_name(self, i: int, position: int) -> str:
        parent = self._recording.edges[i][position]
        assert isinstance(parent, Node)
        name = self._recording.name(self._recording.ids[parent])
        return f"{position} ({name})" if name else str(position)

    def _compare(self, i: int, subject: ReplayedOp, upstream: NDArray[Any] | None, tick: Tick) -> tuple[Check, ...]:
        settings = self._config, self._draws, tick, upstream
        if len(subject.values) <= _MOST_SEPARATE_INPUTS:
            blanks = [self._check(i, input=p, input_name=self._input_name(i, p)) for p in subject.positions]
            node = self._recording.nodes[i]
            return tuple(
                _unless_staircase(check, node) for check in compare(subject, subject.values, blanks, *settings)
            )
        packed = Packed(subject, subject.values, range(len(subject.values)))
        check = compare_together(packed, self._check(i), *settings)
        if check.input is None:
            return (check,)
        position = subject.positions[check.input]
        return (dataclasses.replace(check, input=position, input_name=self._input_name(i, position)),)

    def _without_forward(self, i: int, error: BaseException | None) -> tuple[Check, ...]:
        if not isinstance(error, TraceError):
            message = f"The forward could not be run again. It raised {type(error).__name__}: {error}"
            return (unchecked(self._check(i), message, "If it refuses float64, check with double_precision=False."),)
        if saved := self._trace.derived("saved_checks", dict).get(i):
            return tuple(saved)
        message = "A loaded trace does not hold the code of its custom ops, and no verdict on this one was saved."
        return (unchecked(self._check(i), message, "Run the program again, and check the live trace."),)
