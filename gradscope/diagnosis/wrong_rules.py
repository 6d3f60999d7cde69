"""Hand-written backward rules that disagree with their forward."""

import numpy as np

from gradscope.backend import same_bits
from gradscope.checking import check_node
from gradscope.diagnosis.evidence import Evidence, spread

# A rule is the same code at every call, so a few calls of each expression stand for the rest.
_CALLS = 4


def _is_surrogate(ev: Evidence, i: int) -> bool:
    """Whether the forward is the identity or a step, so that the rule can only be meant to differ from it."""
    node, arguments = ev.nodes[i], ev.arguments(i)
    if any(same_bits(node.value, ev.nodes[j].value) for j in ev.parents(i)) and len(set(ev.parents(i))) == 1:
        return _keeps(ev, i, [-3 * x if j in ev.parents(i) else x for j, x in _pairs(ev, i)], identity=True)
    step = 4 * float(np.finfo(node.dtype).eps) ** 0.75
    moved = [x + step * (abs(x) + ev.sizes["rms"][j]) if j in ev.parents(i) else x for j, x in _pairs(ev, i)]
    return bool(arguments) and _keeps(ev, i, moved, identity=False)


def _pairs(ev: Evidence, i: int) -> "zip[tuple[int, np.ndarray]]":
    return zip(ev.operands[i], ev.arguments(i), strict=True)


def _keeps(ev: Evidence, i: int, arguments: list[np.ndarray], *, identity: bool) -> bool:
    node = ev.nodes[i]
    try:
        out = node.op.forward(*arguments, **node.params)
    except Exception:  # The user's function may refuse values that it was never meant to get.
        return False
    out = out[0] if node.op.caches else out
    if identity:
        return bool((out == arguments[ev.operands[i].index(ev.parents(i)[0])]).all())
    # A quantiser may scale its levels by the input's range: it still has few of them.
    few_levels = node.value.size >= 16 and 2 * len(np.unique(node.value)) <= len(np.unique(ev.value(ev.parents(i)[0])))
    repeated = np.unique(node.value, return_counts=True)[1]
    return bool(np.mean(out == node.value) > 0.9 or (few_levels and _stepped(ev, i, repeated)))


def _stepped(ev: Evidence, i: int, repeats: np.ndarray) -> bool:
    return ev.nodes[i].shape == ev.nodes[ev.parents(i)[0]].shape and bool(repeats[repeats > 1].sum() > 0.9 * ev.size(i))


def find(ev: Evidence) -> None:
    calls: dict[object, list[int]] = {}
    for site in ev.sites:
        for i in site if ev.nodes[site[0]].op.custom else ():
            calls.setdefault(ev.site(i), []).append(i)
    reported: set[object] = set()
    for group in calls.values():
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
                wrong = " ".join(f"For {c.input_name}: {c.message}" for c in failed[:2])
                inputs = [j for c in failed for k, j in enumerate(ev.operands[i]) if c.input in (k, None) and j >= 0]
                message = f"The backward of {ev.ops[i]} disagrees with its forward. {wrong}"
                fix = failed[0].fix or "derive the rule again, and try it alone with gs.gradcheck(..., backward=rule)."
                ev.report("wrong_gradient", nodes, message, fix, params=ev.parameters_behind(inputs))
            break
