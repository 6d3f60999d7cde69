"""Broadcasts that pair every sample with every other by accident."""

import re

import numpy as np

from gradscope.backend import Array, Shape
from gradscope.diagnosis.evidence import Evidence
from gradscope.diagnosis.families import DISTANCES, LAYERS, MOVES, SCALINGS, SUMS, TOTALS
from gradscope.diagnosis.reasons import is_elementwise

_NEW_AXIS = re.compile(r"(None|newaxis)[^\[]*\]$|^np\.expand_dims|reshape\([^()]*\)$|\.T$")
_REDUCTIONS = TOTALS | {"max", "min", "std", "var", "norm", "logsumexp"}
_ENDS = TOTALS | DISTANCES | {"std", "var", "mse_loss", "l1_loss", "huber_loss"}
_LONGEST_LOSS = 60


def _squeezed(shape: Shape) -> Shape:
    return tuple(n for n in shape if n != 1)


def _origin(ev: Evidence, i: int) -> int:
    """The node that `i` is a rearrangement, or an elementwise function, of."""
    for _ in range(6):
        operands = [j for j in ev.operands[i] if j >= 0]
        if len(set(operands)) != 1 or ev.size(operands[0]) != ev.size(i):
            break
        i = operands[0]
    return i


def _pair(ev: Evidence, i: int) -> list[int]:
    """The two operands that a node may set against each other. For a `where`, one can be its condition."""
    operands = [j for j in ev.operands[i] if j >= 0]
    if len(operands) == 3 and ev.nodes[operands[1]].shape == ev.nodes[operands[2]].shape:
        return operands[:2]
    return operands[-2:]


def _is_outer(ev: Evidence, i: int) -> bool:
    """Whether a node pairs each element of one operand with each of another that has the same shape but for 1s."""
    operands = _pair(ev, i)
    if len(operands) < 2 or not 1 < ev.size(operands[0]) < ev.size(i):
        return False
    a, b = (ev.nodes[j].shape for j in operands)
    return _squeezed(a) == _squeezed(b) and (is_elementwise(ev, i) or ev.ops[i] == "where")


def _pairs_are_averaged(ev: Evidence, start: int, *, only_distances: bool) -> bool:
    """Whether the pairs go into the loss all alike. An intended table is masked, indexed or reduced along one axis."""
    full = ev.size(start)
    single = min(ev.size(j) for j in _pair(ev, start))
    inside, waiting, ended = {start}, [start], False
    for i in waiting:
        for user in ev.consumers[i]:
            op, whole = ev.ops[user], ev.size(i) == full or ev.size(i) > single
            is_a_metric = bool(ev.roots) and ev.size(user) == 1 and not ev.reached[user]
            if user in inside or is_a_metric:
                continue
            if ev.size(user) == 1 and op in _ENDS:
                ended = True
                continue
            if op in LAYERS or op == "getitem" or len(inside) > _LONGEST_LOSS:
                return False
            potential = op == "divide" and ev.operands[user][0] not in inside
            plain = op in TOTALS | DISTANCES | SUMS | SCALINGS | MOVES and not potential
            if not plain and (only_distances or not whole or ev.size(user) != full):
                return False
            inside.add(user)
            waiting.append(user)
    compared = any(ev.recording.ids.get(out.node) in inside for out in ev.exits)
    for i in inside - {start}:
        for j in ev.operands[i]:
            if j >= 0 and j not in inside and ev.size(j) >= full and not _grew_alike(ev, j):
                if not (compared and not ev.operands[j] and _is_mask(ev.value(j))):
                    return False
            elif j >= 0 and j not in inside and ev.size(i) < full and ev.size(j) > 1 and ev.ops[i] in SUMS:
                return False
    return ended


def _is_mask(x: Array) -> bool:
    return bool(((x == 0) | (x == 1)).all())


def _grew_alike(ev: Evidence, i: int) -> bool:
    """Whether a node comes, by elementwise steps, from another accidental pairing."""
    for _ in range(6):
        if _is_outer(ev, i):
            return len({_origin(ev, j) for j in _pair(ev, i)}) > 1 and ev.tracked[i]
        wide = [j for j in ev.operands[i] if j >= 0 and ev.size(j) == ev.size(i)]
        if not wide:
            break
        i = wide[0]
    return False


def _is_column_bias(ev: Evidence, i: int) -> bool:
    """Whether a node is `W @ x + b` for a vector `x` and a parameter `b` that is a column."""
    if ev.ops[i] != "add":
        return False
    product, bias = sorted(ev.operands[i], key=lambda j: len(ev.nodes[j].shape))
    is_layer = ev.ops[product] in LAYERS and any(ev.nodes[p].stored.ndim == 2 for p in ev.parents(product))
    return is_layer and ev.nodes[product].stored.ndim == 1 and bias in ev.parameters


def _report_outer(ev: Evidence, group: list[int], paired_with_itself: set[int]) -> None:
    i = group[0]
    a, b = _pair(ev, i)
    if {_origin(ev, a), _origin(ev, b)} & paired_with_itself:
        return
    if any(ev.ops[j] == "reshape" and ev.site(j)[:2] == ev.site(i)[:2] for j in (a, b)):
        return  # The call itself added the axis, as np.subtract.outer does.
    first, second = ev.nodes[a].shape, ev.nodes[b].shape
    # An axis added on this very line, or a row set against a column, may be meant: only plain errors count then.
    added = sum(bool(_NEW_AXIS.search(text)) and text.count("@") == 0 for text in ev.recording.source(i).operands)
    doubtful = bool(added) or (len(first) == len(second) and ev.ops[i] != "multiply")
    doubtful = doubtful or (ev.tracked[a] and ev.tracked[b] and ev.ops[i] == "subtract")
    if added > 1 or ((added or len(first) == len(second)) and ev.tracked[a] and ev.tracked[b]):
        return
    # With no layer or lookup behind them, the axes may be those of a grid or of free parameters, and not of samples.
    if not any(ev.ops[k] in LAYERS | TOTALS | {"getitem"} or ev.nodes[k].op.custom for k in ev.upstream([i])):
        free = any(_origin(ev, j) in ev.parameters for j in (a, b))
        doubtful = doubtful or free or (ev.tracked[a] and ev.tracked[b])
        if free and ev.ops[i] != "subtract":
            return
    if _is_column_bias(ev, i) or _pairs_are_averaged(ev, i, only_distances=doubtful):
        message = f"{ev.ops[i]} broadcasts {ev.name(a)} {first} against {ev.name(b)} {second} to {ev.nodes[i].shape}. "
        if _is_column_bias(ev, i):
            message += "Every unit gets the bias of every other, and the layer gives a matrix in place of a vector."
        else:
            message += (
                "Every sample is paired with every other and the loss averages the pairs, so it no longer matters "
                "which belongs to which."
            )
        wider = a if len(first) >= len(second) else b
        fix = (
            f"give both the same shape, for example by reshaping {ev.name(wider)} to {second if wider == a else first}."
        )
        ev.report("broadcast", group, message, fix, params=ev.parameters_behind(group)[::-1])
        # Other pairings that flow into the same table have the same cause.
        after = ev.downstream(group)
        ev.symptoms |= after | ev.upstream(k for k in after if ev.size(k) >= ev.size(i))


def _report_misaligned(ev: Evidence, group: list[int]) -> None:
    """A statistic of each row that, for want of keepdims, is applied to the columns of a square array."""
    i = group[0]
    a, b = ev.operands[i]
    shape = ev.nodes[a].shape
    if len(shape) < 2 or ev.nodes[b].shape != shape[:-1] or shape[-1] == 1:
        return
    reduced = _origin(ev, b)
    params = ev.nodes[reduced].params
    if ev.ops[reduced] not in _REDUCTIONS or params.get("axis") not in (-1, len(shape) - 1, (-1,), (len(shape) - 1,)):
        return
    x = ev.nodes[a].value
    own = _origin(ev, ev.operands[reduced][0]) == _origin(ev, a) and len(ev.consumers[b]) == 1
    if own and not np.allclose(x, np.swapaxes(x, -1, -2), atol=0):
        message = (
            f"The {ev.place(reduced)} gives one number for each row of {ev.name(a)} {shape}, but without its axis it "
            "is broadcast along the columns. That raises no error only because the lengths are equal."
        )
        ev.report("broadcast", group, message, f"pass keepdims=True to {ev.ops[reduced]}.")


def _report_paired_target(ev: Evidence, group: list[int]) -> None:
    """A target that became a table of all pairs in plain NumPy, before it met a tensor."""
    i = group[0]
    prediction, target = sorted(ev.operands[i], key=ev.size)
    n, table = ev.size(prediction), ev.value(target)
    if n < 4 or table.shape != (n, n) or table.dtype.kind != "f" or ev.operands[target] or ev.tracked[target]:
        return
    rows, columns = table[:, :1] - table[0, 0], table[:1] - table[0, 0]
    rounding = 100 * np.finfo(table.dtype).eps * ev.sizes["max_abs"][target]
    separable = rows.any() and columns.any() and abs(table - table[0, 0] - rows - columns).max() <= rounding
    if separable and _pairs_are_averaged(ev, i, only_distances=True):
        message = (
            f"{ev.name(target)} {table.shape} is a column plus a row, so it was broadcast before this line, and "
            f"each element of {ev.name(prediction)} {ev.nodes[prediction].shape} is compared with {n:,} targets."
        )
        ev.report("broadcast", group, message, f"give the terms of {ev.name(target)} the same shape.")


def find(ev: Evidence) -> None:
    shapes = [node.shape for node in ev.nodes]
    mixed = [i for i, js in enumerate(ev.operands) if len(js) > 1 and len({shapes[j] for j in js if j >= 0}) > 1]
    outer = [i for i in mixed if shapes[i] not in (shapes[j] for j in _pair(ev, i)) and _is_outer(ev, i)]
    origins = [{_origin(ev, j) for j in _pair(ev, i)} for i in outer]
    paired_with_itself = {j for pair in origins if len(pair) == 1 for j in pair}
    for group in ev.by_site(outer):
        if group[0] not in ev.symptoms:
            _report_outer(ev, group, paired_with_itself)
    for group in ev.by_site(i for i in mixed if ev.ops[i] in ("subtract", "divide")):
        _report_misaligned(ev, group)
        _report_paired_target(ev, group)
