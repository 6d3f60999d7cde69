"""NaNs and infinities in the gradients of a finite loss: follows them from a parameter to the rule that made them."""

import numpy as np

from gradscope.backend import Array
from gradscope.diagnosis.evidence import Evidence
from gradscope.diagnosis.nonfinite_values import bad, read_by, report_births
from gradscope.diagnosis.reasons import Spot, backward_reason, is_elementwise, overflow
from gradscope.ops.regions import GETITEM

_GUARD_THE_INPUT = (
    "make the input safe before the op, since a mask or a clip after it only hides the result: "
    "clip the input, or write np.where(ok, f(np.where(ok, x, 1.0)), other)."
)


def _is_bad(x: Array | None) -> bool:
    return x is not None and bool(bad(x).any())


def _passes_gradient_on(ev: Evidence, i: int) -> bool:
    return ev.nodes[i].op is GETITEM or ev.recording.is_write(i) or ev.nodes[i].op.keeps_shares


def _inherited(ev: Evidence, i: int, j: int) -> bool:
    """Whether the non-finite gradient that node `i` gave `j` came to it from further on."""
    if ev.flow["finite"][i]:
        return False
    if _passes_gradient_on(ev, i):
        return True
    return bool((read_by(ev, i, j, bad(ev.gradient(i))) & bad(ev.share(i, j))).any())


def _path_to_birth(ev: Evidence, start: int, seen: set[int]) -> list[int]:
    """The nodes from a parameter to the one whose rule spoiled the gradient, or nothing if that is known already."""
    path = [start]
    while (j := path[-1]) not in seen:
        seen.add(j)
        users = sorted(ev.users(j), key=lambda i: (ev.flow["finite"][i], -i))
        i = next((i for i in users if _is_bad(ev.share(i, j))), None)
        if i is None:
            return [*path, j]
        path.append(i)
        if not _inherited(ev, i, j):
            return path
    return []


def _report(ev: Evidence, path: list[int], spoiled: list[int]) -> None:
    j, i = path[-2:]
    params = [p for p in ev.parameters_behind([i]) if p in spoiled] or path[:1]
    reaches = f"reaches {ev.names(params)}"
    if i == j:
        g = ev.gradient(i)
        message = f"The gradient of {ev.name(i)}, summed over its uses, {overflow(ev, i)}. It {reaches}."
        fix = "lower the loss scale, or use a wider dtype."
        if i in ev.roots:
            message, fix = f"backward() was given a gradient that is not finite. It {reaches}.", "pass a finite one."
        blamed = max(ev.users(i), key=lambda k: ev.norm[k], default=i)
        kind = "nan_gradient" if np.isnan(g).any() else "inf_gradient"
        ev.report(kind, [blamed], message, fix, params=params, path=path[-2::-1])
        return
    g, share = ev.gradient(i), ev.share(i, j)
    assert share is not None
    elements = bad(share)
    if is_elementwise(ev, i):
        elements = np.broadcast_to(elements, g.shape)
    unused = elements.shape == g.shape and not (elements & (g != 0)).any()
    values = {k: bad(ev.nodes[k].value) for k in (i, *ev.operands[i]) if k >= 0}
    if is_elementwise(ev, i):
        values = {k: read_by(ev, i, k, elements) & mask for k, mask in values.items()}
    if harmful := {k: mask for k, mask in values.items() if mask.any()}:
        harm = f"stays out of the loss, but the gradient of the {ev.place(i)} multiplies by it, and NaN {reaches}"
        hidden = bool(((g == 0) & values[i]).any()) if g.shape == values[i].shape else False
        report_births(ev, harmful, harm, params, _GUARD_THE_INPUT * hidden)
        return
    spot = Spot(ev, i, elements)
    overflowed = _passes_gradient_on(ev, i) or not _is_bad(ev.pull(i, j, np.full_like(g, np.finfo(g.dtype).tiny)))
    reason, fix = backward_reason(ev, i, spot, overflowed)
    turned = next((k for k in path[-2::-1] if np.isnan(ev.flow["max_abs"][k])), None)
    if unused:
        harm = f"The loss ignores those elements, but 0 * inf is NaN, which {reaches}."
        fix = f"{fix} Or select the elements that count before this op."
    elif turned is None or turned == j:
        harm = f"The gradient is {'inf' if turned is None else 'NaN'} from here on, and {reaches}."
    else:
        harm = f"The {ev.place(path[path.index(turned) + 1])} turns that inf into NaN, which {reaches}."
    got = f"got {spot.got}" if spot.operands else "gave a non-finite gradient"
    kind = "inf_gradient" if turned is None else "nan_gradient"
    message = f"{ev.ops[i]} {got}{spot.where}. {reason} {harm}"
    ev.report(kind, [i], message, fix, params=params, path=path[::-1])


def find(ev: Evidence) -> None:
    spoiled = [i for i in np.flatnonzero(~ev.flow["finite"]).tolist() if not ev.operands[i]]
    seen: set[int] = set()
    paths = [path for start in spoiled if (path := _path_to_birth(ev, start, seen))]
    behind: set[int] = set()
    for path in sorted(paths, key=lambda path: -path[-1]):
        if path[-1] not in behind:
            _report(ev, path, spoiled)
            behind |= ev.upstream(path[-1:])
