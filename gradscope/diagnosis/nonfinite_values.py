"""NaNs and infinities in the forward pass: follows the elements that do harm back to where they were born."""

from itertools import pairwise

import numpy as np

from gradscope.autograd.fitting import fit
from gradscope.autograd.propagation import pullback
from gradscope.backend import Array, copy_of, module_of, to_host
from gradscope.diagnosis.evidence import Evidence
from gradscope.diagnosis.families import MOVES
from gradscope.diagnosis.reasons import Spot, forward_reason, is_elementwise, spelled
from gradscope.ops.regions import GETITEM, SETITEM

_SELECT_FIRST = "select the elements that count before this op: a mask that multiplies later cannot drop a NaN or inf."


def bad(x: Array) -> Array:
    return ~np.isfinite(x)


def onto(mask: Array, like: Array) -> Array:
    """The elements of `like` that were broadcast to those of `mask`."""
    return mask if mask.shape == like.shape else fit(mask.astype(np.float32), like.real.astype(np.float32)) > 0


def read_by(ev: Evidence, i: int, j: int, mask: Array) -> Array:
    """The elements of operand `j` on which the `mask` elements of node `i` depend."""
    node, like = ev.nodes[i], ev.nodes[j].value
    if is_elementwise(ev, i):
        return onto(mask, like)
    if (
        not (mask.all() and ev.ops[i] not in ("where", "select"))
        and not node.op.keeps_shares
        and node.op.differentiable
    ):
        # With every operand at 1, the rule shows the op's wiring and no value gets in the way.
        ones = [np.ones_like(x) if getattr(x, "dtype", np.dtype(int)).kind in "fc" else x for x in ev.arguments(i)]
        try:
            out, cache = node.op.forward(*ones, **node.params), None
            out, cache = out if node.op.caches else (out, cache)
            needs = [k == j for k in ev.operands[i]]
            shares = pullback(node.op, mask.astype(node.dtype), out, ones, node.params, needs, cache)
        except np.linalg.LinAlgError:
            shares = []
        for share in shares:
            if share is not None and ((share != 0).any() or ev.ops[i] in (*MOVES, "where", "select")):
                return share != 0
    return module_of(like).ones(like.shape, bool)


def _culprits(ev: Evidence, i: int, mask: Array) -> dict[int, Array]:
    """The non-finite elements of each operand that the `mask` elements of node `i` come from."""
    found = {}
    for j in dict.fromkeys(ev.operands[i]):
        if j >= 0 and (ev.recording.is_write(j) or not ev.sizes["finite"][j]):
            found[j] = read_by(ev, i, j, mask) & bad(ev.nodes[j].value)
    if not is_elementwise(ev, i):
        # A -inf mask beside the real trouble is a bystander.
        for worst in (np.isnan, lambda x: np.real(x) == np.inf):
            narrowed = {j: elements & worst(ev.nodes[j].value) for j, elements in found.items()}
            if any(elements.any() for elements in narrowed.values()):
                found = narrowed
                break
    return {j: elements for j, elements in found.items() if elements.any()}


class Trail:
    """The walk from harmful elements back to their births."""

    def __init__(self, ev: Evidence, harmful: dict[int, Array]) -> None:
        self.ev, self.masks = ev, {i: copy_of(mask) for i, mask in harmful.items()}
        self.next: dict[int, int] = {}
        self.births: dict[int, Array] = {}
        for i in range(max(harmful), -1, -1):
            if i in self.masks:
                self._step(i, self.masks.pop(i))

    def _mark(self, j: int, i: int, elements: Array) -> None:
        self.next[j] = i
        self.masks[j] = copy_of(self.masks[j] | elements) if j in self.masks else elements

    def _step(self, i: int, mask: Array) -> None:
        ev, node = self.ev, self.ev.nodes[i]
        if node.op is GETITEM and ev.operands[i]:
            (j,) = ev.operands[i]
            if j not in self.masks:
                self.masks[j] = module_of(mask).zeros(ev.nodes[j].shape, bool)
            self.next[j] = i
            node.params["region"].add(self.masks[j], mask)
        elif ev.recording.is_write(i) and ev.operands[i]:
            (base, source), region, written = ev.operands[i], node.params["region"], ev.value(i)
            harmful = onto(region.copy(mask), written) & bad(written)
            if harmful.any() and source >= 0:
                self._mark(source, i, copy_of(harmful))
            elif harmful.any():
                self.births[i] = copy_of(mask)
            if node.op is SETITEM or harmful.any():
                region.set(mask, False)
            self._mark(base, i, mask)
        elif (mask := mask & bad(node.value)).any():
            culprits = _culprits(ev, i, mask)
            for j, elements in culprits.items():
                self._mark(j, i, copy_of(elements))
            if not culprits:
                self.births[i] = mask

    def path(self, i: int) -> list[int]:
        path = [i]
        while path[-1] in self.next:
            path.append(self.next[path[-1]])
        return path


def _is_given(ev: Evidence, i: int) -> bool:
    """Whether a non-finite value came in as data or as a constant, and was not computed."""
    scalars = [x.value for x, j in zip(ev.recording.edges[i], ev.operands[i], strict=True) if j < 0]
    return not ev.operands[i] or not np.isfinite(scalars).all()


def _is_mask(ev: Evidence, i: int) -> bool:
    return _is_given(ev, i) and not np.isnan(ev.sizes["max_abs"][i])


def _masked_too_late(ev: Evidence, path: list[int]) -> bool:
    """Whether a later product with a constant has zeros at all the bad elements, and so was meant to drop them."""
    for j, i in pairwise(path):
        masks = [k for k in ev.operands[i] if k >= 0 and k != j and not ev.tracked[k]]
        if ev.ops[i] == "multiply" and masks and not (bad(ev.nodes[j].value) & (ev.nodes[masks[0]].value != 0)).any():
            return True
    return False


def _first_nan(ev: Evidence, path: list[int]) -> int | None:
    return next((i for i in path if np.isnan(ev.sizes["max_abs"][i])), None)


def report_births(ev: Evidence, harmful: dict[int, Array], harm: str, params: list[int], remedy: str = "") -> None:
    """Report where the `harmful` elements were born. `harm` finishes the sentence "It ..."."""
    trail = Trail(ev, harmful)
    if not trail.births:  # Only a sum of finite writes can overflow with no op to show for it.
        trail.births = harmful
    for group in ev.by_site(sorted(trail.births, key=lambda i: (_is_mask(ev, i), i))):
        i = group[0]
        if i in ev.symptoms:
            continue
        path, mask, source = trail.path(i), trail.births[i], None
        spot = Spot(ev, i, mask)
        result = to_host(ev.nodes[i].value)[spot.index]
        turned = _first_nan(ev, path)
        if _is_given(ev, i) and result == -np.inf and turned is not None:
            # The mask is deliberate: the fault lies where it turns into NaN.
            if turned in ev.symptoms:
                continue
            i, group, result = turned, [turned], np.nan
            spot = Spot(ev, i, np.isnan(ev.nodes[i].value))
        elif _is_given(ev, i):
            what = f"{ev.name(i)} holds" if not ev.operands[i] else f"{ev.ops[i]} brings in"
            message = f"{what} {spelled(result)}{spot.where}, which no op computed: it came with the data. It {harm}."
            fix = "replace or drop those elements before any arithmetic (np.nan_to_num): 0 * NaN is still NaN."
            if i in ev.parameters:
                message = f"Parameter {ev.name(i)} already holds {spelled(result)}{spot.where}. It {harm}."
                fix = "an earlier update spoiled it: restart from good values under gs.GradientDebugger to see which."
            elif np.isinf(result):
                fix = "use a finite number in its place, or make sure that the loss never reads a masked element."
            source = ev.recording.source(path[1] if not ev.operands[i] and len(path) > 1 else i)
        if source is None:
            reason, fix = forward_reason(ev, i, spot, result)
            got = f"got {spot.got} and " if spot.operands else ""
            later = f" becomes NaN in the {ev.place(turned)} and" if turned not in (None, i) and turned else ""
            message = f"{ev.ops[i]} {got}gave {spelled(result)}{spot.where}. {reason} It{later} {harm}."
            fix = remedy or (_SELECT_FIRST if _masked_too_late(ev, path) else fix)
        kind = "nan_forward" if np.isnan(result) else "inf_forward"
        blamed = [i] if i in ev.parameters else params
        ev.report(kind, group, message, fix, params=blamed, path=path, source=source)
        ev.symptoms |= ev.downstream(group)


def find(ev: Evidence) -> None:
    ends = ev.roots or [i for i, users in enumerate(ev.consumers) if not users and ev.operands[i]]
    harmful = {}
    for i in ends:
        value = ev.nodes[i].value
        # An array that no backward pass used may hold -inf as a mask.
        mask = bad(value) if ev.roots or value.size == 1 else bad(value) & (value != -np.inf)
        if mask.any():
            harmful[i] = mask
    if harmful:
        spoiled = [i for i in ev.parameters if not ev.flow["finite"][i]]
        report_births(ev, harmful, "goes on to spoil the loss" if ev.roots else "reaches the result", spoiled)


def note_harmless(ev: Evidence) -> None:
    finite = ev.sizes["finite"]
    born = [i for i in np.flatnonzero(~finite).tolist() if all(j < 0 or finite[j] for j in ev.operands[i])]
    for group in ev.by_site(i for i in born if i not in ev.symptoms and ev.nodes[i].op is not GETITEM):
        value = to_host(ev.value(group[0]))
        spot = Spot(ev, group[0], bad(value))
        result = value[spot.index]
        message = f"{ev.name(group[0])} holds {spelled(result)}{spot.where}, which does no harm in this run."
        ev.report("nan_forward" if np.isnan(result) else "inf_forward", group, message)
