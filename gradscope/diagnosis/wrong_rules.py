"""Hand-written backward rules that disagree with their forward."""

import numpy as np

from gradscope.backend import Array, same_bits
from gradscope.checking import Check, check_node
from gradscope.diagnosis.evidence import Evidence, spread
from gradscope.diagnosis.rerun import Rerun

# A rule is the same code at every call, so a few calls of each expression stand for the rest.
_CALLS = 4


def _moved(ev: Evidence, i: int, factor: float, shift: float) -> Array | None:
    """The result of node `i` with its inputs scaled, and shifted by a share of their size."""
    inputs = {j: factor * ev.nodes[j].value + shift * float(ev.sizes["rms"][j]) for j in ev.parents(i)}
    run = Rerun(ev, inputs, [i])
    return run.value(i) if run.complete else None


def _is_surrogate(ev: Evidence, i: int) -> bool:
    """Whether the forward is the identity or a staircase, so that the rule can only be meant to differ from it."""
    out, x = ev.value(i), ev.nodes[ev.parents(i)[0]].value
    if same_bits(out, x):
        mirrored = _moved(ev, i, -3, 0)
        return mirrored is not None and bool((mirrored == -3 * x).all())
    step = 4 * float(np.finfo(out.dtype).eps) ** 0.75
    near, further = _moved(ev, i, 1, step), _moved(ev, i, 1, 2 * step)
    if near is None or further is None:
        return False
    if np.mean((near != out) & (further != near)) < 0.002:
        # A function that ignores a common shift, such as softmax, is not flat.
        scaled = _moved(ev, i, 1 + step, 0)
        if scaled is not None and np.mean(scaled == out) > 0.9:
            return True
    # A quantiser may scale its levels by the input's range. It still maps many inputs to each of them.
    repeats = np.unique(out, return_counts=True)[1]
    shared = repeats.max() < 0.9 * out.size and repeats[repeats > 1].sum() > 0.9 * out.size
    return bool(out.shape == x.shape and out.size >= 16 and shared and 2 * len(repeats) <= len(np.unique(x)))


def _describe(check: Check, several: bool) -> str:
    """A check's message, naming the input if the op has several."""
    name = (check.input_name or "").partition("(")[2].removesuffix(")") or f"input {check.input}"
    named = several and check.input is not None
    return check.message.replace("The gradient", f"The gradient of {name}", 1) if named else check.message


def find(ev: Evidence) -> None:
    reported: set[object] = set()
    for group in (site for site in ev.sites if ev.nodes[site[0]].op.custom):
        for i in spread([i for i in group if ev.flow["finite"][i] and ev.sizes["finite"][i]], _CALLS):
            failed = [c for c in check_node(ev.trace, i, upstream=ev.gradient(i)) if c.status == "fail"]
            failed = failed or [c for c in check_node(ev.trace, i) if c.status == "fail"]
            if not failed:
                continue
            nodes = [i, *(k for k in group if k != i)]
            if _is_surrogate(ev, i) and all(c.pattern != "missing" for c in failed):
                ev.report("wrong_gradient", nodes, f"{ev.ops[i]} has a surrogate gradient, taken to be deliberate.")
            elif (rule := (ev.nodes[i].op.name, failed[0].input, failed[0].pattern)) not in reported:
                reported.add(rule)
                wrong = " ".join(_describe(check, len(ev.operands[i]) > 1) for check in failed[:2])
                inputs = [j for c in failed for k, j in enumerate(ev.operands[i]) if c.input in (k, None) and j >= 0]
                what = "this custom op" if ev.nodes[i].op.name in ("<lambda>", "forward") else ev.ops[i]
                message = f"The backward of {what} disagrees with its forward. {wrong}"
                fix = failed[0].fix or "derive the rule again, and try it alone with gs.gradcheck(..., backward=rule)."
                ev.report(
                    "wrong_gradient", nodes, message, fix[0].lower() + fix[1:], params=ev.parameters_behind(inputs)
                )
            break
