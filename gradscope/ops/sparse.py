"""Products of a constant SciPy sparse matrix and a tensor, as in a graph network or a finite-element model."""

import sys
from functools import partial
from typing import Any

from gradscope.backend import Array, Shape
from gradscope.errors import ArgumentError
from gradscope.ops.host import via_host
from gradscope.ops.registry import Op, define


def is_sparse(x: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(x))


def _product(x: Array, entries: Array, rows: Array, columns: Array, shape: Shape) -> Array:
    from scipy.sparse import coo_array

    # In this format SciPy checks the positions, which may come from a file.
    return coo_array((entries, (rows, columns)), shape).dot(x).reshape(shape[0], *x.shape[1:])


def _rule(g: Array, out: Array, x: Array, entries: Array, rows: Array, columns: Array, shape: Shape) -> Array:
    return SPARSE_MATMUL(g, entries=entries, rows=columns, columns=rows, shape=shape[::-1])


SPARSE_MATMUL: Op = define("sparse_matmul", partial(via_host, _product), _rule)


def sparse_times(matrix: Any, x: Array) -> Array:
    """`matrix @ x`."""
    if matrix.ndim != 2 or x.ndim not in (1, 2) or matrix.shape[1] != len(x):
        raise ArgumentError(
            f"A sparse matrix of shape {matrix.shape} cannot multiply shape {x.shape}. "
            "It takes a vector or a matrix, and the summed axes must match."
        )
    listed = matrix.tocoo()
    return SPARSE_MATMUL(x, entries=listed.data, rows=listed.row, columns=listed.col, shape=listed.shape)


def times_sparse(x: Array, matrix: Any) -> Array:
    """`x @ matrix`."""
    return sparse_times(matrix.T, x.T).T
