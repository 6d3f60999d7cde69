"""Ctrl-C at points spread over the whole of a backward pass, a check, a diagnosis and a save."""

import inspect
import itertools
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradscope as gs

PACKAGE = str(Path(gs.__file__).parent)
POINTS = 25
FAST = gs.GradCheckConfig.fast()
cube = gs.custom_op(lambda x: x**3, lambda grad, out, x: 3 * grad * x * x, name="cube")


def loss_of(a, b):
    h = np.zeros((3, 2), like=a)
    h[0] = a
    for n in range(2):
        h[n + 1] = np.tanh(h[n] * b)
        h[n + 1, :1] += a[1]
    return np.sum(cube(h))


def new_params():
    return {"a": gs.tensor([0.5, 1.0], requires_grad=True), "b": gs.tensor([2.0, -1.0], requires_grad=True)}


def traced():
    params = new_params()
    with gs.trace(params) as t:
        loss_of(**params).backward()
    return params, t


def calls_made(action, interrupt_at=None):
    """Run `action` and count the calls of gradscope's functions, raising KeyboardInterrupt at one of them."""
    counter = itertools.count()

    def on_call(frame, event, argument):
        # Python swallows what is raised while it closes a generator.
        is_ours = frame.f_code.co_filename.startswith(PACKAGE) and not frame.f_code.co_flags & inspect.CO_GENERATOR
        if is_ours and next(counter) == interrupt_at:
            raise KeyboardInterrupt

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        action()
    finally:
        sys.settrace(before)
    return next(counter)


def interrupt(action, at):
    with pytest.raises(KeyboardInterrupt):
        calls_made(action, at)


def test_backward_stores_no_gradient_and_can_run_again_whichever_call_is_interrupted():
    expected = new_params()
    loss_of(**expected).backward()
    for point in range(calls_made(loss_of(**new_params()).backward)):
        params = new_params()
        loss = loss_of(**params)
        interrupt(loss.backward, point)
        assert [p.grad for p in params.values()] == [None, None]
        loss.backward()
        assert_array_equal([p.grad for p in params.values()], [p.grad for p in expected.values()])


# Each tells whether it gave the right answer.
ANALYSES = {
    "gradcheck": lambda params, t: gs.gradcheck(loss_of, tuple(params.values()), FAST).passed,
    "check_nodes": lambda params, t: gs.check_nodes(t, config=FAST).passed,
    "diagnose": lambda params, t: not gs.diagnose(t),
    "replay": lambda params, t: np.array_equal(gs.replay(t).gradient("a"), params["a"].grad),
}


def points_in(analyse):
    analyse(*traced())  # The first run also imports.
    params, t = traced()
    return np.linspace(0, calls_made(lambda: analyse(params, t)), POINTS, endpoint=False, dtype=int)


def contents(params, t):
    arrays = [array for p in params.values() for array in (p.numpy(), p.grad)]
    arrays += [array for node in t.nodes() for array in (t.value(node), t.gradient(node))]
    return [np.asarray(array).tolist() for array in arrays]


@pytest.mark.parametrize("analyse", ANALYSES.values(), ids=ANALYSES)
def test_an_analysis_changes_nothing_and_can_run_again(analyse):
    expected, error_settings = contents(*traced()), np.geterr()
    for point in points_in(analyse):
        params, t = traced()
        interrupt(lambda params=params, t=t: analyse(params, t), point)
        assert (contents(params, t), np.geterr()) == (expected, error_settings)
        assert (params["a"] * 2).requires_grad
        assert analyse(params, t)


def test_a_save_leaves_the_earlier_file_and_no_other(tmp_path):
    path = tmp_path / "run.gradscope"
    for point in points_in(lambda params, t: gs.save(t, path)):
        params, t = traced()
        path.write_bytes(b"earlier")
        interrupt(lambda t=t: gs.save(t, path), point)
        assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]
    gs.save(t, path)
    assert_array_equal(gs.load(path).gradient("a"), params["a"].grad)
