"""Convolution and correlation of sequences."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradscope.backend import Array
from gradscope.ops.matrices import conj, resized
from gradscope.ops.operands import as_array
from gradscope.ops.registry import define, implements


def _share(g: Array, length: int, other: Array, start: int) -> Array:
    """The gradient of a sequence of `length`, given that of its full convolution with `other` from `start` on."""
    # Whichever of the two costs no more than the forward did.
    if len(g) < length:
        return np.convolve(g, other[::-1])[len(other) - 1 - start :][:length]
    return np.convolve(resized(g, 0, length + len(other) - 1, before=start), other[::-1], "valid")


def _convolve_rule(g: Array, out: Array, a: Array, v: Array, *, needs: Sequence[bool], mode: Any) -> list[Array | None]:
    start = (a.size + v.size - 1 - out.size) // 2
    return [
        _share(g, x.size, other.reshape(-1), start).reshape(x.shape) if needed else None
        for x, other, needed in zip((a, v), (v, a), needs, strict=True)
    ]


def _correlate_rule(
    g: Array, out: Array, a: Array, v: Array, *, needs: Sequence[bool], mode: Any
) -> list[Array | None]:
    # NumPy swaps the two if `v` is longer and reverses the result, which moves the centre of an even length.
    start = (a.size + v.size - 1 - out.size + (v.size > a.size)) // 2
    return [
        _share(g, a.size, conj(v)[::-1], start) if needs[0] else None,
        conj(_share(g, v.size, a, start))[::-1] if needs[1] else None,
    ]


CONVOLVE = define("convolve", np.convolve, joint=_convolve_rule)
CORRELATE = define("correlate", np.correlate, joint=_correlate_rule)
implements(np.convolve)(lambda a, v, mode="full": CONVOLVE(as_array(a), as_array(v), mode=mode))
implements(np.correlate)(lambda a, v, mode="valid": CORRELATE(as_array(a), as_array(v), mode=mode))
