import copy
import pickle

import numpy as np
import pytest

import gradscope as gs


class Weight(gs.Tensor):
    pass


def pickled(x):
    return pickle.loads(pickle.dumps(x))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])
def test_a_leafs_copy_is_an_independent_leaf(duplicate):
    w = Weight([1, 2], requires_grad=True, name="w", dtype=np.float32)
    w.tags = ["decay"]
    np.sum(w * w).backward()
    twin = duplicate(w)
    assert (type(twin), twin.name, twin.dtype, twin.tags) == (Weight, "w", np.float32, ["decay"])
    assert twin.id != w.id
    assert (twin.tags is w.tags) == (duplicate is copy.copy)
    np.sum(twin).backward()
    twin.data -= 1
    assert (twin.tolist(), twin.grad.tolist()) == ([0, 1], [3, 5])
    assert (w.tolist(), w.grad.tolist()) == ([1, 2], [2, 4])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_tied_weights_stay_tied(duplicate):
    w = gs.tensor([1.0], requires_grad=True)
    first, second = duplicate([w, w])
    assert first is second is not w


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_computed_tensors_copy_stays_in_the_graph(duplicate):
    x = gs.tensor([1.0, 2.0], requires_grad=True)
    y = x * x
    twin = duplicate(y[::-1])
    twin[0] = 0
    np.sum(twin + y).backward()
    assert x.grad.tolist() == [4, 4]


def test_pickling_never_cuts_a_live_graph():
    loss = np.sum(gs.tensor([1.0, 2.0], requires_grad=True))
    with pytest.raises(gs.GradscopeError, match="detach"):
        pickle.dumps(loss)
    loss.backward()
    assert (pickled(loss).item(), pickled(loss).requires_grad) == (3, False)
