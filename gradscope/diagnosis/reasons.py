"""Why an op made a NaN or an infinity at one element, and what to do about it."""

from typing import Any

import numpy as np

from gradscope.backend import Array, to_host
from gradscope.diagnosis.evidence import Evidence
from gradscope.diagnosis.families import EXPONENTIALS, LAYERS
from gradscope.display import count, number

_LOGS = ("log", "log2", "log10", "log1p", "xlogy", "logit")
_ROOTS = ("sqrt", "cbrt", "power", "float_power")
_DIVISIONS = ("divide", "reciprocal", "floor_divide", "remainder")
_ARCS = ("arccos", "arcsin", "arctanh", "arccosh", "erfinv", "ndtri")
_SPECTRA = ("eigh", "eig", "svd")
_MATRICES = ("inv", "solve", "slogdet", "qr", "cond", "cholesky", "pinv", "lstsq")
_SINGULAR = "The matrix is singular.", "add a small multiple of np.eye(n) to the matrix."
_KEEP_INSIDE = "keep the input strictly inside the domain, as in np.clip(x, -1 + 1e-6, 1 - 1e-6)."
_GUARD_THE_LOG = (
    "compute it from the logits (log_softmax, log_expit, np.logaddexp), or add a small constant right under the log."
)
_ALL_MASKED = "leave at least one entry of each row unmasked, or mask with a large finite number such as -1e9."


class Spot:
    """The first of some elements of a node, with the operands there if the op works element by element."""

    def __init__(self, ev: Evidence, i: int, mask: Array) -> None:
        mask = to_host(mask)
        self.index = tuple(map(int, np.unravel_index(int(mask.argmax()), mask.shape)))
        self.operands: list[Any] = []
        if is_elementwise(ev, i) and mask.shape == ev.nodes[i].shape:
            self.operands = [np.broadcast_to(to_host(x), mask.shape)[self.index] for x in ev.arguments(i)]
        total = f"{np.count_nonzero(mask):,} of {count(mask.size, 'element')}"
        self.where = f" at {list(self.index)} ({total})" if mask.size > 1 else ""

    @property
    def got(self) -> str:
        return " and ".join(map(spelled, self.operands))


def is_elementwise(ev: Evidence, i: int) -> bool:
    forward = ev.nodes[i].op.forward
    return (isinstance(forward, np.ufunc) and forward.signature is None) or ev.ops[i] in ("power", "relu")


def spelled(x: Any) -> str:
    return f"{x:.3g}" if np.iscomplexobj(x) else number(float(x))


def overflow(ev: Evidence, i: int) -> str:
    dtype = ev.nodes[i].dtype
    return f"overflows {dtype}, whose largest number is {number(float(np.finfo(dtype).max))}"


def _origin_of_zero(ev: Evidence, j: int) -> tuple[str, str]:
    """How an operand came to be exactly 0, and the remedy if that calls for its own."""
    for _ in range(8):
        if j < 0 or not ev.operands[j]:
            break
        zeros = [k for k in ev.operands[j] if k >= 0 and ev.sizes["zero_fraction"][k] > 0]
        if not zeros and ev.ops[j] in (*EXPONENTIALS, "prod", "cumprod", "multiply", "softmax", "expit", "sigmoid"):
            fix = "stay in log space: sum the logs in place of a product, or use log_softmax or np.logaddexp."
            return f" The 0 is an underflow of {ev.nodes[j].dtype} in the {ev.place(j)}.", fix
        if not zeros:
            cancelled = f" The 0 comes from the {ev.place(j)}, whose operands are equal in {ev.nodes[j].dtype}."
            return cancelled * (ev.ops[j] == "subtract"), ""
        j = zeros[0]
    return "", ""


def forward_reason(ev: Evidence, i: int, spot: Spot, result: Any) -> tuple[str, str]:
    """The reason why node `i` gave `result`, and the fix."""
    op, x = ev.ops[i], spot.operands
    infinite = [bool(np.isinf(value).any()) for value in ev.arguments(i)] if not x else list(np.isinf(x))
    if np.isnan(result) and any(infinite):
        if op in ("multiply", *LAYERS):
            return "0 * inf has no value.", "select with np.where before multiplying, or mask with a finite number."
        masked = [j for j in ev.operands[i] if j >= 0 and ev.nodes[j].shape == ev.nodes[i].shape and spot.index]
        if any((ev.nodes[j].value[spot.index[:-1]] == -np.inf).all() for j in masked):
            row = f"Row {list(spot.index[:-1])}" if spot.index[:-1] else "The input"
            return f"{row} is all -inf, so there is nothing to normalise by.", _ALL_MASKED
        return "Infinities cancel.", "mask with a large finite number such as -1e9, or select with np.where first."
    if x and op in _LOGS and ev.ops[ev.operands[i][-1]] == "det":
        why = "is negative" if np.isnan(result) else "is 0, or too small for its dtype"
        return f"The determinant {why}.", "use np.linalg.slogdet, which gives the sign and the log of the size."
    if x and op in _DIVISIONS and x[-1] == 0:
        origin, fix = _origin_of_zero(ev, ev.operands[i][-1])
        return f"The divisor is 0.{origin}", fix or "keep the divisor from 0, as in np.maximum(divisor, 1e-6)."
    if x and op in _LOGS and np.isinf(result):
        origin, fix = _origin_of_zero(ev, ev.operands[i][-1])
        return f"The log of 0 is -inf.{origin}", fix or _GUARD_THE_LOG
    if x and op in _LOGS + _ROOTS and np.isnan(result):
        fix = "make the input positive by construction (np.exp, softplus), or bound it with np.maximum(x, 1e-6)."
        return "It is not defined for negative numbers.", fix
    if x and op in _ARCS:
        return f"That is not inside its domain (exactly {x[0].item()!r}).", _KEEP_INSIDE
    if op.partition(".")[0] in _MATRICES:
        return _SINGULAR
    if ev.nodes[i].op.custom:
        return "Its inputs are finite, so the cause is in its forward.", "guard its divisions, logs and exponentials."
    if np.isinf(result) and not (x and 0 in x):
        fix = "rescale the inputs, or compute this step in a wider dtype with .astype."
        if op in EXPONENTIALS:
            fix = "subtract the maximum before the exponential, or use np.logaddexp or logsumexp."
        return f"The result {overflow(ev, i)}.", fix
    if any(np.size(value) == 0 for value in ev.arguments(i)):
        return "Its input is empty.", "skip this term when nothing is selected, or divide a sum by max(count, 1)."
    return "It is not defined for this input.", "keep the input away from this point, with a bound or a small constant."


def _root_fix(ev: Evidence, i: int) -> str:
    if ev.ops[i] != "sqrt":
        return "add a small constant to the base, as in (x + 1e-12) ** p."
    j = ev.operands[i][0]
    squared = ev.ops[j] == "square" or (ev.ops[j] == "multiply" and len(set(ev.operands[j])) == 1)
    if squared or (ev.ops[j] == "power" and ev.operands[j][1] < 0 and ev.arguments(j)[1] == 2):
        return "use np.abs in place of the root of a square, or add a small constant under the root."
    return "add a small constant under the root, as in np.sqrt(x + 1e-12)."


def backward_reason(ev: Evidence, i: int, spot: Spot, overflowed: bool) -> tuple[str, str]:
    """The reason why the rule of node `i` gave a non-finite gradient from finite values, and the fix."""
    op = ev.ops[i]
    if ev.nodes[i].op.keeps_shares:
        return "Its own backward function returned it.", "guard the divisions, logs and roots in that function."
    if overflowed and op in _LOGS + _ROOTS + _DIVISIONS:
        reason = f"Its slope there is so steep that the gradient {overflow(ev, i)}."
        return reason, _GUARD_THE_LOG if op in _LOGS else "keep the input further from 0, or use a wider dtype."
    if overflowed:
        narrowest = min((i, *ev.parents(i)), key=lambda k: np.finfo(ev.nodes[k].dtype).bits)
        reason = f"The gradient comes in at up to {number(ev.flow['max_abs'][i])} and {overflow(ev, narrowest)}."
        return reason, "lower the loss scale, rescale the inputs, or use a wider dtype."
    if op in _SPECTRA:
        reason = "Two of its values are equal, so the vectors are not unique and their gradient divides by a gap of 0."
        return reason, "break the tie with a small random diagonal, or use solve, slogdet or cholesky instead."
    if op in _MATRICES:
        return _SINGULAR
    if op in _ARCS:
        return "Its slope there is infinite.", _KEEP_INSIDE
    if op in _ROOTS and spot.operands and np.real(spot.operands[0]) < 0:
        return "Its slope in the exponent needs the log of a negative base.", "keep the base positive, with np.abs."
    if op in _ROOTS:
        return "Its slope there is infinite.", _root_fix(ev, i)
    return "It has no finite slope there.", "keep the input away from this point, with a bound or a small constant."
