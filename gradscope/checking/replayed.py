"""One recorded op as a subject: its forward and its rule, run again on its recorded inputs."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradscope.autograd.node import Inputs, Node
from gradscope.autograd.propagation import pullback
from gradscope.backend import Array, Shape, device_of, module_of, to_device, to_host
from gradscope.checking.subject import Pullback, Values, widened
from gradscope.ops.regions import ADD_AT, GETITEM, SETITEM, Region
from gradscope.ops.registry import Params
from gradscope.tracing.watch import WATCH

REGION_OPS = (GETITEM, SETITEM, ADD_AT)
_DOUBLE = {"e": np.float64, "f": np.float64, "F": np.complex128}
# An indexed array up to this many times its region, plus a few elements, is checked whole.
_WHOLE_RATIO, _WHOLE_EXTRA = 2, 256


class ForwardError(Exception):
    """The forward raised its `__cause__` on the recorded inputs."""


class RuleError(Exception):
    """The rule raised its `__cause__`."""


def without_hooks(params: Params) -> Params:
    """A watch's parameters without its hook and clip, which change the gradient on purpose and may keep state."""
    return {"watch": dataclasses.replace(params["watch"], hook=None, clip=None)}


class ReplayedOp:
    def __init__(self, node: Node, inputs: Inputs, double_precision: bool) -> None:
        self._op, self._params = op, params = node.op, node.params
        if op in REGION_OPS:
            operands, self._params = _stand_ins(node, inputs)
        else:
            operands = [parent.value for parent in inputs]
            if op is WATCH:
                self._params = without_hooks(params)
            elif double_precision and isinstance(params.get("dtype"), np.dtype):
                self._params = {**params, "dtype": widened(params["dtype"])}
        # The operands that are checked, and the values of those.
        self.positions: list[int] = []
        self.values: list[NDArray[Any]] = []
        self._needs = [False] * len(operands)
        for position, x in enumerate(operands):
            if double_precision and hasattr(x, "dtype") and x.dtype.char in _DOUBLE:
                x = operands[position] = x.astype(_DOUBLE[x.dtype.char])
            if inputs[position].needs_grad and x.size:
                self._needs[position] = True
                self.positions.append(position)
                self.values.append(x if type(x) is np.ndarray else to_host(x))
        self._operands = operands

    def _with(self, values: Values) -> list[Array]:
        operands = self._operands.copy()
        for position, x in zip(self.positions, values, strict=True):
            like = operands[position]
            operands[position] = x if type(like) is np.ndarray else to_device(x, device_of(like))
        return operands

    def evaluate(self, values: Values) -> NDArray[Any]:
        out = self._op.forward(*self._with(values), **self._params)
        return _on_host(out[0] if self._op.caches else out)

    def linearize(self, values: Values) -> tuple[NDArray[Any], Pullback]:
        op, operands = self._op, self._with(values)
        try:
            out, cache = op.forward(*operands, **self._params), None
        except Exception as error:
            raise ForwardError from error
        if op.caches:
            out, cache = out

        def pull(upstream: NDArray[Any]) -> Sequence[NDArray[Any] | None]:
            g = upstream if type(out) is np.ndarray else to_device(upstream, device_of(out))
            try:
                shares = pullback(op, g, out, operands, self._params, self._needs, cache)
            except Exception as error:
                raise RuleError from error
            return [None if shares[i] is None else _on_host(shares[i]) for i in self.positions]

        return _on_host(out), pull


def _on_host(x: Array) -> NDArray[Any]:
    array: NDArray[Any] = x if type(x) is np.ndarray else to_host(x)
    return array


def _stand_ins(node: Node, inputs: Inputs) -> tuple[list[Array], Params]:
    """Operands for indexing or a write that cost only the region.

    These ops move numbers without looking at them, so zeros stand in for the array, whose old value would have to be
    rebuilt. A large array also shrinks to the cells of the region, with the same repeats, and a few outside it.
    """
    region: Region = node.params["region"]
    base, written = inputs[0].stored, [parent.value for parent in inputs[1:]]  # type: ignore[union-attr]
    xp, selected = module_of(base), node.shape if node.op is GETITEM else region.get(base).shape
    shape: Shape = base.shape
    if base.size > _WHOLE_RATIO * math.prod(selected) + _WHOLE_EXTRA:
        if region.advanced:
            # Only the indexed cells of the scratch array are touched.
            scratch = region.view(xp.empty(shape, np.intp))
            scratch[region.index] = xp.arange(math.prod(selected)).reshape(selected)
            region, shape = Region(xp.asarray(scratch[region.index]), advanced=True), (math.prod(selected) + 2,)
        else:
            region, shape = Region((0, ...)), (2, *selected)
    return [xp.zeros(shape, base.dtype), *written], {"region": region}
