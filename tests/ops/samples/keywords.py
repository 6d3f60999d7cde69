"""The keywords of ufuncs, and optional arguments that are tensors."""

import numpy as np
from scipy import sparse, special

from tests.oracle import complex_normal, sample, uniform

MASK = np.array([True, False, True])
SPARSE = np.array([[0, 2, 0], [1, 0, -3]], np.int8)


def into_copy(function, **keywords):
    return lambda out, *operands: function(*operands, out=out.copy(), **keywords)


def two_outs(x, y):
    outs = x.copy(), y.copy()
    np.divmod(x * 3, y, out=outs, where=MASK)
    return outs


def with_gaps(x):
    return np.where(MASK, x, [np.inf, np.nan, 0]) + np.array([[0], [-np.inf]], x.dtype)


SAMPLES = [
    sample("ufunc order", lambda x: np.add(x, 1, order="F", subok=True).ravel("K"), (2, 3)),
    sample("ufunc order A", lambda x: np.multiply(x.T, x.T[:, :1], order="A").ravel("K"), (2, 3)),
    sample("ufunc dtype with a list", lambda x: np.multiply(x, [1, 2, 3], dtype=x.dtype), (3,)),
    sample("ufunc dtype of the result alone", lambda z: np.abs(z, dtype=float), complex_normal(3)),
    sample("ufunc dtype with an integer input", lambda x: np.ldexp(x, np.arange(3), dtype=float), (3,)),
    sample("ufunc signature", lambda x: np.exp(x, signature="D->D"), (3,)),
    sample("ufunc with two outs", two_outs, (3,), uniform(3, 0.5, 1)),
    sample("matmul axes", lambda a, b: np.matmul(a, b, axes=[(0, 2), (1, 0), (2, 0)]), (2, 2, 3), (4, 3)),
    sample("matmul axes of a vector", lambda a, b: np.matmul(a, b, axes=[0, (1, 0), 0]), (3,), (2, 3)),
    sample("vecdot axes", lambda a, b: np.vecdot(a, b, axes=[0, 1], keepdims=True), (3, 2), (2, 3)),
    sample("outer out where", into_copy(np.multiply.outer, where=MASK), (2, 3), (2,), (3,)),
    sample("clip out where", lambda out, x: np.clip(x, -0.3, 0.3, out=out.copy(), where=MASK), (2, 3), (2, 3)),
    sample("clip one bound order", lambda x: np.clip(x, None, 0.3, order="F").ravel("K"), (2, 3)),
    sample("subtract.reduce where", lambda x: np.subtract.reduce(x, 1, initial=1, where=MASK), (2, 3)),
    sample("sum keepdims not given", lambda x: np.sum(x, keepdims=np._NoValue, where=np._NoValue), (2, 3)),
    sample("ones_like by keyword", lambda x: np.ones_like(a=x) * x, (3,)),
    sample("nan_to_num with tensors", lambda x, y: np.nan_to_num(with_gaps(x), True, y, 1, y * 2), (2, 3), ()),
    sample(
        "nan_to_num complex with a tensor",
        lambda z, y: np.nan_to_num(np.where(MASK, z, np.nan), nan=y),
        complex_normal(3),
        (),
    ),
    sample("quantile weights", lambda x, w: np.quantile(x, 0.4, method="inverted_cdf", weights=w**2), (4,), (4,)),
    sample("unwrap discont", lambda p, limit: np.unwrap(p * 9, 4 + limit), (4,), ()),
    sample("digamma complex", special.digamma, complex_normal(4) * 3),
    sample("sparse times a vector", lambda x: sparse.csr_matrix(SPARSE) @ x, (3,)),
    sample("matrix times sparse", lambda x: x @ sparse.coo_matrix(SPARSE), (4, 2)),
    sample("sparse row times a vector", lambda x: sparse.csr_array(SPARSE[:1]) @ x, (3,)),
    sample("sparse times a matrix", lambda x: sparse.csc_array(SPARSE).dot(x), complex_normal((3, 2))),
]
