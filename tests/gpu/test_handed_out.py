"""The plain arrays that GPU tensors hand out serve code that was written for NumPy's."""

import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure

import gradscope as gs

pytestmark = pytest.mark.gpu_only
VALUES = np.array([[1.0, -2.0, 3.0], [-4.0, 5.0, 0.5]])
DEVICES = ("gpu", "cpu")


def with_gradient(device="gpu"):
    x = gs.tensor(VALUES, requires_grad=True, device=device)
    np.sum(x * x).backward()
    return x


@pytest.mark.parametrize(
    "use",
    [
        lambda x: (np.argmax(x, 1) == np.array([2, 0])).mean(),
        lambda x: np.mean(np.array([2, 0]) == x.argmax(1)),
        lambda x: VALUES[x > 0],
        lambda x: ["a", "b", "c"][np.argmax(x[1])] == "b",
        lambda x: round((x > 0).mean(), 2),
        lambda x: np.where(x > 0, VALUES, 0),
        lambda x: np.linalg.norm(x.grad - VALUES),
        lambda x: np.linalg.vector_norm(x.grad),
        lambda x: np.allclose(x.grad, 2 * VALUES),
        lambda x: np.maximum.accumulate(x.grad),
        lambda x: np.array([abs(x.grad).max(), x.grad.sum()]),
        lambda x: VALUES.copy().__isub__(0.5 * x.grad),
        lambda x: np.concatenate([x.grad.ravel(), [1.0]]),
        lambda x: np.isin(np.argsort(x), [0]),
        lambda x: np.histogram(x.detach(), 3)[0],
        lambda x: gs.tensor([x.grad[0], x.grad[1]]).numpy(),
        lambda x: Figure().subplots().imshow(x.grad).get_array(),
        lambda x: Figure().subplots().plot(x.data[0])[0].get_xydata(),
        lambda x: pickle.loads(pickle.dumps(x.grad)).tolist(),
        lambda x: x.grad @ x.grad.T + np.eye(2),
        lambda x: x.grad.dot([1, 2, 3]),
        lambda x: x.grad.sum(where=VALUES > 0),
        lambda x: x.grad.item(1),
        lambda x: x.grad[[]],
        lambda x: x.grad[np.argmax(x[:, 0]), 1:],
        lambda x: x.grad[:, np.argsort(x[0])],
        lambda x: {0: 10, 2: 20}[np.argmax(x[0])],
        lambda x: len(set(np.argmax(x, 1))),
        lambda x: 2 in x.grad[0],
        lambda x: np.add.reduceat(x.grad[0] * [np.inf, 1, 1], [0, 1]),
        lambda x: x.grad is x.grad,
    ],
)
def test_plain_results_work_with_host_code(use):
    np.testing.assert_allclose(*(gs.to_numpy(use(with_gradient(device))) for device in DEVICES))


def test_data_and_grad_take_host_values_in_place():
    x = gs.tensor(VALUES, requires_grad=True)
    np.sum(x).backward()
    x.grad += VALUES
    x.grad[0] = [0, 0, 0]
    x.data -= x.grad
    x.data -= VALUES
    np.copyto(x.data[0], np.arange(3.0))
    assert x.tolist() == [[0, 1, 2], [3, -6, -1.5]]


def swap(g):
    g[0, 0], g[0, 1] = g[0, 1], g[0, 0]


def nudge_and_restore(g):
    flat = g.ravel()
    old = flat[1]
    flat[1] = old + 1
    flat[1] = old


@pytest.mark.parametrize(
    "write",
    [
        swap,
        nudge_and_restore,
        lambda g: g.__setitem__([0, 0], VALUES),
        lambda g: g.__setitem__(([0, 0], [1, 1]), [7, 8]),
        lambda g: g.__setitem__(g > 0, 0),
        lambda g: g.__setitem__(0, gs.tensor(VALUES[1])),
        lambda g: g[g[:, 0].argmax()].fill(0),
        lambda g: g[0, 0, ...].fill(0),
        lambda g: g.__ifloordiv__(VALUES),
        lambda g: g.sort(),
        lambda g: np.add.at(g, ([0, 0], [1, 1]), 1),
        lambda g: np.multiply.at(g, [0, 0], VALUES),
        lambda g: np.put(g, np.array([0, 0]), np.array([8.0, 9.0])),
        lambda g: np.putmask(g, VALUES > 0, 0),
        lambda g: np.clip(g, -1, 1, out=g),
        lambda g: np.clip(g, -abs(VALUES), abs(VALUES), out=g),
        lambda g: np.multiply(g, 2, out=g, where=VALUES > 0),
    ],
)
def test_a_write_has_numpys_effect(write):
    on_gpu, on_cpu = map(with_gradient, DEVICES)
    for x in (on_gpu, on_cpu):
        write(x.grad)
        write(x.data)
    assert (on_gpu.grad.tolist(), on_gpu.tolist()) == (on_cpu.grad.tolist(), on_cpu.tolist())


@pytest.mark.parametrize(
    ("use", "error"),
    [
        (lambda g: g[[0, 2]], IndexError),
        (lambda g: g[:, np.argsort(g[0]) + 1], IndexError),
        (lambda g: g.__setitem__([0, 2], 1), IndexError),
        (lambda g: g.take([6]), IndexError),
        (lambda g: np.take_along_axis(g, np.argsort(g) + 1, 1), IndexError),
        (lambda g: np.add.at(g, [0, 2], 1), IndexError),
        (lambda g: np.linalg.inv(g[:, :2] * 0), np.linalg.LinAlgError),
        (lambda g: np.linalg.cholesky(-g @ g.T), np.linalg.LinAlgError),
    ],
)
def test_what_numpy_refuses_is_refused(use, error):
    with pytest.raises(error):
        use(with_gradient().grad)


@pytest.mark.parametrize(
    "write",
    [
        lambda a: a.__setitem__(0, 1),
        lambda a: a[0].__imul__(2),
        lambda a: a.fill(0),
        lambda a: np.copyto(a, VALUES),
        lambda a: np.add.at(a, [0], 1),
    ],
)
def test_a_write_that_would_be_lost_is_refused(write):
    with pytest.raises(ValueError, match="read-only"):
        write((with_gradient() * 2).data)
