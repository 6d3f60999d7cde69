"""Gradients that are multiplied out of all proportion, step by step or by one op near a singularity."""

import math
from itertools import pairwise

import numpy as np

from gradscope.backend import to_host
from gradscope.diagnosis.evidence import Evidence
from gradscope.diagnosis.families import EXPONENTIALS, LINEAR, SCALINGS, SUMS
from gradscope.diagnosis.paths import Routes, Stretch, compounding, may_compound, multipliers
from gradscope.diagnosis.reasons import Spot
from gradscope.display import count, number

_DECADES = 3.5
_SINGLE_GAIN = 1e4


def _is_tamed(ev: Evidence, tail: list[int], decades: float) -> bool:
    """Whether large values are just the scale of the problem: a log, a norm or a target of their size follows."""
    for j, i in pairwise(tail):
        if ev.ops[i] in SUMS:
            pairs = zip(ev.arguments(i), ev.operands[i], strict=True)
            targets = [abs(x) for x, k in pairs if k < 0 or not ev.tracked[k]]
            if any(np.max(x) > ev.sizes["max_abs"][j] * 10 ** (-decades / 2) for x in targets):
                return True
        elif ev.norm[j] < ev.norm[i] * 10 ** (-decades / 2) and not (ev.ops[i] in SCALINGS and ev.size(i) == 1):
            return True  # A factor on the scalar loss tames nothing.
    return False


def _report_compounding(ev: Evidence, route: list[int], stretch: Stretch) -> None:
    first, last = stretch.nodes[0], stretch.nodes[-1]
    growth = math.log10(ev.sizes["rms"][last] / ev.sizes["rms"][first]) if ev.sizes["rms"][[first, last]].all() else 0
    if stretch.decades - growth < _DECADES - 1 and _is_tamed(ev, route[route.index(last) :], growth):
        return
    if ev.norm[route[1]] < ev.norm[first] * 10 ** (-stretch.decades / 2) and route.index(first) > 12:
        return  # It dies down again before it reaches the parameter.
    calls = multipliers(ev, stretch)
    params = route[:1] + [p for p in ev.parameters_behind([first]) if p != route[0]]
    message = (
        f"Going backward the gradient grows {number(stretch.rate)} times a step over {count(stretch.steps, 'step')}, "
        f"{stretch.total} in all, and this {ev.ops[calls[0]]} does most of the multiplying. "
        f"{ev.name(route[0])} gets a gradient of norm {number(ev.norm[route[0]])}."
    )
    fix = "bring the gain of a step to about 1 (smaller or orthogonal weights, a shorter time step), or clip."
    if growth > stretch.decades / 2:
        message += f" The values grow too, to {number(ev.sizes['max_abs'][last])}: the iteration is unstable."
        fix = "bring the gain of a step to about 1, with a shorter time step, smaller weights or a normalisation."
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
    g = abs(ev.gradient(j if ev.nodes[j].shape == ev.nodes[i].shape else i))
    slope = abs(ev.pull(i, j, np.ones_like(ev.gradient(i)))) if g.shape == ev.nodes[j].shape else 1 / abs(ev.value(i))
    spot = Spot(ev, i, slope >= slope.max() / 10) if g.shape == ev.nodes[j].shape else None
    got = f" got {spot.got}{spot.where} and" if spot and spot.operands else " is close to a singularity and"
    message = (
        f"{ev.ops[i]}{got} multiplies the gradient by {number(gain)} for the size of its values. "
        f"That reaches {ev.name(route[0])}, whose gradient has norm {number(ev.norm[route[0]])}."
    )
    fix = "keep it away from the singularity: add a constant that suits the data's scale to the divisor or diagonal."
    if ev.ops[i] in EXPONENTIALS:
        fix = "bound the exponent with np.clip, or work in log space."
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


def _find_exponentials(ev: Evidence) -> None:
    """An exponential in which a few elements tower over the rest, with no log or normalisation after it."""
    for site in ev.sites:
        i = max(site, key=lambda k: ev.sizes["max_abs"][k]) if ev.ops[site[0]] in EXPONENTIALS else -1
        if i < 0 or i in ev.symptoms or not 1e6 < ev.sizes["max_abs"][i] < math.inf or not ev.norm[i]:
            continue
        excess = ev.sizes["max_abs"][i] / max(float(np.median(abs(ev.value(i)))), 1.0)
        for route in Routes(ev).from_parameters([i]) if excess > 1e5 else ():
            if not _is_tamed(ev, route, math.log10(excess)) and (params := ev.parameters_behind([i])):
                _report_single(ev, [max(params, key=lambda p: ev.norm[p]), *route], ev.parents(i)[0], i, excess)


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
    _find_exponentials(ev)
