"""Results that rounding has spoiled, found by running the same graph again in float64."""

import math
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from gradscope import stats
from gradscope.autograd.propagation import propagate
from gradscope.autograd.tape import Pass
from gradscope.backend import Array, module_of
from gradscope.diagnosis.evidence import Evidence, spread
from gradscope.diagnosis.families import DISTANCES, MOVES, SCALINGS, SUMS, TOTALS
from gradscope.diagnosis.rerun import Rerun, repeated, widened, widened_leaves
from gradscope.display import number

# Relative errors: of a value worth a look, of a loss that is wrong, and of a gradient that is wrong.
_SUSPECT, _WRONG_LOSS, _WRONG_GRADIENT = 0.02, 0.05, 0.3
_NARROW = "efF"


def _relative_errors(recorded: list[Array], exact: list[Array]) -> NDArray[np.float64]:
    errors = np.array([stats.norm(a - b) / (stats.norm(b) or 1e-300) for a, b in zip(recorded, exact, strict=True)])
    return np.asarray(np.nan_to_num(errors, posinf=1e300))


def _exact_gradients(ev: Evidence, exact: Rerun) -> dict[int, Array]:
    ids = ev.recording.ids
    totals: dict[int, Array] = {}
    for run in ev.passes:
        order = [exact.twins[ids[node]] for node in run.order]
        edges = [(twin.inputs or ()) if inputs else () for twin, inputs in zip(order, run.edges, strict=True)]
        again = Pass(order[0], widened(run.seed), order, edges)
        propagate(again, keep=True)
        for node, twin in zip(run.order, order, strict=True):
            if (g := again.gradient(twin, whole=False)) is not None:
                totals[ids[node]] = totals[ids[node]] + g if ids[node] in totals else g
    return totals


def _is_repeatable(ev: Evidence) -> bool:
    """Whether the user's own ops give the same result again: one that draws random numbers cannot be compared."""
    for i in (i for site in ev.sites if ev.nodes[site[0]].op.custom for i in spread(site, 2)):
        if repeated(ev, i) is None:
            return False
    return True


def _is_converged(ev: Evidence, i: int, exact: Rerun) -> bool:
    """Whether node `i` is a residual that the loss only adds up, and the loss has reached the floor of its dtype."""
    after = ev.downstream([i])
    related = after | {j for j in ev.upstream([i]) if ev.tracked[j]}
    plain = DISTANCES | TOTALS | MOVES | SCALINGS | {"log", "exp", "nll_loss", "diagonal", "take_along_axis"}
    sums = [k for k in after - {i} if ev.reached[k] and ev.ops[k] not in plain and ev.size(k) > 1]
    if any(ev.ops[k] not in SUMS or not related.issuperset(ev.operands[k]) for k in sums):
        return False
    return abs(ev.loss - exact.loss) < 0.02 * abs(_untrained_loss(ev, exact) - exact.loss)


def _untrained_loss(ev: Evidence, exact: Rerun) -> float:
    """The loss in float64 with the parameters about halved, which shows the scale that it has away from a minimum."""
    wide = {j: twin.value for j, twin in exact.twins.items() if not ev.operands[j]}
    halved = Rerun(ev, wide | {p: exact.value(p) * 0.5 for p in ev.parameters}).loss
    if not math.isclose(halved, exact.loss, rel_tol=1e-3):
        return halved
    # A cosine or a normalisation does not feel a common factor.
    for p in ev.parameters:
        x = exact.value(p)
        wide[p] = x * module_of(x).linspace(0.4, 0.6, x.size).reshape(x.shape)
    return Rerun(ev, wide).loss


def _absorbing(ev: Evidence, i: int, exact: Rerun) -> list[int]:
    """The calls of a running sum that lost what node `i` lacks, if that is how it was lost."""
    chain = []
    while ev.ops[i] in SUMS | MOVES | SCALINGS and (operands := [j for j in ev.operands[i] if j >= 0]):
        errors = {j: stats.norm(ev.value(j) - exact.value(j)) for j in operands}
        chain.append(i)
        i = max(errors, key=errors.__getitem__)
        if not errors[i]:
            break
    for site, calls in Counter(ev.site(k) for k in chain if ev.ops[k] in SUMS | {"add.at"}).most_common(1):
        if calls >= 4:
            return [k for k in chain if ev.site(k) == site]
    return []


def _loses_its_terms(ev: Evidence, i: int, exact: Rerun) -> bool:
    """Whether a running sum behind node `i` is off by much of all that was added to it."""
    if not (calls := _absorbing(ev, i, exact)):
        return False
    end, start = exact.value(calls[0]), exact.value(calls[-1])
    return end.shape == start.shape and stats.norm(ev.value(calls[0]) - end) > 0.2 * stats.norm(end - start)


def _report_value(ev: Evidence, i: int, error: float, exact: Rerun, harm: str, params: list[int]) -> None:
    off = f"{error:.0%}" if error < 10 else f"a factor of {number(error)}"
    if calls := _absorbing(ev, i, exact):
        k = calls[0]
        peak, dtype = ev.sizes["max_abs"][k], ev.nodes[k].dtype
        reason = (
            f"This sum runs at {number(peak)}, where {dtype} has steps of {number(np.spacing(dtype.type(peak).real))}, "
            f"and {len(calls):,} small terms are rounded as they are added. {ev.name(i)} ends up off by {off}."
        )
        fix = "keep the running total in a wider dtype, or add up the changes apart from the large start."
    else:
        calls, dtype = [i], ev.nodes[i].dtype
        reason = f"In {dtype} the result of {ev.ops[i]} is off by {off}."
        fix = "compute this step and its input in a wider dtype."
        peak = max(ev.sizes["max_abs"][j] for j in ev.operands[i] if j >= 0)
        size = float(abs(exact.value(i)).max())
        if ev.ops[i] in SUMS | TOTALS and peak > size:
            reason += f" Numbers near {number(peak)} cancel to {number(size)}, which is lost in their rounding."
            fix = "take the large common part out first (centre the data, or use np.var or np.expm1), or use float64."
        elif ev.ops[i] in ("log", "log2", "log10"):
            fix = "use a form made for it (np.log1p, log_softmax, np.logaddexp), or a wider dtype."
        elif ev.ops[i] in ("sin", "cos", "tan", "remainder", "fmod"):
            step = np.spacing(dtype.type(peak).real)
            reason += f" Its input runs to {number(peak)}, where {dtype} has steps of {number(step)}."
    ev.report("precision", calls, f"{reason} {harm}", fix, params=params)
    ev.symptoms |= ev.downstream(calls) | ev.upstream(calls)


def _report_gradient(ev: Evidence, exact: Rerun, gradients: dict[int, Array], params: list[int], harm: str) -> None:
    """Blame the op nearest to the loss whose gradient underflows or drowns in a sum, with values that are right."""
    between = ev.downstream(params)
    for j in sorted((j for j in gradients if j in between), reverse=True):
        g, true = ev.gradient(j), gradients[j]
        if _relative_errors([g], [true])[0] < _WRONG_GRADIENT or not (users := ev.users(j)):
            continue
        i, peak, tiny = users[0], float(abs(true).max()), float(np.finfo(g.dtype).smallest_subnormal)
        if stats.norm(true) < 4 * tiny * true.size**0.5 and _untrained_loss(ev, exact) < 20 * abs(exact.loss):
            reason = f"The gradient out of {ev.ops[i]} is at most {number(peak)}, which underflows {g.dtype}."
            fix = "multiply the loss by a scale such as 1024 and divide the gradients by it, or use a wider dtype."
        elif len(users) >= 64 and stats.norm(true) > 10 * ev.norm[users].max():
            reason = f"The {len(users):,} gradients of {ev.name(j)} are added up in {g.dtype}, which rounds them away."
            fix = "keep this tensor in a wider dtype."
        else:
            continue
        ev.report("precision", [i], f"{reason} {harm}", fix, params=params)
        ev.symptoms |= ev.upstream([i])
        return


def find(ev: Evidence) -> None:
    try:
        _compare_with_float64(ev)
    except MemoryError:
        _note_unexamined(ev)


def _note_unexamined(ev: Evidence) -> None:
    ev.report("precision", ev.roots[:1], "Precision was not examined: the run could not be repeated in float64.")


def _compare_with_float64(ev: Evidence) -> None:
    types = {node.dtype.char for node in ev.nodes}
    if types.isdisjoint(_NARROW) or not _is_repeatable(ev):
        return
    exact = Rerun(ev, widened_leaves(ev, range(len(ev.nodes))))
    if not exact.complete:
        _note_unexamined(ev)
        return
    # Moves and scalings make no error of their own, and a scaling that underflows shows in what follows.
    examined = [i for site in ev.sites if ev.ops[site[0]] not in MOVES for i in spread(site, 64)]
    errors = _relative_errors([ev.value(i) for i in examined], [exact.value(i) for i in examined])
    suspects = {i: float(error) for i, error in zip(examined, errors, strict=True) if error > _SUSPECT}
    if not suspects and "e" not in types:
        return
    gradients = _exact_gradients(ev, exact)
    # A gradient that is zero but for rounding, as of a bias before a batch norm, has no digits to lose.
    real = [p for p in ev.parameters if p in gradients and ev.consumers[p] and p not in ev.explained]
    real = [
        p
        for p in real
        if stats.norm(gradients[p]) > 1e-9 * max(stats.norm(gradients.get(i, np.zeros(1))) for i in ev.consumers[p])
    ]
    wrong = dict(zip(real, _relative_errors([*map(ev.gradient, real)], [gradients[p] for p in real]), strict=True))
    altered = ev.clipped or any(node.op.keeps_shares and not node.op.custom for node in ev.nodes)
    params = [] if altered else sorted((p for p in real if wrong[p] > _WRONG_GRADIENT), key=lambda p: -wrong[p])
    harm = f"The loss is {number(ev.loss)}, and {number(exact.loss)} in float64."
    # A loss may pass through 0, and is then measured against what the parameters can do to it.
    leverage = sum(stats.norm(gradients[p] * exact.value(p)) for p in real)
    floor = leverage * (0.01 if "e" in types else 1e-5)
    if not abs(ev.loss - exact.loss) > max(_WRONG_LOSS * abs(exact.loss), 0 if params else floor):
        if not params:
            return
        harm = f"The gradient of {ev.name(params[0])} differs from that in float64 by {min(wrong[params[0]], 10):.0%}."
    impact = {i: _impact(ev, i, exact, gradients) for i in suspects if i not in ev.symptoms}
    least = 0.05 * max(impact.values(), default=0)
    culprit = min((i for i in impact if impact[i] >= least and impact[i]), default=None)
    if culprit is None:
        if params and ev.symptoms.isdisjoint(params):
            _report_gradient(ev, exact, gradients, params, harm)
    elif _loses_its_terms(ev, culprit, exact) or not _is_converged(ev, culprit, exact):
        _report_value(ev, culprit, suspects[culprit], exact, harm, params)


def _impact(ev: Evidence, i: int, exact: Rerun, gradients: dict[int, Array]) -> float:
    """To first order, what a node's error can do to the loss."""
    if i not in gradients or gradients[i].shape != np.shape(exact.value(i)):
        return 0.0
    return float(np.nan_to_num(abs(gradients[i] * (ev.value(i) - exact.value(i))), posinf=0).sum())
