"""Gradients that are multiplied out of all proportion, step by step or by one op near a singularity."""

import math
from itertools import pairwise

import numpy as np

from gradscope.backend import Array, to_host
from gradscope.diagnosis.evidence import Evidence
from gradscope.diagnosis.families import EXPONENTIALS, LAYERS, LINEAR, SUMS
from gradscope.diagnosis.paths import Routes, Stretch, compounding, is_undone, may_compound, multipliers
from gradscope.diagnosis.reasons import Spot, is_elementwise
from gradscope.diagnosis.rerun import Rerun, widened
from gradscope.display import count, number

_DECADES = 3.5
_SINGLE_GAIN = 1e4
_TOWERING = 1e5
_ORDINARY_CONDITION = 1e3
# A change of a value by its own size may move the loss by this many times its size.
_ORDINARY_LEVERAGE = 30


def _has_target(ev: Evidence, i: int, after: set[int]) -> bool:
    """Whether a sum sets a value from `after` against a constant of about its size."""
    grown = max(ev.sizes["max_abs"][j] for j in ev.operands[i] if j in after)
    pairs = zip(ev.arguments(i), ev.operands[i], strict=True)
    return any(np.size(x) and 0.03 * grown < np.max(abs(x)) for x, j in pairs if j < 0 or not ev.tracked[j])


def _is_tamed(ev: Evidence, tail: list[int], decades: float) -> bool:
    """Whether large values are just the scale of the problem: a log, a norm or a target of their size follows."""
    after = ev.downstream(tail[:1])
    if any(_has_target(ev, i, after) for i in after if ev.ops[i] in SUMS and i != tail[0] and ev.reached[i]):
        return True
    return is_undone(ev, tail, decades)


def _loss_expects_growth(ev: Evidence, calls: list[int]) -> bool:
    """Whether the loss is no better without the growing values, so that they are heading for what it asks."""
    stilled = {i: np.zeros_like(ev.value(i)) for i in calls if not ev.recording.is_write(i)}
    return bool(stilled) and abs(ev.loss) < 10 * abs(Rerun(ev, stilled).loss)


def _is_harmless(ev: Evidence, route: list[int], stretch: Stretch, growth: float) -> bool:
    """Whether a gain is as the problem asks, or is lost again. The values grow by 10**growth meanwhile."""
    first, last = stretch.nodes[0], stretch.nodes[-1]
    if stretch.decades - growth < _DECADES - 1:
        sites = set(map(ev.site, stretch.nodes))
        states = [i for i in range(first, len(ev.nodes)) if ev.site(i) in sites]
        if _is_tamed(ev, route[route.index(last) :], growth) or _loss_expects_growth(ev, states):
            return True
    ordinary = _ORDINARY_LEVERAGE * abs(ev.loss)
    if growth < 1 and 0 < ev.norm[first] * ev.sizes["norm"][[first, last]].max() < ordinary:
        return True  # It grows only from next to nothing.
    if ev.norm[route[1]] < ev.norm[first] * 10 ** (-stretch.decades / 2) and route.index(first) > 12:
        return True  # It dies down again before it reaches the parameter.
    # The parameter may have been scaled down to allow for it, as in scaling and squaring.
    allowed_for = ev.norm[route[0]] < ev.norm[first] * 10 ** (1 - stretch.decades)
    return bool(allowed_for and 0 < _leverage(ev, route[0]) < ordinary)


def _report_compounding(ev: Evidence, route: list[int], stretch: Stretch) -> None:
    first, last = stretch.nodes[0], stretch.nodes[-1]
    growth = math.log10(ev.sizes["rms"][last] / ev.sizes["rms"][first]) if ev.sizes["rms"][[first, last]].all() else 0
    if _is_harmless(ev, route, stretch, growth):
        return
    calls = multipliers(ev, stretch)
    params = route[:1] + [p for p in ev.parameters_behind([first]) if p != route[0]]
    message = (
        f"Going backward the gradient grows {stretch.rate} times a step over {count(stretch.steps, 'step')}, "
        f"{stretch.total} in all, and this {ev.ops[calls[0]]} does most of the multiplying. "
        f"{ev.name(route[0])} gets a gradient of norm {number(ev.norm[route[0]])}."
    )
    layered = ev.ops[calls[0]] in LAYERS and len(ev.parents(calls[0])) > 1
    if growth > stretch.decades / 2:
        message += f" The values grow too, to {number(ev.sizes['max_abs'][last])}."
        how = "smaller weights or a normalisation" if layered else "a shorter step, a smaller factor or a normalisation"
        fix = f"bring the gain of a step to about 1, with {how}."
    elif layered:
        fix = "bring the gain of a step to about 1 with smaller or orthogonal weights, or clip the gradient."
    else:
        fix = "bring the gain of a step to about 1, differentiate through fewer steps at a time, or clip the gradient."
    ev.report("exploding", calls, message, fix, params=params, path=route[::-1])
    ev.symptoms |= ev.downstream([first]) | ev.upstream([last])


def _leverage(ev: Evidence, p: int) -> float:
    """How far the loss moves if the parameter's worst element moves by a typical element's size."""
    g, x = ev.gradient(p), abs(to_host(ev.value(p))).astype(float)
    if not x.any():
        sums = [i for i in ev.users(p) if ev.ops[i] in SUMS]
        return float(ev.flow["max_abs"][p] * max(ev.sizes["rms"][sums], default=0))
    low, typical, high = np.quantile(x[x > 0], [0.25, 0.5, 0.75], method="higher")
    # Elements of very different sizes have units of their own.
    return float(ev.flow["max_abs"][p] * typical if high < 100 * low else (abs(to_host(g)) * x).max())


def _report_single(ev: Evidence, route: list[int], j: int, i: int, gain: float) -> None:
    ones, spot = np.ones_like(ev.gradient(i)), None
    if is_elementwise(ev, i) and (slope := ev.pull(i, j, ones)) is not None:
        spot = Spot(ev, i, np.broadcast_to(abs(slope) >= abs(slope).max() / 10, ones.shape))
    got = f" got {spot.got}{spot.where} and" if spot else ""
    message = (
        f"{ev.ops[i]}{got} multiplies the gradient by {number(gain)} for the size of its values. "
        f"That reaches {ev.name(route[0])}, whose gradient has norm {number(ev.norm[route[0]])}."
    )
    fix = "keep it away from the singularity: add a constant that suits the data's scale to the divisor or diagonal."
    if ev.ops[i] in EXPONENTIALS:
        fix = "bound the exponent with np.clip, or work in log space."
    elif ev.ops[i] == "cumprod" or (_is_high_power(ev, i) and np.min(ev.arguments(i)[1]) >= 0):
        fix = "keep the factor at about 1 or below, or work in log space."
    elif ev.ops[i] == "matrix_power":
        fix = "bring the largest eigenvalue of the matrix to about 1."
    ev.report("exploding", [i], message, fix, params=route[:1], path=route[::-1])
    ev.symptoms |= ev.downstream([i]) | ev.upstream([i])


def _find_singularity(ev: Evidence, route: list[int]) -> None:
    """Blame the op whose gain in influence lasts all the way to the parameter."""
    lasting, best = _leverage(ev, route[0]), (_SINGLE_GAIN / 10, 0, 0)
    for j, i in pairwise(route):
        if ev.operands[j] and ev.influence[j]:
            lasting = min(lasting, ev.influence[j])
        if ev.ops[i] not in LINEAR and ev.ops[i] != "multiply" and ev.influence[i]:
            best = max(best, (lasting / ev.influence[i], j, i))
    gain, j, i = best
    # A norm of mixed units is no measure: a singularity also shows as a slope far above the loss's own scale.
    if i and i not in ev.symptoms and gain * ev.influence[i] > _SINGLE_GAIN * abs(ev.loss):
        _report_single(ev, route, j, i, gain)


def _is_high_power(ev: Evidence, i: int) -> bool:
    return ev.ops[i] in ("power", "float_power") and bool(np.max(abs(ev.arguments(i)[1])) > 4)


def _condition(matrices: Array) -> float:
    """The worst condition number, once the units of rows and columns are taken out."""
    a = widened(to_host(matrices))
    for _ in range(4):
        a = a / np.sqrt(abs(a).max(-1, keepdims=True)) / np.sqrt(abs(a).max(-2, keepdims=True))
    return float(np.max(np.linalg.cond(a, 1).real))


def _excess(ev: Evidence, i: int) -> float:
    """How far the largest result of a steep op towers over what is normal for it."""
    peak, op = float(ev.sizes["max_abs"][i]), ev.ops[i]
    if peak > 1e6 and (op in EXPONENTIALS or _is_high_power(ev, i)):
        return peak / max(float(np.median(abs(ev.value(i)))), 1.0)
    if op == "cumprod":
        return peak / max(float(ev.sizes["max_abs"][ev.operands[i][0]]), 1.0)
    if op in ("solve", "inv"):
        matrix, right = ev.sizes["max_abs"][ev.operands[i][0]], ev.sizes["max_abs"][ev.operands[i][-1]]
        excess = float(peak * matrix / (right if op == "solve" else 1) / _ORDINARY_CONDITION)
        return (
            min(excess, _condition(ev.arguments(i)[0]) / _ORDINARY_CONDITION) if _TOWERING <= excess < math.inf else 0
        )
    if op == "matrix_power":
        return peak / max(float(ev.sizes["max_abs"][ev.operands[i][0]]), 1.0)
    divisor = ev.operands[i][-1]
    if op == "divide" and divisor >= 0 and ev.size(divisor) >= 4:
        by = abs(ev.value(divisor))
        if float(by.min()) < _TOWERING**-1 * ev.sizes["rms"][divisor] and (usual := float(np.median(abs(ev.value(i))))):
            return min(peak / usual, float(np.median(by) / by.min()))
    return 0.0


def _find_towering(ev: Evidence) -> None:
    """A few results that dwarf the rest, with no log or normalisation after them, and so own the gradient."""
    for site in ev.sites:
        i = site[int(ev.sizes["max_abs"][site].argmax())]
        if i in ev.symptoms or not ev.norm[i] or not ev.sizes["finite"][i] or (excess := _excess(ev, i)) < _TOWERING:
            continue
        for route in Routes(ev).from_parameters([i]):
            towers = abs(ev.value(i)) > ev.sizes["max_abs"][i] / excess**0.5
            owns_the_loss = float((abs(ev.gradient(i) * ev.value(i)) * towers).max()) > 0.1 * abs(ev.loss)
            if owns_the_loss and not _is_tamed(ev, route, math.log10(excess)) and (params := ev.parameters_behind([i])):
                _report_single(ev, [max(params, key=lambda p: ev.norm[p]), *route], ev.parents(i)[-1], i, excess)


def find(ev: Evidence) -> None:
    flowing = [p for p in ev.parameters if ev.norm[p] and p not in ev.explained]
    if may_compound(ev, 1, _DECADES):
        for route in Routes(ev).from_parameters(flowing):
            stretch = compounding(ev, route, 1)
            if stretch and stretch.decades >= _DECADES and stretch.nodes[-1] not in ev.symptoms:
                _report_compounding(ev, route, stretch)
    reach = {p: ev.flow["max_abs"][p] * ev.sizes["max_abs"][[p, *ev.users(p)[:1]]].max() for p in flowing}
    suspects = [p for p in flowing if reach[p] > _SINGLE_GAIN * abs(ev.loss) and p not in ev.explained]
    for p in sorted(suspects, key=lambda p: -reach[p])[:4]:
        for route in Routes(ev).from_parameters([p]):
            _find_singularity(ev, route)
    _find_towering(ev)
