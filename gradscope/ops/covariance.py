"""Covariance and correlation matrices."""

from typing import Any

import numpy as np

from gradscope.backend import Array
from gradscope.ops.host import via_host
from gradscope.ops.keyword_inputs import define_with_keyword_inputs
from gradscope.ops.matrices import adjoint
from gradscope.ops.registry import implements
from gradscope.ops.sources import cast


def _cov_forward(m: Array, fweights: Array = None, **others: Any) -> Array:
    if fweights is None and "aweights" not in others:
        return np.cov(m, **others)
    # NumPy multiplies aweights into fweights in place, and CuPy centres on the mean without the weights.
    return via_host(np.cov, m, fweights=None if fweights is None else fweights.copy(), **others)


def _covariances(
    m: Array, y: Array = None, fweights: Array = None, aweights: Array = None, *, rowvar: bool, ddof: int, dtype: Any
) -> Array:
    rows = np.atleast_2d(m if rowvar else m.T)
    if y is not None:
        y = np.atleast_2d(y)
        rows = np.concatenate([rows, y if rowvar or len(y) == 1 else y.T])
    rows = cast(rows, dtype or np.promote_types(rows.dtype, np.float64))
    if fweights is None and aweights is None:
        centred = rows - rows.mean(1, keepdims=True)
        return np.squeeze(centred @ adjoint(centred) / max(rows.shape[1] - ddof, 0))
    weights = fweights if aweights is None else aweights if fweights is None else fweights * aweights
    total = weights.sum()
    centred = rows - (rows @ weights / total)[:, None]
    freedom = total - ddof * (1 if aweights is None else (weights * aweights).sum() / total)
    return np.squeeze(centred * weights @ adjoint(centred) / np.maximum(freedom, 0))


def _correlations(x: Array, y: Array = None, *, rowvar: bool, dtype: Any) -> Array:
    covariances = _covariances(x, y, rowvar=rowvar, ddof=1, dtype=dtype)
    if not covariances.ndim:
        return covariances / covariances
    deviations = np.sqrt(np.real(np.diagonal(covariances)))
    return covariances / deviations[:, None] / deviations


_COV = define_with_keyword_inputs("cov", _cov_forward, _covariances)
_CORRCOEF = define_with_keyword_inputs("corrcoef", np.corrcoef, _correlations)


@implements(np.cov)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    inputs = {"m": m, "y": y, "fweights": fweights, "aweights": aweights}
    return _COV(inputs, rowvar=rowvar, ddof=int(not bias) if ddof is None else ddof, dtype=dtype and np.dtype(dtype))


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    return _CORRCOEF({"x": x, "y": y}, rowvar=rowvar, dtype=dtype and np.dtype(dtype))
