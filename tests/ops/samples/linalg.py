import numpy as np
from numpy import linalg

from tests.oracle import complex_normal, sample

SQUARE = [(3, 3), (2, 2, 2)]
ANY_SHAPE = [(3, 3), (4, 2), (2, 2, 3)]
VECTOR_ORDERS = [None, 0, 1, 2, 3, 0.5, -1, -2.5, np.inf, -np.inf]
MATRIX_ORDERS = [None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf]
RANK_TWO = np.random.default_rng(4).normal(size=(4, 2)) @ np.random.default_rng(5).normal(size=(2, 3))
SINGULAR = np.array(
    [[[1.0, 2, 3], [2, 4, 6], [0, 1, 5]], [[1, 2, 3], [4, 5, 6], [7, 8, 9]], [[2, 0, 0], [0, 3, 1], [1, 1, 1]]]
)


def both(name, fn, shapes):
    """A real and a complex sample for each shape."""
    return [
        *(sample(f"{name} {shape}", fn, shape) for shape in shapes),
        *(sample(f"{name} complex {shape}", fn, complex_normal(shape)) for shape in shapes),
    ]


def dominant(a):
    """A matrix that is positive definite whichever triangle is read."""
    return a + 8 * np.eye(a.shape[-1], dtype=a.dtype)


def squared(factorize):
    """Its results without their signs, which LAPACK may flip between one matrix and the next. Phases remain."""
    return lambda a: [x * x for x in factorize(a)]


def polar_factor(a):
    u, _, vh = linalg.svd(a, full_matrices=False)
    return u @ vh


SAMPLES = [
    *both("inv", linalg.inv, SQUARE),
    *both("det", linalg.det, [*SQUARE, (1, 1)]),
    sample("det singular", linalg.det, SINGULAR),
    sample("det singular complex", linalg.det, SINGULAR[0] * (1 + 2j)),
    sample("det of rank one", linalg.det, np.ones((3, 3))),
    sample("det of the identity", linalg.det, np.eye(3)),
    *both("slogdet", linalg.slogdet, SQUARE),
    sample("solve vector", linalg.solve, (3, 3), (3,)),
    sample("solve stack with one vector", linalg.solve, (2, 2, 2), (2,)),
    sample("solve one matrix with a stack", linalg.solve, (2, 2), (3, 2, 1)),
    sample("solve broadcast", linalg.solve, (2, 1, 2, 2), (3, 2, 2)),
    sample("solve complex", linalg.solve, complex_normal((3, 3)), (3, 2)),
    *(
        sample(f"matrix_power {n}", lambda a, n=n: linalg.matrix_power(dominant(a) / 8, n), (2, 2, 2))
        for n in (-3, 0, 1, 6)
    ),
    sample("tensorinv", lambda a: linalg.tensorinv(a, 1), (4, 2, 2)),
    sample("tensorsolve", linalg.tensorsolve, (2, 2, 4), (2, 2)),
    sample("tensorsolve axes", lambda a, b: linalg.tensorsolve(a, b, (2, 0)), (2, 4, 2), (4,)),
    *both("pinv", linalg.pinv, ANY_SHAPE),
    *both("pinv truncated", lambda a: linalg.pinv(a, 0.7), ANY_SHAPE),
    *both("pinv hermitian", lambda a: linalg.pinv(a, hermitian=True), SQUARE[:1]),
    *both("pinv hermitian truncated", lambda a: linalg.pinv(a, hermitian=True, rtol=0.5), SQUARE[:1]),
    sample("pinv of rank two", lambda a: linalg.pinv(a, 1e-3), RANK_TWO),
    sample("lstsq tall", linalg.lstsq, (4, 2), (4,)),
    sample("lstsq wide", linalg.lstsq, (2, 3), (2, 2)),
    sample("lstsq complex", linalg.lstsq, complex_normal((4, 2)), complex_normal((4, 2), seed=3)),
    sample("lstsq of rank two", lambda a, b: linalg.lstsq(a, b, 1e-3)[:3], RANK_TWO, (4, 2)),
    *both("cholesky", lambda a: linalg.cholesky(dominant(a)), SQUARE),
    *both("cholesky upper", lambda a: linalg.cholesky(dominant(a), upper=True), SQUARE[:1]),
    *both("qr", linalg.qr, ANY_SHAPE),
    *both("qr r", lambda a: linalg.qr(a, "r"), ANY_SHAPE[1:]),
    *both("qr complete", lambda a: linalg.qr(a, "complete"), [(4, 2), (2, 3, 1), (2, 3)]),
    *both("qr raw", lambda a: linalg.qr(a, "raw"), ANY_SHAPE),
    *both("svd", squared(lambda a: linalg.svd(a, False)), [*ANY_SHAPE, (2, 6)]),
    *both("svd polar factor", polar_factor, ANY_SHAPE),
    sample("svd with one extra column", squared(linalg.svd), (2, 3)),
    *both("svd hermitian", squared(lambda a: linalg.svd(a, hermitian=True)), SQUARE[:1]),
    *both("svd S alone", lambda a: linalg.svd(a).S, [(2, 2)]),
    sample("svdvals of a singular matrix", lambda a: linalg.svdvals(a)[0] ** 2, np.diag([2.0, 1.0, 0.0])),
    *both("svdvals", linalg.svdvals, ANY_SHAPE),
    *both("svdvals hermitian", lambda a: linalg.svd(a, compute_uv=False, hermitian=True), SQUARE[:1]),
    *both("eigh", squared(linalg.eigh), SQUARE),
    *both("eigh upper", squared(lambda a: linalg.eigh(a, "U")), SQUARE[:1]),
    *both("eigvalsh", linalg.eigvalsh, SQUARE),
    *both("eigvalsh upper", lambda a: linalg.eigvalsh(a, "u"), SQUARE[:1]),
    *both("eig", squared(linalg.eig), [*SQUARE, (4, 4)]),
    sample("eig with real values", squared(linalg.eig), np.array([[3.0, 1, 0.5], [0.2, -1, 0.3], [0.4, 0.1, 1]])),
    *both("eigvals", linalg.eigvals, [*SQUARE, (4, 4)]),
    *both("norm", linalg.norm, [(), (2, 2, 2)]),
    *(s for p in VECTOR_ORDERS for s in both(f"norm {p}", lambda x, p=p: linalg.norm(x, p, 0), [(3, 2)])),
    *(s for p in MATRIX_ORDERS for s in both(f"norm {p}", lambda x, p=p: linalg.norm(x, p, (2, 0)), [(3, 2, 2)])),
    sample("norm keepdims", lambda x: linalg.norm(x, 1, keepdims=True), (2, 3)),
    sample("norm of nothing", lambda x: linalg.norm(x, axis=1), (2, 0)),
    sample("matrix_norm", lambda x: linalg.matrix_norm(x, ord="nuc", keepdims=True), (2, 2, 3)),
    sample("vector_norm", linalg.vector_norm, (2, 3)),
    sample("vector_norm axes", lambda x: linalg.vector_norm(x, axis=(2, 0), ord=1, keepdims=True), (2, 2, 3)),
    *(sample(f"cond {p}", lambda x, p=p: linalg.cond(x, p), (2, 2, 2)) for p in MATRIX_ORDERS),
]
