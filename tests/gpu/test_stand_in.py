"""The stand-in refuses, and gets wrong, what CuPy does. Each test holds on a real GPU too, unless it counts."""

import numpy as np
import pytest

pytestmark = pytest.mark.gpu_only
cupy = pytest.importorskip("cupy")


@pytest.fixture
def x():
    return cupy.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    "call",
    [
        np.asarray,
        lambda x: x + np.ones(3),
        lambda x: x * [1, 2, 3],
        lambda x: np.concatenate([x, np.ones((1, 3))]),
        lambda x: np.where(np.ones(3, bool), x, 0),
        lambda x: x @ np.ones(3),
        lambda x: x.__setitem__(0, np.ones(3)),
        lambda x: np.add(x, 1, where=x > 0),
        lambda x: np.maximum.reduce(x),
        lambda x: np.add.at(x, (cupy.arange(2), cupy.arange(2)), 1),
        lambda x: cupy.add.at(x * 1j, cupy.arange(2), 1),
        lambda x: np.insert(x, 0, 1),
        lambda x: np.linalg.vector_norm(x),
        lambda x: np.take(x, 0, mode="clip"),
        lambda x: x.sum(initial=1),
        lambda x: np.floor(x * 1j),
        lambda x: range(x.argmax()),
        lambda x: x.sum().repeat(2, axis=0),
    ],
)
def test_what_cupy_refuses(x, call):
    with pytest.raises((TypeError, ValueError, NotImplementedError)):
        call(x)


def test_results_are_never_numpys(x):
    assert all(type(y) is cupy.ndarray and y.shape == () for y in (x.sum(), x[0, 0], np.max(x), np.linalg.norm(x)))
    assert not isinstance(x, np.ndarray)


def test_indices_wrap(x):
    assert x[0][cupy.array([3, -5])].tolist() == [0, 1]


@pytest.mark.stand_in_only
def test_single_precision_has_no_subnormal_numbers():
    assert (cupy.full(1, 1e-30, "f4") * 1e-10).tolist() == [0]
    assert (cupy.full(1, 1e-300) * 1e-10).tolist() == [pytest.approx(1e-310, abs=0)]


def test_quotients_that_are_not_numpys():
    one = cupy.ones(1)
    assert ((one // 0.1).tolist(), (one % 0.1).tolist()) == ([10], [pytest.approx(0, abs=1e-16)])
    assert cupy.isnan(one * 1j / np.inf).all()


def test_a_singular_matrix_raises_only_on_request():
    import cupyx

    assert not cupy.isfinite(np.linalg.inv(cupy.zeros((2, 2)))).any()
    with cupyx.errstate(linalg="raise"), pytest.raises(np.linalg.LinAlgError):
        np.linalg.inv(cupy.zeros((2, 2)))


@pytest.mark.stand_in_only
def test_a_repeated_index_does_not_keep_the_last_value(x):
    x[0][cupy.array([0, 0])] = cupy.array([7.0, 8.0])
    assert x[0, 0] == 7


@pytest.mark.stand_in_only
@pytest.mark.parametrize(
    ("call", "waits"),
    [
        (lambda x: np.tanh(x @ x.T).sum(), 0),
        (lambda x: x[np.array([0, 1])], 0),
        (lambda x: float(x.sum()), 1),
        (lambda x: x[x > 1], 1),
        (np.nonzero, 1),
        (np.nanmax, 1),
    ],
)
def test_waits_are_counted(x, measured, call, waits):
    with measured() as traffic:
        call(x)
    assert traffic.waits == waits
