"""Parameters that the loss cannot reach: never used, cut off, or used only in something that the loss ignores."""

from collections import defaultdict

import numpy as np

from gradscope.autograd.tape import Exit
from gradscope.diagnosis.evidence import Evidence
from gradscope.diagnosis.families import DISTANCES, STEPS, SUMS

_ROUTING = ("argmax", "argmin", "argsort", "argpartition")
_CONVERSIONS = (".numpy()", ".item()", ".data", ".tolist()", "np.asarray")
STRAIGHT_THROUGH = "pass the gradient straight through, as in x + (np.round(x) - x).detach(), or use a smooth form."


def _stops(ev: Evidence, i: int) -> bool:
    return not ev.tracked[i] or ev.ops[i] in STEPS


def _connected(ev: Evidence) -> set[int]:
    """The tensors that the loss depends on through ops with a slope, leaving penalties aside."""
    found, penalties = set(ev.roots), ev.penalties
    waiting = list(found)
    for i in waiting:
        for j in () if ev.ops[i] in STEPS else ev.operands[i]:
            if j >= 0 and ev.tracked[j] and j not in found and j not in penalties:
                found.add(j)
                waiting.append(j)
    return {ev.nodes[i].tensor_id for i in found if not ev.operands[i]}


def _report_cut(ev: Evidence, i: int, params: list[int], lost: str) -> None:
    if ev.ops[i] in STEPS:
        why, fix = f"{ev.ops[i]} is flat between its jumps, so its slope is 0 everywhere", STRAIGHT_THROUGH
    elif ev.ops[i] == "truncate":
        why, fix = "A cast to integers carries no gradient", STRAIGHT_THROUGH
    elif ev.ops[i] == "detach":
        why, fix = "detach cuts the graph here", "drop the .detach(), or leave out of params what is not to learn."
    else:
        why, fix = f"{ev.ops[i]} ran under gs.no_grad()", "move this line out of the gs.no_grad() block."
    # A staircase leaves the graph whole, and stops the gradient as any flat function does.
    ev.report("dead" if ev.ops[i] in STEPS else "disconnected", [i], f"{why}, and {lost}.", fix, params=params)


def _report_exit(ev: Evidence, out: Exit, params: list[int], lost: str) -> None:
    if out.how in _CONVERSIONS:
        why, fix = f"{out.how} takes the value out of the graph", "compute with the tensor itself."
    else:
        why = f"{out.how} gives a discrete result, which carries no gradient"
        fix = "let the scores enter the loss too: weight the choice by its softmax, or use a sigmoid for a threshold."
    source = ev.recording.locator.locate(out.code, out.lasti)
    ev.report("disconnected", [ev.recording.ids[out.node]], f"{why}, and {lost}.", fix, params=params, source=source)


def _is_idle_expert(ev: Evidence, p: int) -> bool:
    """Whether a router that learns chose among parameters like this one."""
    routed = [ev.recording.ids.get(out.node, -1) for out in ev.exits if out.how in _ROUTING]
    first = min((i for i in routed if i >= 0 and ev.norm[i]), default=len(ev.nodes))
    return any(
        ev.nodes[q].shape == ev.nodes[p].shape and ev.norm[q] and min(ev.consumers[q], default=0) > first
        for q in ev.parameters
    )


def _causes(ev: Evidence, needed: set[int]) -> dict[int, tuple[int, int]]:
    """For each node, the best explanation among its descendants: a rank, and a node or the position of an exit."""
    ids = ev.recording.ids
    causes: dict[int, tuple[int, int]] = {}
    for position, out in enumerate(ev.exits):
        if out.node in ids and ids[out.node] not in ev.penalties:
            causes.setdefault(ids[out.node], (2 if ev.size(ids[out.node]) > 1 else 1, position))
    for i in range(len(ev.nodes) - 1, -1, -1):
        if i in ev.penalties or not ev.operands[i]:
            continue
        cause = (3, i) if _stops(ev, i) and i in needed and ev.parents(i) else causes.get(i, (0, i))
        for j in ev.operands[i]:
            causes[j] = max(causes.get(j, cause), cause)
    return causes


def _penalty_lines(ev: Evidence, p: int) -> set[str]:
    return {str(ev.recording.source(i)) for i in ev.consumers[p] if i in ev.penalties}


def _only_decays(ev: Evidence, p: int) -> bool:
    """Whether all that the loss asks of a parameter is to be small."""
    elementwise = [i for i in ev.downstream(ev.users(p)) if i in ev.penalties and ev.size(i) > 1]
    return all(i in ev.penalties for i in ev.users(p)) and all(ev.ops[i] in DISTANCES for i in elementwise)


def _has_constant_term(ev: Evidence) -> bool:
    """Whether the loss adds a number that was computed outside the graph."""
    addends = [x for i in ev.terms if ev.ops[i] in SUMS and ev.size(i) == 1 for x in ev.recording.edges[i]]
    # A number that the user typed, such as the 0 that a sum starts from, has few digits.
    return any(not x.needs_grad and (value := np.abs(x.value).item()) != float(f"{value:.5g}") for x in addends)


def _is_converted(ev: Evidence, p: int, out: Exit) -> bool:
    """Whether the loss seems to use a parameter's plain value, with weight decay left as its only gradient."""
    return out.how in _CONVERSIONS and _only_decays(ev, p) and (ev.has_data or _has_constant_term(ev))


def find(ev: Evidence) -> None:
    connected = _connected(ev)
    cut_off = [p for p in ev.parameters if ev.nodes[p].tensor_id not in connected and p not in ev.explained]
    if not cut_off:
        return
    needed = ev.upstream(ev.roots)
    causes = _causes(ev, needed)
    decayed = {line for p in set(ev.parameters) - set(cut_off) for line in _penalty_lines(ev, p)}
    groups = defaultdict(list)
    for p in cut_off:
        rank, at = causes.get(p, (-1, 0))
        if rank == 0 and at in needed:
            # The loss does use this slice, in a term of its own.
            continue
        # A loss may well be a function of one parameter alone. It is weight decay if others get the same.
        penalised = _penalty_lines(ev, p)
        if penalised and rank in (1, 2) and not (ev.has_data or _has_constant_term(ev)):
            # Nothing from outside the graph is in the loss, so the value only left it to be logged.
            continue
        is_decay = (ev.has_data and penalised & decayed) or (rank in (1, 2) and _is_converted(ev, p, ev.exits[at]))
        if rank == 3 or not (ev.norm[p] or (penalised and rank < 0)) or is_decay:
            groups[rank, at].append(p)
    for (rank, at), params in sorted(groups.items(), reverse=True):
        gets = "gets" if len(params) == 1 else "get"
        lost = f"{ev.names(params)} {gets} no gradient" + " but a penalty's" * bool(ev.norm[params].any())
        if rank == 3:
            _report_cut(ev, at, params, lost)
        elif rank > 0:
            _report_exit(ev, ev.exits[at], params, lost)
        elif rank == 0:
            message = f"The loss does not use the result of this {ev.ops[at]}, so {lost}."
            fix = "check for a mistyped or overwritten variable, or a term left out of the loss."
            ev.report("disconnected", [at], message, fix, params=params)
        elif all(_is_idle_expert(ev, p) for p in params):
            ev.report("disconnected", params, f"{lost}: the router did not choose it this time.", params=params)
        else:
            fix = "check for a mistyped name or a stale copy, or leave it out of params."
            ev.report("disconnected", params, f"{lost}: never used in the forward pass.", fix, params=params)
