"""Parameters whose gradient dwindles to nothing on its way from the loss."""

import math
from itertools import pairwise

from gradscope.diagnosis.evidence import Evidence
from gradscope.diagnosis.families import LAYERS, SCALINGS, SUMS, TOTALS
from gradscope.diagnosis.paths import Routes, Stretch, compounding, is_undone, may_compound, multipliers
from gradscope.display import count, number

_DECADES = 4.5
_SINGLE_GAIN = 1e-7
_MANY_FACTORS = 10


def _brings_data(ev: Evidence, i: int) -> bool:
    if ev.ops[i] == "getitem":
        return bool(ev.nodes[i].params["region"].advanced)
    constants = [j for j in ev.operands[i] if j >= 0 and not ev.tracked[j] and ev.size(j) > 1]
    return ev.ops[i] not in SUMS and any((ev.value(j) != ev.value(j).ravel()[0]).any() for j in constants)


def _is_initial_state(ev: Evidence, route: list[int], stretch: Stretch) -> bool:
    """Whether the parameter only starts off a loop whose other parameters learn, and which may well forget it."""
    sites, first = {ev.site(i) for i in stretch.nodes}, stretch.nodes[0]
    if any(ev.site(i) not in sites and _brings_data(ev, i) for i in route[1 : route.index(first)]):
        return False
    shared = [j for j in range(stretch.nodes[len(stretch.nodes) // 2]) if ev.tracked[j] and j != route[0]]
    learning = ev.fed(blocked={first})
    # Slices of one array of weights are layers of their own.
    return any(j in learning and sum(ev.ops[i] != "getitem" for i in ev.users(j)) >= stretch.steps for j in shared)


def _decay(ev: Evidence, stretch: Stretch, calls: list[int]) -> str:
    return (
        f"Going backward the gradient is multiplied by {stretch.rate} a step over "
        f"{count(stretch.steps, 'step')}, {stretch.total} in all, and this {ev.ops[calls[0]]} does most of that."
    )


def _report_compounding(ev: Evidence, route: list[int], stretch: Stretch) -> None:
    first, last = stretch.nodes[0], stretch.nodes[-1]
    # Values that grow as the gradient shrinks, or the reverse, leave the parameter its full say in the loss.
    if ev.influence[[first, route[1]]].max() > 10 ** (stretch.decades / 2) * max(ev.influence[last], abs(ev.loss)):
        return
    calls = multipliers(ev, stretch)
    fed = ev.fed(blocked=set(stretch.nodes[len(stretch.nodes) // 2 :]))
    params = route[:1] + [p for p in ev.parameters_behind([first]) if p != route[0] and p not in fed]
    left = f"What reaches the layer of {ev.name(route[0])} has norm {number(ev.norm[route[1]])}."
    message = f"{_decay(ev, stretch, calls)} {left}"
    fix = "bring the gain of a step to about 1: add skip connections, open the gate, or drop a repeated scaling."
    if ev.ops[calls[0]] in LAYERS:
        fix = "scale the weights to about 1 / sqrt(inputs) (sqrt(2 / inputs) before a ReLU), or add skip connections."
    elif ev.ops[calls[0]] not in SCALINGS | SUMS | TOTALS:
        fix = "use an activation whose slope is near 1 (ReLU, or tanh on small inputs), or add skip connections."
    harmless = _is_initial_state(ev, route, stretch)
    ev.report("vanishing", calls, message, "" if harmless else fix, params=params, path=route[::-1])
    if not harmless:
        ev.symptoms |= ev.upstream([last])


def _find_single(ev: Evidence, route: list[int]) -> None:
    """A factor so small that what it scales is lost in the sum that it joins, and the loss cannot feel it."""
    j, i = min(pairwise(route[1:]), key=lambda pair: ev.norm[pair[0]] / ev.norm[pair[1]], default=(0, 0))
    learnt = any(k != j and ev.influence[k] and ev.size(k) < ev.size(j) for k in ev.parents(i) if not ev.operands[k])
    behind_a_layer = i and ev.size(j) > 1 and any(ev.ops[k] in LAYERS for k in route[: route.index(i)])
    if not behind_a_layer or learnt or i in ev.symptoms:
        return
    if ev.ops[i] in SCALINGS and ev.norm[j] < _SINGLE_GAIN * ev.norm[i]:
        params = [p for p in ev.parameters_behind([j]) if ev.influence[p] < _SINGLE_GAIN**0.5 * abs(ev.loss)]
        message = (
            f"{ev.ops[i]} scales the gradient by {number(ev.norm[j] / ev.norm[i])} and nothing after it makes up "
            f"for that, so the loss cannot feel {ev.names(params or route[:1])}."
        )
        fix = "check this factor: it may be in the wrong units, or applied twice."
        ev.report("vanishing", [i], message, fix, params=params, path=route[::-1])
        ev.symptoms |= ev.upstream([i])


def _find_long_product(ev: Evidence, calls: list[int]) -> None:
    """Many factors below 1, such as probabilities, multiplied in one call with no log after it."""
    i, j = calls[0], ev.operands[calls[0]][0]
    factors = (
        ev.size(j) // ev.size(i) if ev.ops[i] == "prod" else ev.nodes[j].shape[ev.nodes[i].params.get("axis") or 0]
    )
    shrunk = 0 < ev.norm[j] < _SINGLE_GAIN * ev.norm[i] and factors >= _MANY_FACTORS
    if not shrunk or i in ev.symptoms:
        return
    gain, fed = ev.norm[j] / ev.norm[i], ev.fed(blocked=set(calls))
    params = [p for p in ev.parameters_behind(calls) if p not in fed]
    for route in Routes(ev).from_parameters([i]) if params else ():
        if not is_undone(ev, route, math.log10(gain)):
            message = (
                f"{ev.ops[i]} multiplies {factors:,} factors of typically {number(ev.sizes['rms'][j])}, which scales "
                f"the gradient by {number(gain)}. No log follows, so next to nothing reaches {ev.names(params)}."
            )
            ev.report("vanishing", calls, message, "sum the logs in place of the product.", params=params)
            ev.symptoms |= ev.upstream(calls)


def _stacked_weights(ev: Evidence, stretch: Stretch) -> list[int]:
    """The weights of a stretch's layers, if each is its own slice of a parameter and so is not shared after all."""
    on_route = set(stretch.nodes)
    weights = [j for i in stretch.nodes[1:] if ev.ops[i] in LAYERS for j in ev.parents(i) if j not in on_route]
    slices = [j for j in weights if ev.ops[j] == "getitem" and not ev.operands[ev.operands[j][0]]]
    distinct = {(ev.operands[j][0], repr(ev.nodes[j].params["region"].index)) for j in slices}
    return slices if len(distinct) >= stretch.steps - 1 else []


def _find_in_shared_weights(ev: Evidence) -> None:
    """A loop that forgets its early steps while its shared weights learn from the late ones."""
    site = max(ev.sites, key=len, default=[])
    for route in Routes(ev).from_parameters([i for i in site if ev.norm[i]][:1]):
        stretch = compounding(ev, route, -1)
        if stretch and stretch.decades <= -_DECADES and ev.symptoms.isdisjoint(stretch.nodes):
            calls = multipliers(ev, stretch)
            if layers := _stacked_weights(ev, stretch):
                _report_compounding(ev, [*ev.parents(layers[0]), *route[route.index(stretch.nodes[0]) :]], stretch)
                return
            message = (
                f"{_decay(ev, stretch, calls)} Every parameter still learns from the late steps, but nothing can be "
                "learnt from the early ones. That matters only if the task needs a long memory."
            )
            ev.report("vanishing", calls, message, path=route[::-1])


def find(ev: Evidence) -> None:
    open_cases = [p for p in ev.parameters if ev.reached[p] and p not in ev.explained]
    if may_compound(ev, -1, _DECADES):
        for route in Routes(ev).from_parameters(open_cases):
            stretch = compounding(ev, route, -1)
            if stretch and stretch.decades <= -_DECADES and ev.symptoms.isdisjoint(stretch.nodes[:2]):
                _report_compounding(ev, route, stretch)
        if not ev.findings:
            _find_in_shared_weights(ev)
    for calls in ev.sites:
        if ev.ops[calls[0]] in ("prod", "cumprod") and ev.size(calls[0]) and ev.nodes[ev.operands[calls[0]][0]].shape:
            _find_long_product(ev, calls)
    faint = [p for p in open_cases if 0 < ev.influence[p] < 10 * _SINGLE_GAIN * abs(ev.loss) and p not in ev.explained]
    for route in Routes(ev).from_parameters(faint):
        if ev.norm[route].all():
            _find_single(ev, route)
