"""Einstein summation, and the one rule that differentiates any contraction."""

import functools
import math
import operator
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gradscope.backend import Array, Shape, module_of
from gradscope.errors import ArgumentError
from gradscope.ops.operands import as_array, cast_by_rule
from gradscope.ops.registry import define, implements
from gradscope.ops.sources import cast

# In the order of the integer labels of sublists.
LABELS = string.ascii_uppercase + string.ascii_lowercase
# Below this many multiplications, NumPy's plain loop is done before a plan for BLAS would be.
_FEWEST_MULTIPLICATIONS = 40_000
# BLAS wins by reusing what it has read. With fewer multiplications than this per element, memory sets the pace.
_LEAST_REUSE = 2
# NumPy's default limit on intermediates, the largest operand's size, sends many contractions back to the plain loop.
_PLANNER = ("greedy", 2**28)


class _Equation(NamedTuple):
    """Subscripts with a letter for every axis and an explicit result."""

    terms: tuple[str, ...]
    result: str
    # Whether matrix products would beat NumPy's plain loop by more than it costs to plan them.
    worth_planning: bool


@functools.lru_cache(maxsize=1024)
def _parse(subscripts: str, shapes: tuple[Shape, ...]) -> _Equation:
    """Spell out ellipses and an implicit result. Invalid subscripts are left for NumPy to describe."""
    left, arrow, result = subscripts.replace(" ", "").partition("->")
    written = left.split(",")
    widths = [len(shape) - len(term) + 3 if "..." in term else 0 for term, shape in zip(written, shapes, strict=False)]
    batch = "".join(label for label in LABELS if label not in subscripts)[: max(widths, default=0)]
    terms = tuple(
        term.replace("...", batch[len(batch) - width :]) for term, width in zip(written, widths, strict=False)
    )
    if not arrow:
        result = "..." + "".join(label for label in LABELS if left.count(label) == 1)
    sizes = {
        label: size
        for term, shape in zip(terms, shapes, strict=False)
        for label, size in zip(term, shape, strict=False)
        if size != 1
    }
    result = result.replace("...", batch)
    multiplications = math.prod(sizes.values())
    largest = max(math.prod(sizes.get(label, 1) for label in set(term)) for term in (*terms, result))
    return _Equation(terms, result, multiplications >= max(_FEWEST_MULTIPLICATIONS, _LEAST_REUSE * largest))


def _evaluate(*operands: Array, subscripts: str, optimize: Any = False) -> Array:
    if not optimize and len(operands) > 1:
        optimize = _parse(subscripts, tuple([x.shape for x in operands])).worth_planning and _PLANNER
    if optimize:
        # A plan sums some operands alone, which must not happen in a narrower type such as bool.
        dtype = np.result_type(*[x.dtype for x in operands])
        operands = tuple([cast(x, dtype) for x in operands])
    return np.einsum(subscripts, *operands, optimize=optimize)


class _Transposed(NamedTuple):
    """The contraction that gives one operand's gradient, and how its result lies in that operand."""

    subscripts: str
    # Length 1 along axes that the result lacks, and along which the gradient is therefore constant.
    axes: tuple[int | None, ...]
    # Pairs of axes that share a label: only their diagonal was read.
    diagonals: tuple[tuple[int, int], ...]


@functools.lru_cache(maxsize=1024)
def _transpose(subscripts: str, shapes: tuple[Shape, ...], position: int) -> _Transposed:
    terms, result, _ = _parse(subscripts, shapes)
    own, others = terms[position], [*terms[:position], result, *terms[position + 1 :]]
    elsewhere = "".join(others)
    kept = [
        axis
        for axis, label in enumerate(own)
        if own.index(label) == axis and label in elsewhere and shapes[position][axis] != 1
    ]
    return _Transposed(
        f"{','.join(others)}->{''.join(own[axis] for axis in kept)}",
        tuple(kept.index(axis) if axis in kept else None for axis in range(len(own))),
        tuple((own.index(label), axis) for axis, label in enumerate(own) if own.index(label) != axis),
    )


def contraction_gradient(g: Array, operands: Sequence[Array], position: int, subscripts: str) -> Array:
    """The gradient of one operand of the contraction that `subscripts` describes."""
    x = operands[position]
    plan = _transpose(subscripts, tuple([operand.shape for operand in operands]), position)
    share = EINSUM(*operands[:position], g, *operands[position + 1 :], subscripts=plan.subscripts)
    if share.ndim != x.ndim:
        share = share.reshape([1 if axis is None else share.shape[axis] for axis in plan.axes])
    for pair in plan.diagonals:
        diagonal = module_of(g).eye(x.shape[pair[0]], dtype=bool)
        share = np.where(diagonal.reshape([n if axis in pair else 1 for axis, n in enumerate(x.shape)]), share, 0)
    return share


def _einsum_rule(
    g: Array, out: Array, *operands: Array, needs: Sequence[bool], subscripts: str, optimize: Any = False
) -> list[Array | None]:
    return [contraction_gradient(g, operands, i, subscripts) if needed else None for i, needed in enumerate(needs)]


EINSUM = define("einsum", _evaluate, joint=_einsum_rule)
# One operand and no sum, as in `np.einsum("ii->i", a)[:] = 0`.
EINSUM_VIEW = define("einsum_view", _evaluate, joint=_einsum_rule, view="writable")


def _letters(sublist: Any) -> str:
    labels = [label if label is ... else operator.index(label) for label in sublist]
    if not all(label is ... or 0 <= label < len(LABELS) for label in labels):
        raise ArgumentError(f"The labels in einsum's sublists must be from 0 to {len(LABELS) - 1}, not {labels}.")
    return "".join("..." if label is ... else LABELS[label] for label in labels)


def _subscripts_and_operands(arguments: tuple[Any, ...]) -> tuple[str, Sequence[Any]]:
    if isinstance(arguments[0], str | bytes):
        return arguments[0] if isinstance(arguments[0], str) else arguments[0].decode(), arguments[1:]
    subscripts = ",".join(map(_letters, arguments[1::2]))
    if len(arguments) % 2:
        return f"{subscripts}->{_letters(arguments[-1])}", arguments[:-1:2]
    return subscripts, arguments[::2]


@implements(np.einsum)
def _einsum(
    *arguments: Any, optimize: Any = False, dtype: Any = None, order: Any = "K", casting: Any = "safe"
) -> Array:
    subscripts, given = _subscripts_and_operands(arguments)
    operands = [as_array(x) for x in given]
    if len(operands) == 1:
        terms, result, _ = _parse(subscripts, (operands[0].shape,))
        if result and set(result) == set(terms[0]):
            # NumPy ignores the keywords when it can return a view.
            return EINSUM_VIEW(*operands, subscripts=subscripts)
    if dtype is not None:
        operands = [cast_by_rule(x, dtype, casting) for x in operands]
    total = EINSUM(*operands, subscripts=subscripts, optimize=optimize)
    return np.copy(total, order) if order in ("C", "F") else total
