import numpy as np
import pytest

import gradscope as gs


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
