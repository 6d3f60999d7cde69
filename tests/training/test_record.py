import numpy as np
import pytest

import gradscope as gs


def test_arrays_get_the_history_that_tensors_get(net):
    traced, recorded = gs.GradientDebugger(net.params, clip=gs.Adaptive()), gs.GradientDebugger(clip=gs.Adaptive())
    for _ in range(10):
        with traced.step():
            loss = net.backward()
        grads = {name: traced.trace_at(-1).gradient(name) for name in net.params}
        recorded.record(grads, loss=loss, weights=net.params)
        np.testing.assert_array_equal(grads["W1"], net.params["W1"].grad)
        net.update()
    assert traced.history.timeline().tobytes() == recorded.history.timeline().tobytes()
    for column in ("norm", "std", "update_ratio"):
        np.testing.assert_array_equal(traced.history.series("W1")[column], recorded.history.series("W1")[column])


def test_what_cannot_change_in_place_is_replaced_in_the_dict():
    grads = {"bias": np.float64(3), "layer": {"frozen": np.broadcast_to(4.0, 1), "unused": None}}
    step = gs.GradientDebugger(clip=gs.GlobalNorm(1)).record(grads)
    np.testing.assert_allclose([grads["bias"], *grads["layer"]["frozen"]], [0.6, 0.8])
    assert step.clipping.names == ["bias", "layer.frozen"]


def test_another_frameworks_tensor_is_clipped_through_its_memory():
    class Foreign:
        memory = np.array([3.0, 4.0])

        def __array__(self, dtype=None, copy=None):
            return self.memory

    gs.GradientDebugger(clip=gs.GlobalNorm(1)).record({"w": Foreign()})
    np.testing.assert_allclose(Foreign.memory, [0.6, 0.8])


def test_a_failure_names_the_gradient_and_the_call():
    with pytest.raises(gs.GradientError, match="1 of the 2 elements of b's gradient are infinite") as caught:
        gs.GradientDebugger().record({"a": np.ones(2), "b": np.array([1, np.inf])})
    (finding,) = caught.value.report
    assert (finding.kind, finding.param, finding.file, caught.value.trace) == ("inf_gradient", "b", __file__, None)


def test_a_skipped_step_zeroes_the_gradients():
    grads = {"a": np.ones(2), "b": np.array([np.nan])}
    assert gs.GradientDebugger(on_nonfinite="skip").record(grads).skipped
    assert not any(g.any() for g in grads.values())


def test_a_non_finite_loss_with_finite_gradients_is_a_finding():
    debugger = gs.GradientDebugger()
    debugger.record({"a": np.ones(2)}, loss=np.inf)
    assert [finding.kind for finding in debugger.findings] == ["inf_forward"]


@pytest.mark.parametrize(
    ("grads", "options", "message"),
    [
        (np.ones(2), {}, "dict of gradients"),
        ({}, {}, "no gradients"),
        ({"a": "text"}, {}, "array of numbers"),
        ({"a": gs.tensor(1.0)}, {}, "is a tensor"),
        ({"a": np.ones(2)}, {"loss": np.ones(2)}, "one real number"),
        ({"a": np.ones(2)}, {"weights": {"a": np.ones(3)}}, "shape"),
    ],
)
def test_bad_input_makes_no_step(grads, options, message):
    debugger = gs.GradientDebugger()
    with pytest.raises(gs.GradscopeError, match=message):
        debugger.record(grads, **options)
    assert debugger.steps == 0
