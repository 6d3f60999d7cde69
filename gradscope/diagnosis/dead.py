"""Ops that pass exactly no gradient although the loss wants their result to change."""

import math

import numpy as np

from gradscope.backend import module_of
from gradscope.diagnosis.disconnected import STRAIGHT_THROUGH
from gradscope.diagnosis.evidence import Evidence, spread
from gradscope.diagnosis.families import LAYERS, MOVES, SCALINGS, STEPS, SUMS, SWITCHES, TOTALS
from gradscope.diagnosis.rerun import Rerun
from gradscope.display import number

# The share of the upstream gradient that must pull a result off its flat. Below it the loss is content, as a hinge is.
STUCK = 0.1
_CHECK_AXIS = "check the axis: a softmax or a normalisation over an axis of length 1 gives a constant."
_WAKE = "centre and rescale what comes in (inputs, bias, learning rate), or use a leaky or smooth function here."


def layer_before(ev: Evidence, i: int) -> bool:
    """Whether a node is the output of a product with weights, give or take a bias, a scale or a mask."""
    frontier = [i]
    for _ in range(6):
        if any(ev.ops[k] in LAYERS or ev.ops[k].endswith("_norm") for k in frontier):
            return True
        frontier = [j for k in frontier if ev.ops[k] in SUMS | SCALINGS | MOVES | {"where"} for j in ev.parents(k)][:8]
    return False


def _is_switch(ev: Evidence, i: int, j: int) -> bool:
    """Whether node `i` is flat in `j` by its own nature, or through a mask made by comparing `j` or its source."""
    compared = {out.node for out in ev.exits if out.how.startswith(("less", "greater"))}
    near = [j, *ev.parents(j)]
    near += [k for other in near for k in ev.consumers[other][:8]]
    if ev.ops[i] in ("where", "select", "multiply"):
        masks = [k for k in near if ev.ops[k] in STEPS]
        return bool(masks) or any(ev.nodes[k] in compared for k in near)
    return ev.ops[i] in SWITCHES or ev.nodes[i].op.custom


def _stuck_share(ev: Evidence, i: int, j: int) -> float:
    """The share of node `i`'s gradient that asks for a change which moving its starved operands could bring."""
    g, out, x = np.real(ev.gradient(i, whole=True)), ev.nodes[i].value, ev.nodes[j].value
    if ev.recording.is_write(i) or (_is_switch(ev, i, j) and x.shape in (out.shape, ())):
        # The input lies beyond the bound, so the result is free to move to the other side.
        moves = [np.where(out == x, 1, out - x)]
    else:
        starved = {k: ev.nodes[k].value for k in ev.parents(i) if not ev.norm[k]}
        runs = [Rerun(ev, {k: v + sign * (1 + abs(v)) for k, v in starved.items()}, [i]) for sign in (1, -1)]
        moves = [run.value(i) - out for run in runs]
    if not any(move.any() for move in moves):
        return math.nan
    wanted = np.any(np.stack([np.sign(g) * np.real(move) < 0 for move in moves]), axis=0)
    return float(np.sum(abs(g) * wanted, dtype=float) / np.sum(abs(g), dtype=float))


def _span(ev: Evidence, j: int) -> str:
    x = np.real(ev.nodes[j].value)
    return f"from {number(float(x.min()))} to {number(float(x.max()))}"


def _switched_off(ev: Evidence, j: int) -> int | None:
    """The switch that made node `j` all zeros out of values that were not."""
    while ev.operands[j] and ev.parents(j) and not ev.sizes["norm"][j]:
        source = min(ev.parents(j), key=lambda k: ev.sizes["norm"][k])
        if ev.ops[j] in SWITCHES and ev.sizes["norm"][source]:
            return j
        j = source
    return None


def _judge_selection(ev: Evidence, group: list[int], j: int, starved: list[int]) -> None:
    """Elements that are overwritten or never read: a fault if fixed indices do it, and chance if the data choose."""
    i, lost = group[0], f"no gradient reaches {ev.names(starved)}"
    overwrites = ev.ops[i] == "setitem" and j == ev.operands[i][0]
    choosers = [i] if overwrites else ev.users(i)
    regions = [ev.nodes[k].params.get("region") for k in choosers]
    if choosers and all(region and not region.advanced for region in regions):
        verb = "overwrites" if overwrites else "leaves out"
        message = f"This index {verb} all of {ev.name(j)}, so {lost}."
        ev.report("disconnected", choosers[:1], message, "check the index and its axis.", params=starved)
    elif overwrites and any(out.node is ev.nodes[j] for out in ev.exits) and _stuck_share(ev, i, j) >= STUCK:
        message = f"The mask overwrites all of {ev.name(j)}, which runs {_span(ev, j)}, so {lost}."
        ev.report("dead", group, message, _WAKE, params=starved)
    else:
        ev.report("dead", group, f"The loss reads none of these elements this time, so {lost}.", params=starved)


def _judge(ev: Evidence, group: list[int], j: int, starved: list[int]) -> None:
    i, op = group[0], ev.ops[group[0]]
    lost = f"no gradient reaches {ev.names(starved)}"
    zeros = [k for k in ev.operands[i] if k >= 0 and k != j and not ev.sizes["norm"][k]]
    if ev.recording.is_write(i) or op in MOVES:
        _judge_selection(ev, group, j, starved)
    elif op == "clip" and np.all(ev.arguments(i)[1] >= ev.arguments(i)[2]):
        message = f"The lower bound of clip is not below the upper, so its result is always the upper, and {lost}."
        ev.report("dead", group, message, "pass the bounds in the order np.clip(x, low, high).", params=starved)
    elif op in SCALINGS | LAYERS and any(ev.norm[k] for k in zeros):
        message = f"{ev.name(zeros[0])} is 0 for now, so {lost}. That ends as soon as it moves."
        ev.report("dead", group, message, params=starved)
    elif math.isnan(stuck := _stuck_share(ev, i, j)):
        # A constant mask is a fault only if it shuts off nearly the whole model, every time that the line runs.
        always = len(group) == sum(ev.site(k) == ev.site(i) for k in range(len(ev.nodes)))
        fix = "check the mask or factor: it may be inverted, or rounded to 0 by an integer dtype."
        message = f"{op} masks out or multiplies by 0 all of {ev.name(j)}, so {lost}."
        if not ev.nodes[i].op.custom and op not in SCALINGS | LAYERS | SWITCHES:
            message = f"The result of {op} does not depend on {ev.name(j)}, so {lost}."
            fix = _CHECK_AXIS
        ev.report("dead", group, message, fix * (always and _stalls_the_model(ev, starved)), params=starved)
    elif stuck < STUCK:
        ev.report("dead", group, f"The loss is content with the result of {op}, so {lost}.", params=starved)
    elif not ev.sizes["norm"][j] and op not in SWITCHES and (k := _switched_off(ev, j)) is not None:
        flat = ev.parents(k)[0]
        message = (
            f"{ev.ops[k]} is flat for all of {ev.name(flat)}, which runs {_span(ev, flat)}. It gives only zeros, "
            f"where the {ev.place(i)} has no slope either, so {lost}."
        )
        ev.report("dead", [k], message, _WAKE, params=starved)
    elif not ev.sizes["norm"][j] and op not in SWITCHES:
        message = f"{op} gets only zeros, where it has no slope, so {lost}. Training cannot leave this point."
        ev.report("dead", group, message, "start from small random values, not from zeros.", params=starved)
    else:
        message = (
            f"{op} is flat for all of {ev.name(j)}, which runs {_span(ev, j)}. The loss wants the result to change "
            f"({stuck:.0%} of its gradient pulls away from the flat), but {lost}."
        )
        ev.report("dead", group, message, _WAKE, params=starved)


def _judge_cancellation(ev: Evidence, j: int, starved: list[int]) -> None:
    """A value whose gradients add up to 0. The loss may rightly ignore it, as a shift common to all scores."""
    users, lost = ev.users(j), f"no gradient reaches {ev.names(starved)}"
    near = [*users, *(k for i in users for k in ev.users(i))]
    if steps := [k for k in users if ev.ops[k] in STEPS]:
        message = f"{ev.ops[steps[0]]} has no slope, and the other uses of {ev.name(j)} cancel, so {lost}."
        ev.report("dead", steps, message, STRAIGHT_THROUGH, params=starved)
    elif idle := [k for k in near if ev.ops[k] in TOTALS and ev.size(k) == ev.size(ev.operands[k][0]) > 1]:
        message = f"The {ev.place(idle[0])} runs over an axis of length 1, so {ev.name(j)} cancels out, and {lost}."
        ev.report("dead", [*users[-1:], *idle], message, _CHECK_AXIS, params=starved)
    else:
        fix = "check for a mistyped variable or axis: the loss is the same whatever this value is."
        message = f"{ev.name(j)} cancels out of the loss, so {lost}."
        ev.report("dead", users[-1:], message, fix * _stalls_the_model(ev, starved), params=starved)


def _stalls_the_model(ev: Evidence, starved: list[int]) -> bool:
    stalled = sum(ev.size(p) for p in ev.parameters if p in starved or not ev.norm[p])
    return stalled > 0.8 * sum(map(ev.size, ev.parameters))


def _stops(ev: Evidence) -> dict[int, int]:
    """The ops that got a gradient and gave an operand none, each with that operand."""
    found = {}
    for j in np.flatnonzero(ev.reached & (ev.norm == 0)).tolist():
        for i in () if j in ev.clipped else ev.users(j):
            # A gradient that has dwindled to nothing was not stopped here.
            if ev.flow["max_abs"][i] > 1e3 * np.finfo(ev.nodes[i].dtype).tiny and ev.ops[i] not in STEPS and ev.size(j):
                found[i] = j
    return found


def _cut_off_with(ev: Evidence, starts: list[int]) -> list[int]:
    """The parameters that lie behind `starts` with no gradient all the way."""
    found, waiting = set(starts), list(starts)
    for i in waiting:
        fresh = [j for j in ev.parents(i) if j not in found and not (ev.norm[j] and ev.operands[j])]
        found.update(fresh)
        waiting += fresh
    return [p for p in ev.parameters if p in found]


def _cancels(ev: Evidence, i: int, j: int) -> bool:
    share = ev.share(i, j)
    return share is not None and bool(share.any())


def _is_inactive_term(ev: Evidence, i: int, starved: list[int]) -> bool:
    """Whether node `i` is in a bound or a bonus on parameters that other terms move, and not in a layer."""
    if not ev.norm[starved].all() or not (i in ev.penalties or i in ev.terms):
        return False
    return not any(ev.ops[k] in LAYERS for k in ev.upstream([i]))


def find(ev: Evidence) -> None:
    if stops := _stops(ev):
        fed = ev.fed()
        hungry = {p for p in ev.parameters if p not in fed}
        # A parameter's own zero comes last: it may only be the far side of a dead layer.
        for group in sorted(ev.by_site(sorted(stops, reverse=True)), key=lambda g: not ev.operands[stops[g[0]]]):
            i, j = group[0], stops[group[0]]
            starved = [p for p in _cut_off_with(ev, [stops[k] for k in group]) if p in hungry and p not in ev.explained]
            if starved and _is_inactive_term(ev, i, starved):
                continue
            silenced = any(not ev.sizes["norm"][k] and ev.operands[k] for k in ev.parents(i) if k != j)
            if not starved or (silenced and ev.findings) or i in ev.symptoms:
                continue
            if ev.ops[i] in SUMS or _cancels(ev, i, j):
                _judge_cancellation(ev, j, starved)
            else:
                _judge(ev, group, j, starved)
    _find_cancellations(ev)
    _find_dead_units(ev)


def _find_cancellations(ev: Evidence) -> None:
    """Activations that cancel out of the loss, as under a softmax or a normalisation over an axis of length 1."""
    forks = [j for site in ev.sites for j in spread(site, 4) if len(ev.consumers[j]) > 1 and ev.size(j) > 1]
    for j in sorted(forks, reverse=True):
        users, x = ev.users(j), ev.value(j)
        if not users or not ev.influence[j] < 4 * np.finfo(ev.nodes[j].dtype).eps * ev.influence[users].max():
            continue
        if j in ev.symptoms or j in ev.clipped or ev.recording.is_write(j):
            continue
        if any(ev.size(i) > ev.size(j) for i in users):
            continue
        ev.symptoms |= ev.upstream([j])
        fed = ev.fed(blocked={j})
        starved = [p for p in ev.parameters_behind([j]) if p not in fed and p not in ev.explained]
        shaken = (abs(x) + 1) * module_of(x).linspace(1, 2, x.size).reshape(x.shape)
        if starved and abs(Rerun(ev, {j: shaken}).loss - ev.loss) < 1e-6 * abs(ev.loss):
            _judge_cancellation(ev, j, starved)


def _find_dead_units(ev: Evidence) -> None:
    """Layers in which nearly every unit is off for the whole batch, which neither chance nor sparsity explains."""
    for site in ev.sites:
        if ev.ops[site[0]] not in SWITCHES | {"multiply"}:
            continue
        looped = len({tuple(ev.parameters_near(i)) for i in spread(site, 3)}) < min(len(site), 3)
        for i in () if looped else spread(site, 64):
            j = ev.parents(i)[0]
            zeros = ev.flow["zero_fraction"]
            if not 0.85 <= zeros[j] < 1 or zeros[i] > 0.5 or ev.nodes[j].stored.ndim < 2:
                continue
            axis = 1 if ev.ops[j].startswith(("conv", "batch_norm")) else -1
            live = np.moveaxis(ev.gradient(j) != 0, axis, -1).reshape(-1, ev.nodes[j].shape[axis])
            units, alive = live.shape[1], int(live.any(axis=0).sum())
            off, by_chance = 1 - alive / units, (1 - float(live.sum()) / (alive * len(live))) ** len(live)
            unlikely = len(live) >= 8 and by_chance < 0.05 and (2 * off - 1) * math.sqrt(units) >= 3.7
            # A sparse code still has some unit on for each sample.
            unlikely = unlikely or (min(live.shape) >= 8 and zeros[j] > 0.98 and live.any(axis=1).mean() < 0.25)
            if off < 0.85 - 0.1 * (zeros[j] > 0.98) or not (unlikely and layer_before(ev, j) and _is_switch(ev, i, j)):
                continue
            if _stuck_share(ev, i, j) >= STUCK:
                message = (
                    f"{units - alive:,} of the {units:,} units of {ev.name(j)} are on the flat side of {ev.ops[i]} "
                    f"for all {len(live):,} samples, so their weights get no gradient and cannot recover."
                )
                ev.report("dead", [i], message, _WAKE, params=ev.parameters_near(i))
