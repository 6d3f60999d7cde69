"""From a whole function that failed to the node that is responsible: a wrong rule, or a cut in the graph."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from gradscope.autograd.node import Node
from gradscope.checking.callables import Differentiated
from gradscope.checking.compare import unchecked
from gradscope.checking.config import GradCheckConfig
from gradscope.checking.nodes import check_nodes
from gradscope.checking.progress import Tick
from gradscope.checking.replayed import ReplayedOp
from gradscope.checking.result import Check
from gradscope.checking.subject import Values, widened
from gradscope.display import number
from gradscope.ops.sources import DETACH
from gradscope.tracing.context import TracerContext, trace

_CUTS_NAMED = 3
_LEAVING_CALLS = ("np.asarray", "gs.tensor", "gs.to_numpy")


def blame(
    subject: Differentiated,
    values: Values,
    names: Sequence[str],
    checks: Sequence[Check],
    config: GradCheckConfig,
    tick: Tick,
) -> tuple[list[Check], TracerContext]:
    """`checks`, with a cause for each that failed, and the trace that their node ids refer to."""
    with trace() as t:
        evaluation = subject.run(values)
    for source, name in zip(evaluation.sources, names, strict=True):
        source.label = name
    recording = t.recording
    root = getattr(evaluation.result, "_node", None)
    feeding = _reachable([recording.ids[root]] if root in recording.ids else [], recording.inputs)
    # A node's own check needs no more elements than show its pattern.
    quick = dataclasses.replace(config, max_elements=0)
    wrong = check_nodes(t, sorted(feeding), quick, progress=lambda done, total: tick(1)).failed
    explained = list(checks)
    for position, check in enumerate(checks):
        if check.status == "fail":
            sources = evaluation.sources if check.input is None else [evaluation.sources[check.input]]
            downstream = _reachable([recording.ids[x] for x in sources], recording.consumers.__getitem__)
            explained[position] = _explain(check, t, downstream, feeding, wrong)
    return explained, t


def _reachable(starts: list[int], neighbours: Callable[[int], Iterable[int]]) -> set[int]:
    seen, waiting = set(starts), list(starts)
    while waiting:
        fresh = set(neighbours(waiting.pop())) - seen
        seen |= fresh
        waiting += fresh
    return seen


def _explain(check: Check, t: TracerContext, downstream: set[int], feeding: set[int], wrong: Sequence[Check]) -> Check:
    recording = t.recording
    for culprit in wrong:
        assert culprit.node is not None
        operands = recording.edges[culprit.node]
        blamed = operands if culprit.input is None else [operands[culprit.input]]
        if any(isinstance(x, Node) and recording.ids[x] in downstream for x in blamed):
            which = f" for its input {culprit.input_name}" if culprit.input_name else ""
            message = f"{check.message} The cause is the rule of {culprit.op}{which}."
            if culprit.pattern != check.pattern:
                message += f" Checked alone: {culprit.message}"
            taken = {name: getattr(culprit, name) for name in ("node", "op", "location", "pattern", "factor", "fix")}
            return dataclasses.replace(check, message=message, **taken)
    if check.pattern == "non_finite" and (i := _birth_of_non_finite(t, downstream & feeding)) is not None:
        op, location = recording.nodes[i].op.name, str(recording.source(i))
        message = f"{check.message} The {op} at {location} makes a value or a slope that is not finite."
        return dataclasses.replace(check, node=i, op=op, location=location, message=message)
    if cuts := _cuts(t, downstream, feeding):
        node, _, location = cuts[0]
        places = list(dict.fromkeys(f"{how} at {where}" for _, how, where in cuts))
        message = (
            f"{check.message} No rule is wrong: the graph is cut by {' and by '.join(places[:_CUTS_NAMED])}, so "
            "finite differences see a dependence that the gradient leaves out."
        )
        fix = "Remove the cut or, if it is meant, as in a straight-through estimator, use gs.check_nodes on a trace."
        op = recording.nodes[node].op.name
        return dataclasses.replace(check, node=node, op=op, location=location, pattern="cut", message=message, fix=fix)
    return _excused(check, t, sorted(downstream & feeding))


def _birth_of_non_finite(t: TracerContext, path: set[int]) -> int | None:
    """The first op whose value is not finite, or else the first whose rule gives something that is not."""
    recording = t.recording
    ops = [i for i in sorted(path) if recording.nodes[i].needs_grad and recording.edges[i]]
    for i in ops:
        if not np.isfinite(recording.local_value(i)).all():
            return i
    for i in ops:
        replayed = ReplayedOp(recording.nodes[i], recording.edges[i], double_precision=False)
        out, pull = replayed.linearize(replayed.values)
        if not all(g is None or np.isfinite(g).all() for g in pull(np.ones_like(out))):
            return i
    return None


def _excused(check: Check, t: TracerContext, path: Sequence[int]) -> Check:
    """With every rule right and no cut the chain rule holds, unless a custom op keeps state between its calls."""
    nodes = t.recording.nodes
    rounding = next((i for i in path if nodes[i].dtype != widened(nodes[i].dtype)), None)
    if not path or check.pattern == "non_finite" or any(nodes[i].op.custom for i in path):
        return check
    cause = "is too steep here, or loses small terms beside large ones"
    if rounding is not None:
        cause = f"rounds to {nodes[rounding].dtype} at {t.recording.source(rounding)}"
    message = (
        f"Finite differences give {number(check.numeric)} for {number(check.analytic)}, yet every op's rule is right "
        f"and nothing cuts the graph. They are misled because the function {cause}."
    )
    doubted = unchecked(check, message, "Check in float64 on inputs of ordinary size, or rely on gs.check_nodes.")
    return dataclasses.replace(doubted, pattern=None, factor=None)


def _cuts(t: TracerContext, downstream: set[int], feeding: set[int]) -> list[tuple[int, str, str]]:
    """The node, the means and the place of each way in which a value lost its gradient, the last first."""
    recording, cuts = t.recording, []
    for i in sorted(downstream & feeding, reverse=True):
        node = recording.nodes[i]
        if node.needs_grad or node.dtype.kind not in "fc" or not any(x.needs_grad for x in recording.edges[i]):
            continue
        if node.op is DETACH or node.op.differentiable:
            cuts.append((i, ".detach()" if node.op is DETACH else "gs.no_grad()", str(recording.source(i))))
    for node, how, code, lasti in reversed(t.exits):
        if recording.ids.get(node) in downstream and (how.startswith(".") or how in _LEAVING_CALLS):
            cuts.append((recording.ids[node], how, str(recording.locator.locate(code, lasti))))
    return cuts
