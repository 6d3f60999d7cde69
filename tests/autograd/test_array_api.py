import math
import operator

import numpy as np
import pytest

import gradscope as gs
from tests.oracle import assert_matches_numpy, complex_normal


def leaf(shape=(2, 3), dtype=float):
    return gs.tensor(np.arange(np.prod(shape)).reshape(shape), requires_grad=True, dtype=dtype)


def changed(change):
    """A function that applies `change` to a computed array, and returns it with a view taken beforehand."""

    def fn(x):
        y = x * x
        view = y[::-1]
        change(y, x)
        return y * y, view

    return fn


CALLS = {
    "builtins": lambda x: (sum(x), max(x[0]), min(x[1]), abs(x), sorted(x[0]), list(reversed(x))),
    "divmod": lambda x: (divmod(x, 0.3), divmod(2.0, x)),
    "round": lambda x: (round(x[0, 0], 1) + x, round(x[0, 0] * 9) * x),
    "floor": lambda x: (math.floor(x[0, 1]) * x, math.ceil(x[0, 0]) * x),
    "clip": lambda x: (x.clip(0), x.clip(max=0.2), x.clip(-0.2, 0.2)),
    "astype": lambda x: (x.astype(complex), x.T.astype(float, "C").ravel("K"), x.astype(int) * x),
    "choose": lambda x: (9 * x).astype(int).choose([x, x * x], mode="wrap"),
    "searches": lambda x: (x[x.nonzero()], x[0, x[0].argpartition(1)], x[0, np.sort(x[1]).searchsorted(-9)]),
    "flat": lambda x: (list(x.T.flat), x.T.flat[-2], x.flat[1::2], x.flat[[[0], [0]]], x.flat[x.ravel() > 0]),
    "fill": changed(lambda y, x: y[0].fill(x[1, 1])),
    "sort": changed(lambda y, x: y.sort(axis=0)),
    "partition": changed(lambda y, x: y.T.partition(1, 0)),
    "flat assignment": changed(lambda y, x: y.T.flat.__setitem__(np.s_[1:], x[0, :2])),
    "flat setter": changed(lambda y, x: setattr(y, "flat", x.T.flat)),
    "real setter": changed(lambda y, x: setattr(y[0], "real", x[1])),
    "shape setter": changed(lambda y, x: (setattr(y, "shape", (3, -1)), y.__setitem__(1, x[:, 0]))),
    "view": changed(lambda y, x: y.view().__imul__(x)),
    "conjugate of reals": changed(lambda y, x: y.conj().__iadd__(x)),
}


@pytest.mark.parametrize("name", CALLS)
def test_call_matches_numpy(name):
    assert_matches_numpy(CALLS[name], (2, 3))


@pytest.mark.parametrize("part", ["real", "imag"])
def test_setting_a_part_of_complex_numbers(part):
    assert_matches_numpy(changed(lambda y, x: setattr(y, part, abs(x[0]))), complex_normal((2, 2)))


def test_every_public_attribute_of_ndarray_is_there():
    removed_from_numpy = {"itemset", "newbyteorder", "ptp", "tostring"}
    assert {name for name in dir(np.ndarray) if name[0] != "_"} - removed_from_numpy <= set(dir(gs.Tensor))


def test_layout_properties_are_numpys():
    x, a = leaf(), np.zeros((2, 3))
    assert (x.T.strides, x.T.flags.f_contiguous, x.nbytes, x.itemsize) == (a.T.strides, True, a.nbytes, a.itemsize)
    assert x.T[0].base is x
    assert x.base is None
    assert x.tobytes() == np.arange(6.0).tobytes()


def test_size_is_a_plain_int_that_keeps_single_precision():
    x = leaf(dtype=np.float32)
    assert (x / x.size).dtype == np.float32


@pytest.mark.parametrize("op", [operator.lshift, operator.rshift, operator.and_, operator.xor, operator.ilshift])
def test_integer_operators(op):
    assert np.array_equal(gs.to_numpy(op(gs.tensor([4, 7]), 2)), op(np.array([4, 7]), 2))
    assert np.array_equal(gs.to_numpy(op(2, gs.tensor([4, 7]))), op(2, np.array([4, 7])))


@pytest.mark.parametrize("other", [None, "auto"])
def test_nothing_equals_none_or_a_string(other):
    assert (leaf((2,)) == other).tolist() == [False, False]
    assert (leaf((2,)) != other).tolist() == [True, True]
    assert gs.tensor(1.0) not in [other]


def test_membership():
    assert 4 in leaf()
    assert 4.5 not in leaf()


def test_other_types_get_their_turn():
    class Unit:
        def __rmul__(self, other):
            return "scaled"

    class OptsOut:
        __array_ufunc__ = None

        def __radd__(self, other):
            return "added"

    assert leaf() * Unit() == "scaled"
    assert leaf() + OptsOut() == "added"
    assert gs.tensor([1.0, 2.0]) == pytest.approx([1.0, 2.0])


@pytest.mark.parametrize("other", [None, "2", {}])
def test_what_is_no_number_is_refused(other):
    with pytest.raises(gs.GradscopeError, match="numbers"):
        leaf() * other


def test_a_pandas_series_on_the_left_keeps_the_gradient():
    x = leaf((2,))
    np.sum(pytest.importorskip("pandas").Series([2.0, 3.0]) * x).backward()
    assert x.grad.tolist() == [2, 3]


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda x: x.size(0), r"t\.shape"),
        (lambda x: x.size(), r"t\.shape"),
        (lambda x: x.sum(dim=0), "axis="),
        (lambda x: x.squeeze(dim=0), "axis="),
        (lambda x: x.argmax(dim=0), "axis="),
        (lambda x: x.transpose(0, 1), r"swapaxes\(0, 1\)"),
        (lambda x: x.flatten(1), "reshape"),
        (lambda x: x.flatten(start_dim=1), "reshape"),
        (lambda x: x.view(2, -1), "reshape"),
        (lambda x: x.repeat(2, 1, 1), r"np\.tile"),
        (lambda x: x.resize(3), r"np\.resize"),
        (lambda x: x.byteswap(), r"numpy\(\)"),
        (lambda x: x.__delitem__(0), r"np\.delete"),
        (lambda x: (x * 1).fill([1, 2]), r"t\[\.\.\.\]"),
        (lambda x: x.astype(np.float32, casting="safe"), "casting"),
        (lambda x: x[x[0]], "astype"),
        (lambda x: x.flat[0, 1], "one index"),
        (lambda x: np.sum(x.flat), "gradient"),
        (lambda x: setattr(x, "shape", -1), "reshape"),
        (lambda x: setattr((x * 1).T, "shape", -1), "reshape"),
        (lambda x: setattr(x * 1, "imag", 0), "complex"),
    ],
)
def test_refusal_names_the_remedy(call, remedy):
    with pytest.raises(gs.GradscopeError, match=remedy):
        call(leaf((2, 2, 2)))
