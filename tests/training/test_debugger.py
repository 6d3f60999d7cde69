import gc
import re
import weakref

import numpy as np
import pytest

import gradscope as gs
from gradscope.autograd.mode import MODE
from gradscope.training import examiner


def nan_at(*steps):
    return lambda step: np.nan if step in steps else 1.0


def values(net):
    return [parameter.numpy().tobytes() for parameter in net.params.values()]


def test_a_step_is_recorded_before_clipping_and_clipped_in_place(net):
    debugger = gs.GradientDebugger(net.params, clip=gs.GlobalNorm(0.01))
    with debugger.step() as step:
        loss = net.backward()
    raw = np.concatenate([debugger.trace_at(0).gradient(name).ravel() for name in net.params])
    clipped = np.concatenate([parameter.grad.ravel() for parameter in net.params.values()])
    np.testing.assert_allclose(clipped, raw * 0.01 / np.linalg.norm(raw))
    record = debugger.history[0]
    assert (debugger.steps, step.skipped, record.loss, record.threshold, record.clipped) == (1, False, loss, 0.01, True)
    assert (record.global_norm, record.clipped_norm) == pytest.approx((np.linalg.norm(raw), 0.01))
    assert [result.tensor_id for result in step.clipping] == [parameter.id for parameter in net.params.values()]
    assert debugger.clipper.stats.total_clipped == 3


def test_without_params_the_leaves_are_found_and_named():
    first = gs.tensor([3.0], requires_grad=True)
    second = gs.tensor([4.0], requires_grad=True, name="given")
    debugger = gs.GradientDebugger(clip=gs.GlobalNorm(1))
    with debugger.step():
        np.sum(second * first).backward()
    assert debugger.history.names() == ["first", "given"]
    np.testing.assert_allclose([first.grad, second.grad], [[0.8], [0.6]])


def test_tensors_that_are_replaced_in_the_dict_are_followed(net):
    debugger = gs.GradientDebugger(net.params)
    for _ in range(3):
        with debugger.step():
            net.backward()
        net.params.update({k: gs.tensor(p.numpy() - 0.01 * p.grad, requires_grad=True) for k, p in net.params.items()})
    assert (debugger.history.series("W1")["update_ratio"][:2] > 0).all()
    assert debugger.findings == []


def test_a_non_finite_gradient_stops_the_loop_before_the_update(net):
    debugger = net.train(gs.GradientDebugger(net.params, clip=gs.Adaptive(), keep_traces=2), 3)
    before, average = values(net), debugger.clip.average
    with pytest.raises(gs.GradientError, match="Step 3 has a non-finite gradient") as caught:
        net.train(debugger, 5, nan_at(3))
    error = caught.value
    assert (error.step, values(net), debugger.clip.average) == (3, before, average)
    assert error.report[0].kind.startswith("nan_")
    assert repr(error.report[0]) in str(error)
    net.update(leave_out=net.params)
    net.train(debugger, 5)
    assert error.trace is debugger.first_failure is debugger.trace_at(3)
    assert list(debugger.traces) == [3, 7, 8]


def test_a_loop_can_be_run_again_after_its_failure(net, debugger):
    with pytest.raises(gs.GradientError):
        net.train(debugger, 1, lambda step: np.nan)
    assert np.isnan(gs.to_numpy(net.params["W2"].grad)).any()
    assert [record.failed for record in net.train(debugger, 2).history] == [True, False, False]


def test_a_skipped_step_changes_no_weight_and_no_optimizer_state():
    def weights_after(scales):
        w = gs.tensor([1.0, 2.0], requires_grad=True)
        optimizer, debugger = gs.optim.Adam([w]), gs.GradientDebugger([w], on_nonfinite="skip", clip=gs.Adaptive())
        for scale in scales:
            with debugger.step() as step:
                np.sum(w * w * scale).backward()
            assert step.skipped == (w.grad is None) == (not np.isfinite(scale))
            optimizer.step()
            optimizer.zero_grad()
        return w.tolist()

    assert weights_after([1, np.nan, 2, np.inf, 3]) == weights_after([1, 2, 3])


def test_a_skipped_step_leaves_running_statistics_finite():
    model = gs.nn.Sequential(gs.nn.Linear(2, 2), gs.nn.BatchNorm1d(2))
    with gs.GradientDebugger(model, on_nonfinite="skip").step() as step:
        np.sum(model(np.full((4, 2), np.nan, np.float32)) ** 2).backward()
    assert step.skipped
    assert np.isfinite(gs.to_numpy(model.eval()(np.ones((1, 2), np.float32)))).all()


def test_a_recorded_failure_is_one_finding_however_long_it_lasts(net):
    debugger = net.train(gs.GradientDebugger(net.params, on_nonfinite="record", clip=gs.GlobalNorm(1)), 30, nan_at(4))
    (finding,) = debugger.findings
    assert finding.steps == list(range(4, 30))
    assert debugger.first_failure is debugger.trace_at(4)


def test_node_clips_act_on_every_step_and_leave_failures_to_the_debugger(net):
    debugger = gs.GradientDebugger(net.params, node_clips={"h": gs.GlobalNorm(1e-3)}, on_nonfinite="skip")
    net.train(debugger, 3, nan_at(1))
    assert debugger.trace_at(2).node("h").grad_norm == pytest.approx(1e-3)
    assert debugger.history.timeline()["skipped"].tolist() == [False, True, False]


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("update", [lambda net: net.update(zero=False), lambda net: gs.optim.SGD(net.params, 1).step()])
def test_an_update_inside_the_step_is_an_error(net, declared, update):
    debugger = gs.GradientDebugger(net.params if declared else None)
    with pytest.raises(gs.GradscopeError, match="updated inside"), debugger.step():
        net.backward()
        update(net)


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_leaves_the_debugger_usable(net, error):
    debugger = net.train(gs.GradientDebugger(net.params), 2)
    with pytest.raises(error), debugger.step():
        raise error
    assert [record.step for record in net.train(debugger, 2).history] == [0, 1, 2, 3]


@pytest.mark.parametrize("scale", [1, np.nan])
def test_an_interrupted_diagnosis_keeps_the_step(net, debugger, monkeypatch, scale):
    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("gradscope.training.examiner.diagnose", interrupt)
        with pytest.raises(KeyboardInterrupt):
            net.train(debugger, 1, lambda step: scale)
    assert (debugger.steps, list(debugger.traces)) == (1, [0])
    assert (debugger.first_failure is None) == (scale == 1)
    net.update(leave_out=net.params)
    assert [record.step for record in net.train(debugger, 2).history] == [0, 1, 2]


def test_a_step_whose_exit_was_lost_to_an_interrupt_is_closed_by_the_next(net, debugger):
    def never_closed():
        (manager := debugger.step()).__enter__()
        net.backward()
        return manager

    _kept_by_the_traceback = never_closed()
    net.update(leave_out=net.params)
    assert net.train(debugger, 2).steps == 2
    assert not MODE.get().tapes


def test_misuse_of_a_step_is_explained(net):
    debugger = gs.GradientDebugger(net.params)
    with pytest.raises(gs.GradscopeError, match="do not nest"), debugger.step(), debugger.step():
        pass
    with pytest.raises(gs.GradscopeError, match="No backward pass"), debugger.step():
        pass
    assert debugger.steps == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"params": {"W": np.ones(2)}}, "gs.tensor"),
        ({"params": iter([])}, "no tensors"),
        ({"params": [gs.tensor(1.0, requires_grad=True) * 2]}, "computed"),
        ({"clip": 1.0}, "GlobalNorm"),
        ({"on_nonfinite": "ignore"}, "skip"),
        ({"keep_traces": -1}, "keep_traces"),
        ({"memory_budget": "1GB"}, "memory_budget"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(gs.GradscopeError, match=message):
        gs.GradientDebugger(**options)


def test_old_traces_are_freed(net):
    debugger = net.train(gs.GradientDebugger(net.params, keep_traces=2), 1)
    first = weakref.ref(debugger.trace_at(0))
    net.train(debugger, 3)
    gc.collect()
    assert first() is None
    assert debugger.trace_at(-1) is debugger.trace_at(3)
    with pytest.raises(LookupError, match="Kept: 2, 3"):
        debugger.trace_at(0)


def test_the_memory_budget_limits_the_traces():
    w = gs.tensor(np.ones(10_000), requires_grad=True)
    # The leaf, the product and the leaf's gradient take 80 kB each.
    debugger = gs.GradientDebugger([w], memory_budget=800_000)
    for _ in range(8):
        with debugger.step():
            np.sum(w * 2).backward()
    assert list(debugger.traces) == [5, 6, 7]


def test_the_diagnosis_runs_first_and_then_only_when_something_looks_wrong(net, monkeypatch):
    debugger, diagnosed = gs.GradientDebugger(net.params), []
    monkeypatch.setattr(examiner, "diagnose", lambda t: diagnosed.append(debugger.steps) or gs.diagnose(t))
    net.train(debugger, 60, lambda step: 500 if step == 40 else 1, rate=1e-4)
    assert diagnosed == [0, 40]


@pytest.mark.parametrize(
    "condition",
    [
        {"step": 15},
        {"norm_above": 100},
        {"norm_above": 100, "norm_below": 1e-9},
        {"kind": "spike"},
        {"test": lambda t: t.node("W2").grad_norm > 100},
    ],
)
def test_breakpoints_stop_with_the_steps_trace(net, condition):
    debugger = gs.GradientDebugger(net.params)
    breakpoint_ = debugger.break_when(**condition)
    with pytest.raises(gs.GradientError, match="Stopped at step 15") as caught:
        net.train(debugger, 30, lambda step: 1000 if step == 15 else 1)
    assert caught.value.trace is debugger.trace_at(15)
    assert [finding.kind for finding in caught.value.report] == ["spike"]
    assert debugger.first_failure is None
    assert re.match(r"Breakpoint\(\w+=", repr(breakpoint_))


@pytest.mark.parametrize("condition", [{}, {"kind": "spiky"}, {"step": 0}, {"test": 3}, {"norm_below": -1}])
def test_a_breakpoint_that_could_never_hold_is_refused(net, condition):
    with pytest.raises(gs.GradscopeError):
        net.train(gs.GradientDebugger(net.params), 1).break_when(**condition)


def test_a_debugger_is_rebuilt_from_its_state(net):
    debugger = net.train(gs.GradientDebugger(net.params, clip=gs.ZClip(), on_nonfinite="skip"), 30, nan_at(7))
    rebuilt = gs.GradientDebugger.from_state(debugger.state())
    assert rebuilt.history.to_dataframe().equals(debugger.history.to_dataframe())
    assert (rebuilt.findings, rebuilt.traces) == (debugger.findings, debugger.traces)
    assert (vars(rebuilt.clip), rebuilt.clipper.stats) == (vars(debugger.clip), debugger.clipper.stats)
    assert rebuilt.record({"W1": np.array([np.nan])}).skipped
    assert (rebuilt.steps, debugger.steps, debugger.findings[0].steps) == (31, 30, [7])


def test_a_tied_parameter_is_clipped_once_and_found_under_each_name():
    w = gs.tensor([3.0, 4.0], requires_grad=True)
    debugger = gs.GradientDebugger({"embed": w, "head": w}, clip=gs.GlobalNorm(1))
    with debugger.step() as step:
        np.sum(w * w / 2).backward()
    assert [result.original_norm for result in step.clipping] == [5]
    np.testing.assert_allclose(gs.to_numpy(w.grad), [0.6, 0.8])
    assert debugger.trace_at(0).node("head") == debugger.trace_at(0).node("embed")
