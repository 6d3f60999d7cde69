"""What the table of samples cannot show: which results are views, which calls are one node, and bad arguments."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import gradscope as gs
from tests.ops.samples import NUMPY, creation, diagonals, gathering, joining, padding, repeating, selecting, shapes
from tests.oracle import leaves, outputs

FAMILIES = creation, diagonals, gathering, joining, padding, repeating, selecting, shapes


def leaf():
    return gs.tensor(np.arange(6.0).reshape(2, 3), requires_grad=True)


@pytest.mark.parametrize("sample", [s for family in FAMILIES for s in family.SAMPLES], ids=lambda s: s.name)
def test_a_result_follows_later_writes_exactly_where_numpys_does(sample):
    def results_after_a_write(inputs):
        inputs = [x.copy() for x in inputs]
        results = outputs(sample.fn(*inputs))
        for x in inputs:
            x[...] = 9
        return results

    expected, actual = results_after_a_write(sample.inputs), results_after_a_write(leaves(sample.inputs))
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(gs.to_numpy(got), wanted)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        *((f, ()) for f in (np.ravel, np.flip, np.rot90, np.diag, np.tril, np.unique, np.atleast_3d)),
        *((f, (1,)) for f in (np.expand_dims, np.tile, np.repeat, np.roll, np.pad, np.delete, np.resize, np.append)),
        (np.insert, (1, 5)),
        (np.moveaxis, (0, 1)),
        (np.linspace, (9, 3)),
    ],
)
def test_one_call_is_one_node_with_the_functions_name(function, args):
    x = leaf()
    with gs.trace() as t:
        function(x, *args)
    assert [node.op.name for node in t.recording.nodes if node.inputs] == [function.__name__]


@pytest.mark.parametrize(
    "create",
    [
        lambda x: np.full((2, 3), 1.0, like=x),
        lambda x: np.full_like(x, 1),
        lambda x: np.array([[1.0] * 3] * 2, like=x),
        lambda x: np.asarray(np.ones((2, 3)), like=x),
    ],
)
def test_a_created_array_is_a_tensor_to_write_into(create):
    x = leaf()
    buffer = create(x)
    assert not buffer.requires_grad
    buffer[0] = x[1]
    np.sum(buffer).backward()
    assert x.grad.tolist() == [[0, 0, 0], [1, 1, 1]]


def test_equal_elements_share_the_gradient_of_unique():
    x = gs.tensor([2.0, 1.0, 2.0], requires_grad=True)
    with gs.trace() as t:
        np.unique(x).backward([1.0, 3.0])
    assert gs.check_nodes(t).status != "fail"
    assert x.grad.tolist() == [1.5, 1, 1.5]


@pytest.mark.parametrize("spread", [lambda x: np.tile(x, 4096), lambda x: np.repeat(x, 4096)])
def test_half_precision_copies_are_summed_without_stalling(spread):
    x = gs.tensor([1, 2], requires_grad=True, dtype=np.float16)
    spread(x).backward(np.ones(8192))
    assert x.grad.tolist() == [4096, 4096]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.ravel("Z"),
        lambda x: x.reshape(-1, order="K"),
        pytest.param(
            lambda x: x.T.reshape(-1, copy=False), marks=pytest.mark.skipif(NUMPY < "2.1.0", reason="no copy=")
        ),
        lambda x: np.meshgrid(x, indexing="yx"),
        lambda x: np.concatenate([x, x], dtype=int),
        lambda x: np.split(x, 2, axis=1),
        lambda x: np.split(x, 0),
        lambda x: np.dsplit(x, 1),
        lambda x: np.block([(x, x)]),
        lambda x: np.repeat(x, np.array([1.5])),
        lambda x: np.pad(x, -1),
        lambda x: np.pad(x, 1.5),
        lambda x: np.pad(x, 1, "mirror"),
        lambda x: np.pad(x, 1, "edge", constant_values=1),
        lambda x: np.pad(x, 1, "empty", constant_values=1),
        lambda x: sliding_window_view(x, 2),
        lambda x: sliding_window_view(x, 9, 0),
        lambda x: np.take(x, [6]),
        lambda x: np.take(x, np.array([0.5])),
        lambda x: np.take(x, 0, mode="mirror"),
        lambda x: np.take_along_axis(x, np.array([0]), 1),
        lambda x: np.compress([[1]], x),
        lambda x: np.compress([1, 1, 1], x, 0),
        lambda x: np.put(x, [6], 1),
        lambda x: np.putmask(x, [True], 1),
        lambda x: np.place(x, x > 0, []),
        lambda x: np.fill_diagonal(x[0], 1),
        lambda x: np.copyto(x, 1j),
        lambda x: np.geomspace(x, 1),
        lambda x: np.apply_along_axis(np.sum, 1, x[:0]),
        lambda x: np.piecewise(x, [x > 0], [1, 2, 3]),
    ],
)
def test_what_numpy_refuses_is_refused_with_the_same_kind_of_error(call):
    with pytest.raises((ValueError, TypeError, IndexError, ZeroDivisionError)) as numpys:
        call(np.arange(6.0).reshape(2, 3))
    kind = next((kind for kind in (IndexError, TypeError) if issubclass(numpys.type, kind)), ValueError)
    with pytest.raises(kind):
        call(leaf() * 1)


@pytest.mark.parametrize(
    "write",
    [
        lambda buffer, x: np.copyto(buffer, x),
        lambda buffer, x: np.copyto(buffer, x[0, 0], where=buffer == 0),
        lambda buffer, x: np.put(buffer, 0, x[0, 0]),
        lambda buffer, x: np.putmask(buffer, buffer == 0, x),
        lambda buffer, x: np.put_along_axis(buffer, np.array([[0], [1]]), x[0, 0], 1),
        lambda buffer, x: np.full_like(buffer, x[0, 0]),
    ],
)
def test_writing_a_gradient_into_a_plain_array_is_refused(write):
    buffer = np.zeros((2, 3))
    with pytest.raises(gs.GradscopeError, match="like=t"):
        write(buffer, leaf() + 1)
    assert not buffer.any()
