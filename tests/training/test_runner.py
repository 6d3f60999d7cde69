import queue
import threading

import numpy as np
import pytest

import gradscope as gs

PATIENCE = 60


def test_a_run_is_the_same_as_a_loop(net, debugger):
    twin, threads = type(net)(), set()

    def step(i):
        threads.add(threading.current_thread())
        net.backward(1 + i)

    run = debugger.run(step, 5, optimizer=lambda: net.update(zero=False))
    assert run.wait()
    twin.train(gs.GradientDebugger(twin.params), 5, lambda i: 1 + i)
    np.testing.assert_array_equal(net.params["W1"].numpy(), twin.params["W1"].numpy())
    assert (repr(run), threads) == ("<Run finished at 5 of 5 steps>", {run.thread})


def test_pause_step_resume_and_stop(net, debugger):
    pauses = queue.Queue()
    debugger.listeners.append(lambda: debugger.current_run.status == "paused" and pauses.put(debugger.steps))

    def step(i):
        net.backward()
        if i in (2, 9):
            debugger.current_run.pause()

    run = debugger.run(step, 1000, optimizer=gs.optim.SGD(net.params, 0.01))
    assert pauses.get(timeout=PATIENCE) == 3
    assert not run.wait(0.01)
    with pytest.raises(gs.GradscopeError, match="already in a step or a run"):
        debugger.run(step, 1)
    debugger.clip = gs.GlobalNorm(1e-3)
    run.step()
    assert pauses.get(timeout=PATIENCE) == 4
    assert [record.clipped for record in debugger.history] == [False, False, False, True]
    run.resume()
    assert pauses.get(timeout=PATIENCE) == 10
    run.stop()
    assert run.wait(PATIENCE)
    assert (run.status, debugger.steps) == ("stopped", 10)


@pytest.mark.parametrize(("scale", "error"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: np.nan, gs.GradientError)])
def test_an_exception_reaches_wait_and_the_next_run_starts_clean(net, debugger, scale, error):
    run = debugger.run(lambda i: net.backward(scale() if i == 3 else 1), 10, optimizer=net.update)
    with pytest.raises(error):
        run.wait()
    assert (run.status, run.done) == ("failed", 3)
    assert debugger.run(lambda i: net.backward(), 2, optimizer=net.update).wait()


@pytest.mark.parametrize(("step_fn", "steps", "optimizer"), [(None, 1, None), (print, -1, None), (print, 1, "adam")])
def test_bad_arguments_are_refused_at_once(debugger, step_fn, steps, optimizer):
    with pytest.raises(gs.GradscopeError):
        debugger.run(step_fn, steps, optimizer=optimizer)
