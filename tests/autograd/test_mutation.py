import random
import tracemalloc

import numpy as np
import pytest

import gradscope as gs
from tests.oracle import assert_matches_numpy, complex_normal

WRITES = {
    "row": lambda x, i, v: x.__setitem__(i, np.tanh(x[i - 1]) * v),
    "element of a row": lambda x, i, v: x[i].__setitem__(0, v[0]),
    "in place": lambda x, i, v: x[i].__iadd__(v),
    "out": lambda x, i, v: np.multiply(x[i - 1], v, out=x[i]),
    "through a transpose": lambda x, i, v: x.T.__setitem__(np.s_[:, i], v),
    "through a reshape": lambda x, i, v: x.reshape(-1, order="A").__setitem__(i, v[0]),
    "add.at": lambda x, i, v: np.add.at(x, [i, i], v),
    "flat": lambda x, i, v: x.flat.__setitem__(i, x.flat[i + 1] + v[0]),
    "take": lambda x, i, v: x.__setitem__(i, np.take(x, i - 1, axis=0) + v),
    "diagonal": lambda x, i, v: x.__setitem__(i, x.diagonal() + np.diag(x) * v),
    "item": lambda x, i, v: x.__setitem__(i, (x.item(i) + x.item(i, 0)) * v),
}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("name", WRITES)
def test_a_write_keeps_only_what_it_writes(name, order):
    v = gs.tensor(np.ones(8), requires_grad=True)
    tracemalloc.start()
    with gs.trace():
        x = np.zeros((20_000, 8), order=order, like=v)
        for i in range(40):
            WRITES[name](x, i, v)
        np.sum(x).backward()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 6 * x.nbytes


def test_indexing_a_scalar_copies_it():
    def fn(x):
        total = np.sum(x)
        boxed = total[None]
        boxed[0] = x[0]
        return total, boxed

    assert_matches_numpy(fn, (3,))


@pytest.mark.parametrize("view", [np.diagonal, np.diag, lambda x: np.broadcast_to(x, (2, 2, 2))[0]])
def test_a_read_only_view_follows_its_base_and_refuses_writes(view):
    x = gs.tensor(np.zeros((2, 2)))
    seen = view(x)
    x += 1
    assert (seen == 1).all()
    with pytest.raises(gs.GradscopeError, match="read-only"):
        seen[0] = 2


def test_a_diagonal_read_between_writes_follows_them():
    def fn(x, v):
        x = x.copy()
        x[0] = v
        early, live = np.diag(x) * 1, x.T.diagonal(-1)
        x[1] = x[1] * early + live[0]
        return x, live, np.diagonal(x[::-1])[1:]

    assert_matches_numpy(fn, (3, 3), (3,))


def test_writes_through_the_parts_of_a_complex_tensor():
    def fn(z, v):
        z = z.copy()
        imag = z.T.imag[::-1]
        z.real[0] = v
        z.imag *= v
        imag[1] = z.real[:, 0] ** 2
        z.real[1, 1:] += v[0]
        np.add.at(z.imag, [1, 1], v)
        return z, imag

    assert_matches_numpy(fn, complex_normal((2, 3)), (3,))


def test_an_infinite_part_leaves_the_other_alone():
    z = gs.tensor([1 + 2j])
    z.imag = np.inf
    assert z.item() == complex(1, np.inf)


def test_a_view_that_is_read_late_keeps_its_own_scope():
    with gs.trace() as t:
        x = gs.tensor(np.zeros(3))
        x[0] = 1
        with gs.scope("inner"):
            tail = x[1:]
        np.sum(tail)
    assert t.node(tail).scope == "inner"


@pytest.mark.parametrize(
    "refill",
    [
        lambda buffer, w: np.multiply(w, w, out=buffer),
        lambda buffer, w: buffer.__setitem__(slice(None), w * w),
        lambda buffer, w: (buffer.fill(0), buffer.__setitem__(0, w[0] * w[0]), buffer.__setitem__(1, w[1] * w[1])),
    ],
)
def test_a_buffer_that_is_refilled_whole_serves_every_step(refill):
    w = gs.tensor([1.0, 2.0], requires_grad=True)
    buffer = np.zeros_like(w)
    for _ in range(3):
        w.zero_grad()
        with gs.trace([w]) as t:
            refill(buffer, w)
            np.sum(buffer).backward()
        assert w.grad.tolist() == (2 * w).tolist()
        assert not gs.diagnose(t)
        w.data += 1
    buffer[0] = w[0]
    with pytest.raises(gs.GradscopeError, match="detach"):
        np.sum(buffer).backward()


def test_shares_memory_says_whether_a_write_would_show():
    x = gs.tensor(np.zeros(4), requires_grad=True) * 1
    x[0] = 1
    others = [x[1:], x[::2], x.detach(), x.copy(), np.zeros(4)]
    assert [np.shares_memory(x[1::2], other) for other in others] == [True, False, False, False, False]
    assert np.may_share_memory(x[1::2], x[::2])


def test_a_failed_write_changes_nothing():
    x = gs.tensor([1.0, 2.0], requires_grad=True)
    y = x * 1
    y[0] = 5
    for index, value in [([1, 9], 0), (np.s_[:], [1, 2, 3])]:
        with pytest.raises((IndexError, ValueError)):
            y[index] = value
    np.sum(y * y).backward()
    assert (y.tolist(), x.grad.tolist()) == ([5, 2], [0, 4])


rng = np.random.default_rng(0)
ROWS, COLUMNS = rng.integers(-30, 30, 400), rng.integers(-20, 20, 400)


@pytest.mark.parametrize(
    "index",
    [ROWS, ROWS.astype(np.int8).reshape(20, 20), (ROWS, COLUMNS), np.s_[::-2, COLUMNS], rng.random((30, 20)) < 0.7],
)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(30, 20), (30, 20, 2)])
def test_large_scattered_gradients_match_add_at(index, order, shape):
    x = gs.tensor(np.zeros(shape, order=order), requires_grad=True)
    weights, expected = np.random.default_rng(1).normal(size=x[index].shape), np.zeros(x.shape)
    x[index].backward(weights)
    np.add.at(expected, index, weights)
    np.testing.assert_allclose(gs.to_numpy(x.grad), expected)


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("source", [np.random.default_rng(0), np.random.RandomState(0), random.Random(0)])
def test_shuffling_rows_in_place_is_refused_before_any_is_lost(source):
    rows = np.arange(20.0).reshape(10, 2)
    x = gs.tensor(rows)
    with pytest.raises(gs.GradscopeError, match="permutation"):
        source.shuffle(x)
    assert x.tolist() == rows.tolist()
    x[0] = x[1]
    assert x[0].tolist() == [2, 3]
    column = gs.tensor(rows[:, 0])
    source.shuffle(column)
    assert sorted(column.tolist()) == rows[:, 0].tolist()
