import numpy as np
import pytest

import gradscope as gs
from gradscope.clipping.strategies import Decision, Strategy


def failing_run():
    w = gs.tensor([3.0, 1.0], requires_grad=True)
    debugger = gs.GradientDebugger({"w": w}, clip=gs.Adaptive(), on_nonfinite="skip", keep_traces=2)
    for step in range(6):
        w.zero_grad()
        with debugger.step():
            np.sum(np.sqrt(w * w * abs(step - 2))).backward()
    return debugger


def test_a_run_reopens_with_its_history_findings_and_traces(tmp_path):
    run = failing_run()
    gs.save(run, tmp_path / "run")
    loaded = gs.load(tmp_path / "run")
    assert (loaded.steps, loaded.clip.average) == (6, run.clip.average)
    assert loaded.history.to_dataframe().equals(run.history.to_dataframe())
    assert repr(loaded.findings) == repr(run.findings)
    assert loaded.first_failure is loaded.trace_at(2)
    assert gs.diagnose(loaded.first_failure)[0].kind == "nan_gradient"
    assert gs.replay(loaded.trace_at(5)).gradient("w") == pytest.approx([3**0.5] * 2)


def test_a_run_of_plain_arrays_and_an_empty_one_reopen(tmp_path):
    run = gs.GradientDebugger()
    for steps in (0, 1):
        gs.save(run, tmp_path / "run")
        assert gs.load(tmp_path / "run").steps == steps
        run.record({"w": np.ones(3)}, loss=1.0)


class Halve(Strategy):
    def decide(self, grads, norms, weights):
        return Decision([0.5] * len(grads))


def test_a_strategy_of_the_users_own_is_saved_by_name_and_refuses_to_run(tmp_path):
    w = gs.tensor([3.0, 4.0], requires_grad=True)
    run = gs.GradientDebugger({"w": w}, clip=Halve(), node_clips={"w": Halve()})
    with run.step():
        np.sum(w * w).backward()
    gs.save(run, tmp_path / "run")
    loaded = gs.load(tmp_path / "run")
    assert loaded.history[0].clipped_norm == 2.5
    for action in (lambda: gs.replay(loaded.trace_at(0)), lambda: loaded.record({"w": np.ones(2)})):
        with pytest.raises(gs.GradscopeError, match="Halve cannot run"):
            action()
    assert gs.replay(loaded.trace_at(0), node_clips={"w": Halve()}).gradient("w").tolist() == [3, 4]
