"""Hand-written backward rules that disagree with their forward."""

import numpy as np

from gradscope.backend import Array, same_bits
from gradscope.checking import Check, GradCheckConfig, check_node
from gradscope.diagnosis.evidence import Evidence, spread
from gradscope.diagnosis.findings import Report
from gradscope.diagnosis.rerun import Rerun
from gradscope.diagnosis.rules_in_place import along_parameters, stale_input

_FAST = GradCheckConfig.fast()
# Of each expression, this many calls are tried as they ran, and the fewer with a random upstream gradient too.
_CALLS, _RANDOM_CALLS = 256, 4
# An op that is made afresh at each call is a new rule each time. Once this many have failed, so do the rest.
_ENOUGH_FAILURES = 8
# The share of the largest gradient by which an approximation, such as one form of GELU for the other, may be off.
_SLIGHT = 3e-3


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
    if not (out.shape == x.shape and out.size >= 16 and shared and 2 * len(repeats) <= len(np.unique(x))):
        return False
    # So do a lookup and a pooling, whose results follow a common shift of the input exactly.
    shifted = _moved(ev, i, inputs, 1, 1)
    return shifted is not None and not np.allclose(shifted - out, (shifted - out).mean(), rtol=0.01, atol=0)


def _is_slight(check: Check) -> bool:
    """Whether a failure is no more than the error of an approximation."""
    wrong = check.samples[check.samples["outcome"] == "fail"]
    if not wrong.size or not check.max_abs_error < _SLIGHT * np.nanmax(abs(check.samples["analytic"])):
        return False
    return bool(np.median(abs(wrong["analytic"] / wrong["numeric"] - 1)) < 0.1)


def _failed_inputs(ev: Evidence, i: int, failed: list[Check]) -> list[int]:
    return [
        j for c in failed for k, j in enumerate(ev.operands[i]) if c.input in (k, None) and j >= 0 and ev.tracked[j]
    ]


def _excuse(ev: Evidence, i: int, failed: list[Check]) -> str | None:
    """Why a rule that failed its check does no harm, if it does none."""
    if any(check.pattern == "error" for check in failed):
        return None
    left_out = _failed_inputs(ev, i, [check for check in failed if check.pattern == "missing"])
    # A bias of 0 makes a sum the identity, and its rule must still be right.
    others = set(_failed_inputs(ev, i, failed)) - {ev.parents(i)[0], *left_out}
    is_identity = same_bits(ev.value(i), ev.nodes[ev.parents(i)[0]].value)
    if _is_surrogate(ev, i) and ev.norm[ev.parameters_behind(left_out)].all() and not (is_identity and others):
        return "has a surrogate gradient, taken to be deliberate."
    if all(map(_is_slight, failed)):
        return f"has a gradient that is off by less than {_SLIGHT:.1%}, taken to be an approximation."
    trial = along_parameters(ev, i)
    if trial and trial.holds_for(_failed_inputs(ev, i, failed)):
        return "has a gradient that is right only for the inputs that it can get here, such as symmetric matrices."
    return None


def _checks(ev: Evidence, i: int, *, thorough: bool) -> list[Check]:
    """The checks of a call. A quick look settles most, and the rest get one that can show a pattern."""
    checks: list[Check] = []
    for upstream in (ev.gradient(i), None) if thorough else (ev.gradient(i),):
        quick = check_node(ev.trace, i, _FAST, upstream=upstream)
        doubtful = any(check.status == "fail" or (thorough and not check.passed) for check in quick)
        checks += check_node(ev.trace, i, upstream=upstream) if doubtful else quick
        if any(check.status == "fail" for check in checks):
            break
    return checks


def _find_in_place(ev: Evidence, calls: list[int], i: int, *, on_kinks: bool) -> bool:
    """Report a call that is right alone, and wrong where it ran."""
    nodes = [i, *(k for k in calls if k != i)]
    if stale := stale_input(ev, i):
        message = (
            f"The backward of {_called(ev, i)} is right just after its forward, yet the gradient that it gave "
            f"{ev.name(stale[0])} in this run is off by {stale[1]:.0%}. It reads state that a later call overwrote."
        )
        fix = "keep nothing outside the op: compute from the rule's own arguments, or use cache=True."
        ev.report("wrong_gradient", nodes, message, fix, params=ev.parameters_behind(stale[:1]))
        return True
    if on_kinks and (trial := along_parameters(ev, i)) and trial.fails and not _is_surrogate(ev, i):
        message = (
            f"The backward of {_called(ev, i)} is wrong at ties. The tied elements move together here, so the result "
            "is smooth, and the gradients that they get do not add up to its slope."
        )
        fix = "give the gradient to one of the tied elements, or divide it by their number."
        ev.report("wrong_gradient", nodes, message, fix, params=ev.parameters_behind([i]))
        return True
    return False


def _called(ev: Evidence, i: int) -> str:
    return "this custom op" if ev.nodes[i].op.name in ("<lambda>", "forward") else ev.ops[i]


def _describe(ev: Evidence, i: int, check: Check) -> str:
    """A check's message, naming the input if the op has several."""
    if len(ev.operands[i]) == 1 or check.input is None:
        return check.message
    return check.message.replace("The gradient", f"The gradient of {ev.name(ev.operands[i][check.input])}", 1)


def _report(ev: Evidence, nodes: list[int], failed: list[Check]) -> None:
    i = nodes[0]
    wrong = " ".join(_describe(ev, i, check) for check in failed[:2])
    fix = failed[0].fix or "derive the rule again, and try it alone with gs.gradcheck(..., backward=rule)."
    params = ev.parameters_behind(_failed_inputs(ev, i, failed))
    message = f"The backward of {_called(ev, i)} disagrees with its forward. {wrong}"
    ev.report("wrong_gradient", nodes, message, fix[0].lower() + fix[1:], params=params)


def _examine(ev: Evidence, calls: list[int], reported: dict[object, int]) -> None:
    """Check the calls of one expression, which may be of several rules. `reported` has the site of each mistake."""
    usable = [i for i in calls if ev.flow["finite"][i] and ev.sizes["finite"][i]]
    firsts = list({ev.nodes[i].op: i for i in reversed(usable)}.values())
    thorough = {*spread(usable, _RANDOM_CALLS), *spread(firsts, _ENOUGH_FAILURES)}
    judged: set[object] = set()
    for i in sorted({*spread(usable, _CALLS), *thorough}):
        rule = ev.nodes[i].op
        if rule in judged:
            continue
        checks = _checks(ev, i, thorough=i in thorough)
        if not (failed := [check for check in checks if check.status == "fail"]):
            on_kinks = i == usable[0] and any(check.kinks for check in checks)
            if i in thorough and _find_in_place(ev, calls, i, on_kinks=on_kinks):
                return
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


def _repeat_verdicts(ev: Evidence, saved: Report) -> None:
    for verdict in (*saved, *saved.notes):
        if verdict.kind == "wrong_gradient":
            (ev.findings if verdict.fix else ev.notes).append(verdict)
            ev.explained.update(ev.parameters_behind([verdict.node]) if verdict.fix else ())


def find(ev: Evidence) -> None:
    # A file holds no code to try, so the replay of a loaded trace keeps what was found live.
    if (saved := ev.trace.derived("saved_report", lambda: None)) is not None:
        _repeat_verdicts(ev, saved)
        return
    reported: dict[object, int] = {}
    for calls in ev.sites:
        if ev.nodes[calls[0]].op.custom:
            _examine(ev, calls, reported)
    for i in [ev.recording.ids[node] for run in ev.passes if (node := run.broken_at) is not None]:
        culprit = f"backward of {_called(ev, i)}" if ev.nodes[i].op.custom else f"hook or clip of {ev.name(i)}"
        message = f"The {culprit} raised an error, so the backward pass stopped here."
        fix = "mend what that error names, and run the step again."
        ev.report("wrong_gradient", [i], message, fix, params=ev.parameters_behind([i]))
