import numpy as np

from tests.oracle import complex_normal, sample

MATMUL_SHAPES = [
    ((3,), (3,)),
    ((2, 3), (3,)),
    ((3,), (3, 2)),
    ((2, 3), (3, 2)),
    ((2, 2, 3), (3, 2)),
    ((2, 2, 3), (3,)),
    ((3,), (2, 3, 2)),
    ((2, 3), (2, 3, 2)),
    ((2, 2, 3), (2, 3, 2)),
    ((2, 1, 2, 3), (2, 3, 1)),
    ((1, 2, 3), (1, 1, 3, 2)),
    ((2, 0, 3), (3, 2)),
    ((2, 2, 0), (0, 2)),
]
EINSUMS = {
    "ij,jk->ik": [(2, 3), (3, 2)],
    "ij,jk": [(2, 3), (3, 2)],
    "ba,Ab": [(2, 3), (3, 2)],
    "ii": [(3, 3)],
    "ii->i": [(3, 3)],
    "ji": [(2, 3)],
    "ij->": [(2, 3)],
    "iji->j": [(2, 3, 2)],
    "iii,j->ij": [(2, 2, 2), (3,)],
    "iijj->": [(2, 2, 3, 3)],
    "ij,k->i": [(2, 3), (2,)],
    "ij,ij->ij": [(2, 1), (1, 3)],
    "ij,ij->i": [(2, 1), (2, 3)],
    "...ij,...j->...i": [(2, 1, 2, 3), (2, 3)],
    "i...,i...": [(2, 3), (2,)],
    "a...b,b...->...a": [(2, 2, 3), (3, 1)],
    " i , ij , j -> ": [(2,), (2, 3), (3,)],
    ",i->i": [(), (3,)],
    "ij,jk->ki": [(2, 0), (0, 3)],
}
CONSTANT = np.arange(6.0).reshape(3, 2)


def zeroing_the_diagonal(x):
    y = x * x
    np.einsum("ii->i", y)[:] = x[0]
    return y


def pairs(name, fn, *shapes):
    """A real sample for each pair of shapes, and a complex one for the last."""
    a, b = shapes[-1]
    return [
        *(sample(f"{name} {a} {b}", fn, a, b) for a, b in shapes),
        sample(f"{name} complex", fn, complex_normal(a), complex_normal(b, seed=3)),
    ]


SAMPLES = [
    *pairs("matmul", np.matmul, *MATMUL_SHAPES[::-1]),
    *pairs("dot", np.dot, ((), (2, 3)), ((2, 2, 3), ()), ((), ()), *MATMUL_SHAPES[:10]),
    *pairs("inner", np.inner, ((), (3,)), ((3,), (3,)), ((2, 2, 3), (2, 3))),
    *pairs("outer", np.outer, ((), (3,)), ((0,), (2,)), ((2, 2), (3,))),
    *pairs("vdot", np.vdot, ((3,), (3,)), ((2, 3), (3, 2))),
    *pairs("kron", np.kron, ((), (2,)), ((2,), (2, 3)), ((2, 1, 2), (3, 2))),
    *pairs("tensordot", np.tensordot, ((2, 3), (2, 3)), ((2, 2, 3), (2, 3, 2))),
    *pairs("tensordot 0", lambda a, b: np.tensordot(a, b, 0), ((), (2,)), ((2,), (3,))),
    *pairs("tensordot lists", lambda a, b: np.tensordot(a, b, ([-1, 0], [0, 2])), ((2, 2, 3), (3, 2, 2))),
    *pairs("tensordot pair", lambda a, b: np.linalg.tensordot(a, b, axes=(0, -1)), ((2, 3), (3, 2))),
    *pairs("vecdot", np.vecdot, ((3,), (3,)), ((2, 1, 3), (2, 3))),
    *pairs("vecdot axis", lambda a, b: np.vecdot(a, b, axis=0, keepdims=True), ((3, 2), (3, 1))),
    *pairs("linalg.vecdot", lambda a, b: np.linalg.vecdot(a, b, axis=-2), ((2, 3, 2), (3, 2))),
    *pairs("cross", np.cross, ((3,), (3,)), ((2, 1, 3), (2, 3))),
    *pairs("cross axes", lambda a, b: np.cross(a, b, 0, -1, 1), ((3, 2), (2, 1, 3))),
    *pairs("linalg.cross", lambda a, b: np.linalg.cross(a, b, axis=0), ((3, 2), (3, 1))),
    *pairs("linalg.outer", np.linalg.outer, ((2,), (3,))),
    *pairs("linalg.matmul", np.linalg.matmul, ((2, 3), (3,))),
    sample("matmul with a list", lambda x: [[1.0, 2.0], [3.0, 5.0]] @ x, (2, 3)),
    sample("dot with a scalar", lambda x: np.dot(2, x), (2, 3)),
    sample("dot with a list of tensors", lambda x, y: np.dot(x, [y, 2 * y]), (2,), (3,)),
    sample("trace", np.trace, (3, 3)),
    sample("trace offset", lambda x: np.trace(x, -1, 2, 0), (3, 2, 4)),
    sample("trace of swapped axes", lambda x: np.trace(x, 1, 1, 0), (3, 2)),
    sample("linalg.trace", lambda x: np.linalg.trace(x, offset=1), (2, 2, 3)),
    sample("multi_dot", lambda *xs: np.linalg.multi_dot(xs), (4, 1), (1, 3), (3, 2), (2, 1)),
    sample("multi_dot of vectors", lambda a, b: np.linalg.multi_dot([a, CONSTANT, b]), (3,), (2,)),
    *(sample(f"einsum {text}", lambda *xs, text=text: np.einsum(text, *xs), *xs) for text, xs in EINSUMS.items()),
    *pairs("einsum sublists", lambda a, b: np.einsum(a, [..., 30, 1], b, [1, 2]), ((2, 2, 3), (3, 2))),
    *pairs("einsum sublists out", lambda a, b: np.einsum(a, [0, 1], b, [1, 2], [2]), ((2, 3), (3, 2))),
    *pairs("einsum optimize", lambda a, b: np.einsum("ij,jk,kl", a, CONSTANT, b, optimize=True), ((2, 3), (2, 2))),
    sample("einsum written through", zeroing_the_diagonal, (3, 3)),
]
if hasattr(np, "matvec"):
    SAMPLES += pairs("matvec", np.matvec, ((2, 3), (2, 3)), ((2, 1, 2, 3), (2, 3)))
    SAMPLES += pairs("vecmat", np.vecmat, ((2, 3), (3, 2)), ((2, 3), (2, 1, 3, 2)))
