"""Smooth functions driven onto their flat tails while the loss wants their result to change.

A gate is any run of ops from one array to another of its shape, so a sigmoid or a softmax counts whether it is one call
or spelled out. It is saturated where its slope is far below its secant towards 0, a ratio that has no units.
"""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gradscope import stats
from gradscope.backend import Array, to_host
from gradscope.diagnosis.dead import STUCK, layer_before
from gradscope.diagnosis.evidence import Evidence, spread
from gradscope.diagnosis.families import EXPONENTIALS, LAYERS, LINEAR, SCALINGS, STEPS, SWITCHES, TOTALS
from gradscope.diagnosis.rerun import Rerun
from gradscope.display import number

_LONGEST_GATE = 24
_NO_PART_OF_A_GATE = LAYERS | STEPS | {"cumprod", "inv", "pinv", "solve", "cholesky", "matrix_power"}
_CALLS = 24
_MASKED = -5e3
# An element is blocked when its slope is below this share of its secant: tanh beyond 2.7, a sigmoid beyond 5.4.
_FLAT = 0.05


class Gate(NamedTuple):
    start: int
    # The nodes after `start`, in order. All its gradient comes through the last.
    nodes: list[int]


class Blockage(NamedTuple):
    gate: Gate
    # Shares of the change that the loss asks for.
    blocked: float
    passed: float
    stuck: float


def _gates(ev: Evidence, start: int) -> Iterator[Gate]:
    inside, waiting, curved = [start], ev.users(start)[:_LONGEST_GATE], False
    while waiting and len(inside) < _LONGEST_GATE:
        i = heapq.heappop(waiting)
        if ev.ops[i] in _NO_PART_OF_A_GATE or ev.recording.is_write(i) or not set(ev.parents(i)) <= set(inside):
            return
        inside.append(i)
        curved = curved or not (ev.ops[i] in SWITCHES or _is_affine(ev, i))
        if curved and not waiting and ev.nodes[i].shape == ev.nodes[start].shape and not _is_normalised(ev, i):
            yield Gate(start, inside[1:])
        for user in ev.users(i)[:_LONGEST_GATE]:
            if user not in waiting:
                heapq.heappush(waiting, user)


def _is_normalised(ev: Evidence, i: int) -> bool:
    """Whether a node is the exponential inside a softmax or a log-sum-exp, which is judged only as a whole."""
    totals = [k for k in ev.users(i) if ev.ops[k] in TOTALS] if ev.ops[i] in EXPONENTIALS else []
    return any(len(ev.users(i)) > 1 or ev.ops[user] == "log" for k in totals for user in ev.users(k))


def _is_affine(ev: Evidence, i: int) -> bool:
    if ev.ops[i] in SCALINGS:
        return len(ev.parents(i)) == 1 and (ev.ops[i] == "multiply" or ev.parents(i)[0] == ev.operands[i][0])
    return ev.ops[i] in LINEAR


def _coupled_axes(ev: Evidence, gate: Gate) -> tuple[int, ...]:
    """The axes along which a gate's elements depend on each other, as in a softmax."""
    rank = len(ev.nodes[gate.start].shape)
    axes: set[int] = set()
    for i in gate.nodes:
        axis = ev.nodes[i].params.get("axis", ev.nodes[i].params.get("axes", ()))
        axes.update(range(rank) if axis is None else np.ravel(axis).astype(int).tolist())
    return tuple({axis % rank for axis in axes}) if rank else ()


def _masked(x: Array) -> Array:
    """The elements that stand for "leave out": -inf, or the likes of -1e9 among ordinary numbers."""
    return (x < _MASKED) & (x > _MASKED).any()


def _relaxed(ev: Evidence, gate: Gate, towards: Array) -> dict[int, Array]:
    """The gate's input with `towards` in its place, but for what is masked."""
    x = ev.value(gate.start)
    return {gate.start: np.where(_masked(x), x, towards)}


def _measure(ev: Evidence, gate: Gate) -> Blockage | None:
    start, end = gate.start, gate.nodes[-1]
    x, y = ev.value(start), ev.value(end)
    if x.dtype.kind != "f" or y.dtype.kind != "f":
        return None
    change = Rerun(ev, _relaxed(ev, gate, 0), gate.nodes).value(end) - y
    wide, axes = np.result_type(x.dtype, np.float32), _coupled_axes(ev, gate)
    if not axes and not stats.norm(change) > 0.05 * y.size**0.5 * min(1, ev.sizes["rms"][start]):
        # A rectifier such as GELU is as flat at 0 as on its tail, so look a little beyond.
        change = Rerun(ev, _relaxed(ev, gate, -np.clip(x, -1, 1)), gate.nodes).value(end) - y
    effect = np.nan_to_num(ev.gradient(end).astype(wide) * change, posinf=0, neginf=0)
    gross, effect = float(abs(effect).sum()), effect.sum(axes)
    wanted = abs(effect)
    passed = np.nan_to_num(abs(ev.gradient(start).astype(wide) * x), posinf=0).sum(axes)
    blocked = passed < _FLAT * wanted
    total, held = float(wanted.sum()), float((wanted * blocked).sum())
    if not held > 0.75 * total or total < 100 * float(np.finfo(wide).eps) * gross:
        return None
    if 2 * int(blocked.sum()) < int((wanted > 1e-3 * wanted.max()).sum()):
        return None  # A few large gradients can meet the flat by chance.
    deep = float((wanted * (passed < _FLAT / 5 * wanted)).sum()) > 0.6 * total
    wants_change = effect < 0
    if axes and np.allclose(y.sum(axes), 1, atol=0.01) and (y >= 0).all():
        # A softmax is also stuck if the loss prefers one other choice, even though it dislikes the average.
        g = ev.gradient(end).astype(wide)
        regret = (g * y).sum(axes) - np.where(_masked(x), np.inf, g).min(axes)
        wants_change = wants_change | (regret > STUCK * wanted)
    stuck = float((wanted * (blocked & wants_change)).sum()) / held
    # The units of a layer should work in their range. A steep edge elsewhere, as in a soft mask, may be the design.
    if (deep and layer_before(ev, start)) or float(passed.sum()) < 2e-3 * total:
        return Blockage(gate, held / total, float(passed.sum()) / total, stuck)
    return None


def _blockage(ev: Evidence, start: int) -> Blockage | None:
    for gate in _gates(ev, start):
        end = gate.nodes[-1]
        if ev.norm[end] and (ev.norm[start] < 0.4 * ev.norm[end] or ev.influence[start] < 0.4 * ev.influence[end]):
            flat = any(ev.ops[k] in SWITCHES and not ev.norm[ev.parents(k)].any() for k in gate.nodes)
            unchanged = ev.sizes["norm"][end] in (0, ev.sizes["norm"][start])
            flat = flat or (ev.nodes[end].op.custom and unchanged)
            if not flat and (found := _measure(ev, gate)):
                return found
    return None


def _does_harm(ev: Evidence, gate: Gate) -> bool:
    """Whether the loss is flat here too (a log after the gate can undo it), and is not simply at its minimum."""
    start, loss = gate.start, ev.loss
    open_loss = Rerun(ev, _relaxed(ev, gate, 0)).loss
    if open_loss - loss > 3 * abs(loss) and loss >= 0:
        return False
    eased = Rerun(ev, _relaxed(ev, gate, 0.8 * ev.value(start))).loss
    return abs(eased - loss) < 0.08 * max(abs(loss), loss - open_loss)


def _typical_size(ev: Evidence, i: int) -> float:
    x = to_host(ev.value(i))
    return float(np.median(abs(x[~_masked(x)])))


def _report(ev: Evidence, found: list[Blockage], victims: list[int]) -> None:
    worst = found[0]
    gate = worst.gate
    curved = [k for k in gate.nodes if not _is_affine(ev, k) and ev.ops[k] not in SWITCHES | {"max", "min"}]
    position = gate.nodes.index(curved[0] if curved else gate.nodes[-1])
    nodes = [b.gate.nodes[min(position, len(b.gate.nodes) - 1)] for b in found]
    what = ev.ops[nodes[0]]
    if len(gate.nodes) > 1:
        softmax = what in EXPONENTIALS and _coupled_axes(ev, gate)
        what = f"the {'softmax' if softmax else 'curve'} built on this {what}"
    named = ev.parents(gate.start)[0] if ev.ops[gate.start] == "negative" else gate.start
    scaled = ev.parents(nodes[0])[0]
    if _typical_size(ev, scaled) > 3 * _typical_size(ev, named):
        named = scaled
    message = (
        f"{ev.name(named)} is typically {number(_typical_size(ev, named))} in size, far out on the flat "
        f"part of {what}. It blocks {worst.blocked:.0%} of the change that the loss asks for"
    )
    if victims:
        message += (
            f", and the gradient that reaches {ev.names(victims)} is {number(worst.passed)} times what it could be"
        )
    fix = "bring the input to a size near 1: standardise the data, or shrink the weights, the bias or the scale."
    if victims and not any(ev.ops[k] in LAYERS for k in ev.downstream(gate.nodes[-1:])):
        fix += " Or write the loss on the logits (a cross-entropy), which keeps its slope where the model is wrong."
    if np.mean([b.stuck for b in found]) < STUCK or not victims or not _does_harm(ev, gate):
        message, fix = f"{message}. That does no harm here.", ""
    else:
        message += "."
        ev.symptoms |= ev.upstream(b.gate.nodes[-1] for b in found)
    kinked = all(ev.ops[k] in ("absolute", "fabs", "sign") for k in curved)
    ev.report(
        "dead" if kinked else "saturated", nodes, message, fix, params=victims, path=[*gate.nodes[::-1], gate.start]
    )


def _starts(ev: Evidence) -> Iterator[list[int]]:
    """The nodes at which a gate can begin, grouped by expression: not those that only go on into an affine op."""
    for site in [*ev.sites, *([p] for p in ev.parameters if ev.reached[p])]:
        uses = [ev.users(i) for i in spread(site, 4)]
        curves = any(len(users) > 1 or (users and not _is_affine(ev, users[0])) for users in uses)
        if curves and ev.size(site[0]) and not ev.recording.is_write(site[0]):
            yield site


def find(ev: Evidence) -> None:
    taken: set[int] = set()
    for site in sorted(_starts(ev)):
        sample = [i for i in spread(site, _CALLS) if i not in ev.symptoms and i not in taken]
        found = [b for i in sample[::-1] if (b := _blockage(ev, i))]
        if not found:
            continue
        taken.update(k for b in found for k in b.gate.nodes)
        shut = set(site) if len(found) >= 0.8 * len(sample) else {b.gate.start for b in found}
        fed = ev.fed(blocked=shut)
        victims = [p for p in ev.parameters_behind(shut) if p not in fed]
        if not victims and len(shut) == len(site) and found[0].passed < 1e-4 and ev.ops[site[0]] == "getitem":
            victims = ev.parameters_near(site[-1])  # One gate of several that share a weight matrix.
        if not victims or not ev.explained.issuperset(victims):
            _report(ev, found, victims)
