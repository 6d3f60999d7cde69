"""Hand-written backward rules that disagree with their forward."""

import numpy as np

from gradscope import stats
from gradscope.autograd.propagation import pullback
from gradscope.backend import Array, device_of, same_bits, to_device
from gradscope.checking import Check, GradCheckConfig, check_node
from gradscope.diagnosis.evidence import Evidence, spread
from gradscope.diagnosis.rerun import Rerun, widened_leaves

_FAST = GradCheckConfig.fast()
# Of each expression, this many calls are tried as they ran, and the fewer with a random upstream gradient too.
_CALLS, _RANDOM_CALLS = 256, 4
# An op that is made afresh at each call is a new rule each time. Once this many have failed, so do the rest.
_ENOUGH_FAILURES = 8
# The share of the largest gradient by which an approximation, such as one form of GELU for the other, may be off.
_SLIGHT = 3e-3
_STEP = 1e-6
# In elements. Three more runs in float64 are too dear for a large model.
_LARGEST_RERUN = 2_000_000


def _moved(ev: Evidence, i: int, inputs: list[int], factor: float, shift: float) -> Array | None:
    """The result of node `i` with `inputs` scaled, and shifted by a share of their size."""
    run = Rerun(ev, {j: factor * ev.nodes[j].value + shift * float(ev.sizes["rms"][j]) for j in inputs}, [i])
    return run.value(i) if run.complete else None


def _is_surrogate(ev: Evidence, i: int) -> bool:
    """Whether the forward is the identity or a staircase, so that the rule can only be meant to differ from it."""
    out, x = ev.value(i), ev.nodes[ev.parents(i)[0]].value
    if same_bits(out, x):
        mirrored = _moved(ev, i, ev.parents(i), -3, 0)
        return mirrored is not None and bool((mirrored == -3 * x).all())
    step = 4 * float(np.finfo(out.dtype).eps) ** 0.75
    # A scale that comes beside a quantiser's input moves the levels, and so is held still.
    inputs = [j for j in ev.parents(i) if ev.size(j) >= x.size or not out.any()]
    near, further = _moved(ev, i, inputs, 1, step), _moved(ev, i, inputs, 1, 2 * step)
    if near is None or further is None:
        return False
    if np.mean((near != out) & (further != near)) < 0.002:
        # A function that ignores a common shift, such as softmax, is not flat.
        scaled = _moved(ev, i, inputs, 1 + step, 0)
        if scaled is not None and np.mean(scaled == out) > 0.9:
            return True
    # A quantiser may scale its levels by the input's range. It still maps many inputs to each of them.
    repeats = np.unique(out, return_counts=True)[1]
    shared = repeats.max() < 0.9 * out.size and repeats[repeats > 1].sum() > 0.9 * out.size
    return bool(out.shape == x.shape and out.size >= 16 and shared and 2 * len(repeats) <= len(np.unique(x)))


def _is_slight(check: Check) -> bool:
    """Whether a failure is no more than the error of an approximation."""
    wrong = check.samples[check.samples["outcome"] == "fail"]
    if not wrong.size or not check.max_abs_error < _SLIGHT * np.nanmax(abs(check.samples["analytic"])):
        return False
    return bool(np.median(abs(wrong["analytic"] / wrong["numeric"] - 1)) < 0.1)


def _holds_where_inputs_can_go(ev: Evidence, i: int, inputs: list[int]) -> bool:
    """Whether the rule is right for the changes that parameters can make, as for a matrix that stays symmetric."""
    node, rng, before = ev.nodes[i], np.random.default_rng(0), sorted(ev.upstream([i]))
    if sum(map(ev.size, before)) > _LARGEST_RERUN or any(ev.nodes[k].dtype.kind == "c" for k in (i, *ev.parents(i))):
        return False
    leaves = widened_leaves(ev, before)
    shifts = {
        p: _STEP * (abs(leaves[p]) + (ev.sizes["rms"][p] or 1)) * _noise(rng, leaves[p])
        for p in leaves
        if ev.tracked[p]
    }
    low, middle, high = (Rerun(ev, leaves | {p: leaves[p] + k * shifts[p] for p in shifts}, before) for k in (-1, 0, 1))
    if not (low.complete and middle.complete and high.complete):
        return False
    twin, needs = middle.twins[i], [j >= 0 and ev.tracked[j] for j in ev.operands[i]]
    g, cache = _noise(rng, twin.value), getattr(twin.inputs, "cache", None)
    shares = pullback(node.op, g, twin.value, [x.value for x in twin.inputs or ()], node.params, needs, cache)
    moves = {j: high.twins[j].value - low.twins[j].value for j in ev.parents(i)}
    terms = [(j, share * moves[j]) for j, share in zip(ev.operands[i], shares, strict=True) if share is not None]
    error = abs(sum(term.sum() for _, term in terms) - np.sum(g * (high.value(i) - low.value(i))))
    return all(error < _STEP * stats.norm(dict(terms).get(j, np.zeros(1))) for j in inputs)


def _noise(rng: np.random.Generator, like: Array) -> Array:
    return to_device(rng.normal(size=np.shape(like)), device_of(like))


def _failed_inputs(ev: Evidence, i: int, failed: list[Check]) -> list[int]:
    return [
        j for c in failed for k, j in enumerate(ev.operands[i]) if c.input in (k, None) and j >= 0 and ev.tracked[j]
    ]


def _excuse(ev: Evidence, i: int, failed: list[Check]) -> str | None:
    """Why a rule that failed its check does no harm, if it does none."""
    left_out = _failed_inputs(ev, i, [check for check in failed if check.pattern == "missing"])
    if _is_surrogate(ev, i) and ev.norm[ev.parameters_behind(left_out)].all():
        return "has a surrogate gradient, taken to be deliberate."
    if all(map(_is_slight, failed)):
        return f"has a gradient that is off by less than {_SLIGHT:.1%}, taken to be an approximation."
    if all(c.pattern != "error" for c in failed) and _holds_where_inputs_can_go(ev, i, _failed_inputs(ev, i, failed)):
        return "has a gradient that is right only for the inputs that it can get here, such as symmetric matrices."
    return None


def _failures(ev: Evidence, i: int, *, thorough: bool) -> list[Check]:
    """The checks that a call fails. A quick look settles most, and the rest get one that can show a pattern."""
    for upstream in (ev.gradient(i), None) if thorough else (ev.gradient(i),):
        statuses = {check.status for check in check_node(ev.trace, i, _FAST, upstream=upstream)}
        if "fail" in statuses or (thorough and "inconclusive" in statuses):
            checks = check_node(ev.trace, i, upstream=upstream)
            if failed := [check for check in checks if check.status == "fail"]:
                return failed
    return []


def _describe(ev: Evidence, i: int, check: Check) -> str:
    """A check's message, naming the input if the op has several."""
    if len(ev.operands[i]) == 1 or check.input is None:
        return check.message
    return check.message.replace("The gradient", f"The gradient of {ev.name(ev.operands[i][check.input])}", 1)


def _report(ev: Evidence, nodes: list[int], failed: list[Check]) -> None:
    i = nodes[0]
    what = "this custom op" if ev.nodes[i].op.name in ("<lambda>", "forward") else ev.ops[i]
    wrong = " ".join(_describe(ev, i, check) for check in failed[:2])
    fix = failed[0].fix or "derive the rule again, and try it alone with gs.gradcheck(..., backward=rule)."
    params = ev.parameters_behind(_failed_inputs(ev, i, failed))
    message = f"The backward of {what} disagrees with its forward. {wrong}"
    ev.report("wrong_gradient", nodes, message, fix[0].lower() + fix[1:], params=params)


def _examine(ev: Evidence, calls: list[int], reported: dict[object, int]) -> None:
    """Check the calls of one expression, which may be of several rules. `reported` has the site of each mistake."""
    usable = [i for i in calls if ev.flow["finite"][i] and ev.sizes["finite"][i]]
    firsts = list({ev.nodes[i].op: i for i in reversed(usable)}.values())
    thorough = {*spread(usable, _RANDOM_CALLS), *spread(firsts, _ENOUGH_FAILURES)}
    judged: set[object] = set()
    for i in sorted({*spread(usable, _CALLS), *thorough}):
        rule = ev.nodes[i].op
        if rule in judged or not (failed := _failures(ev, i, thorough=i in thorough)):
            continue
        judged.add(rule)
        enough = len(judged) == _ENOUGH_FAILURES
        nodes = [i, *(k for k in calls if k != i and (ev.nodes[k].op is rule or (enough and k > i)))]
        if excuse := _excuse(ev, i, failed):
            ev.report("wrong_gradient", nodes, f"{ev.ops[i]} {excuse}")
        elif reported.setdefault((rule.name, failed[0].input, failed[0].pattern), calls[0]) == calls[0]:
            _report(ev, nodes, failed)
        if enough:
            return


def find(ev: Evidence) -> None:
    reported: dict[object, int] = {}
    for calls in ev.sites:
        if ev.nodes[calls[0]].op.custom:
            _examine(ev, calls, reported)
