import numpy as np
import pytest

import gradscope as gs
from tests.training.models import MODELS, OPTIMIZERS, train


def only_finding(debugger, kind):
    assert [finding.kind for finding in debugger.findings] == [kind], debugger.findings
    return debugger.findings[0]


def recorded(steps, scale, loss=lambda step: None):
    rng, debugger = np.random.default_rng(0), gs.GradientDebugger()
    for step in range(steps):
        debugger.record({name: rng.normal(size=20) * scale(step, name) for name in "ab"}, loss=loss(step))
    return debugger


@pytest.mark.parametrize(("model", "optimizer", "seed"), list(zip(MODELS, OPTIMIZERS, range(4), strict=True)))
def test_healthy_runs_raise_nothing(model, optimizer, seed):
    debugger = train(model, optimizer, seed, 300, clip=gs.GlobalNorm(1.0) if seed % 2 else None)
    assert debugger.history[-1].loss < debugger.history[0].loss / 2
    assert debugger.findings == []


def test_convergence_to_round_off_is_not_vanishing():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(50, 3)), rng.normal(size=50)
    w = gs.tensor(np.ones(3), requires_grad=True)
    debugger, optimizer = gs.GradientDebugger([w]), gs.optim.SGD([w], 0.2)
    debugger.run(lambda _: np.mean((x @ w - y) ** 2).backward(), 300, optimizer=optimizer).wait()
    assert debugger.history[-1].global_norm < 1e-14
    assert debugger.findings == []


@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
def test_spikes(unit):
    finding = only_finding(recorded(200, lambda step, _: unit * (30 if step in (50, 51, 120) else 1)), "spike")
    assert (finding.steps, finding.when) == ([50, 51, 120], "steps 50–51, 120")
    assert "steps 50–51, 120" in repr(finding)
    assert "steps 50–51, 120" in finding._repr_html_()


@pytest.mark.parametrize(
    ("scale", "steps"),
    [
        (lambda step: 1000 if step == 4 else 1, [4]),
        (lambda step: 0.97**step * (100 if step == 250 else 1), [250]),
        (lambda step: max(0.8**step, 1e-15) * (100 if step == 250 else 1), []),
    ],
    ids=["early", "far below the first norms", "round-off"],
)
def test_spikes_at_the_ends_of_a_run(scale, steps):
    debugger = recorded(260, lambda step, _: scale(step), loss=scale)
    assert [(finding.kind, finding.steps) for finding in debugger.findings] == [("spike", steps)] * len(steps)


def test_a_hinge_that_is_seldom_violated_has_no_spikes():
    assert recorded(300, lambda step, _: 1 if step in (0, 1, 5, 9, 30, 180, 290) else 1e-3).findings == []


def test_a_spike_late_in_a_traced_run_points_at_the_loss(net):
    debugger = gs.GradientDebugger(net.params, clip=gs.GlobalNorm(2))
    finding = only_finding(net.train(debugger, 300, lambda step: 50 if step == 250 else 1), "spike")
    assert (finding.steps, finding.source.variable) == ([250], "loss")


@pytest.mark.parametrize("rate", [1.05, 20])
def test_exploding(rate):
    finding = only_finding(recorded(150, lambda step, _: rate ** max(step - 30, 0)), "exploding")
    assert 30 < finding.step < 110
    assert finding.last_step == 149


def test_a_burst_that_builds_up_and_passes_is_a_spike():
    burst = {40: 3, 41: 9, 42: 100, 43: 300, 44: 200}
    assert only_finding(recorded(90, lambda step, _: burst.get(step, 1)), "spike").steps == [42, 43, 44]


def test_a_loss_that_stays_above_its_start_has_diverged():
    debugger = recorded(80, lambda step, _: 1, loss=lambda step: 3 if step < 30 else 9)
    assert only_finding(debugger, "diverged").steps == list(range(30, 80))


def test_growth_while_the_loss_falls_is_leaving_a_plateau():
    assert recorded(150, lambda step, _: 1.04**step, loss=lambda step: 2 - step / 100).findings == []


@pytest.mark.parametrize(("growth", "kinds"), [(100, []), (1000, ["exploding"])])
def test_growth_under_a_noisy_loss_is_given_room(growth, kinds):
    debugger = recorded(150, lambda step, _: growth ** (step / 150), loss=lambda step: 2 + step % 2)
    assert [finding.kind for finding in debugger.findings] == kinds


@pytest.mark.parametrize(("noise", "kinds"), [(0, []), (0.2, ["vanishing"])])
def test_a_gradient_that_fades_after_some_learning_has_converged_only_if_the_loss_is_still(noise, kinds):
    debugger = recorded(150, lambda step, _: 0.9**step, loss=lambda step: 1 + 0.9**step + noise * (step % 2))
    assert [finding.kind for finding in debugger.findings] == kinds


@pytest.mark.parametrize(("faded", "param"), [("ab", None), ("b", "b")])
def test_vanishing(faded, param):
    debugger = recorded(150, lambda step, name: 0.9**step if name in faded else 1, loss=lambda step: 2.3)
    finding = only_finding(debugger, "vanishing")
    assert (finding.param, finding.last_step) == (param, 149)


@pytest.mark.parametrize("traced", [True, False])
def test_units_that_stay_dead(net, traced):
    debugger = gs.GradientDebugger(net.params if traced else None)
    for step in range(80):
        if step == 20:
            net.params["b1"].data[:12] = -50
        if traced:
            net.train(debugger, 1)
        else:
            net.backward()
            debugger.record({name: parameter.grad for name, parameter in net.params.items()})
            net.update()
    finding = only_finding(debugger, "dead")
    assert finding.steps == list(range(20, 80))
    assert not traced or "np.maximum" in finding.source.text


@pytest.mark.parametrize(("lost", "kinds"), [(12, []), (16, ["dead"])])
def test_units_that_are_shed_one_by_one_count_only_when_most_are(lost, kinds):
    debugger = recorded(220, lambda step, _: np.arange(20) >= min(step // 10, lost))
    assert [finding.kind for finding in debugger.findings] == kinds


@pytest.mark.parametrize(("at_first", "kinds"), [(7, []), (10, ["dead"])])
def test_units_dead_from_the_start_count_only_when_half_are(at_first, kinds):
    debugger = recorded(120, lambda step, _: np.arange(20) >= min(at_first + step // 15, 11))
    assert [finding.kind for finding in debugger.findings] == kinds


def test_a_satisfied_hinge_and_a_sparse_table_are_not_dead():
    w, table = gs.tensor(np.r_[0.0, np.full(9, 5.0)], requires_grad=True), np.eye(2000)
    traced, plain = gs.GradientDebugger([w]), gs.GradientDebugger()
    traced.run(lambda _: np.sum(np.maximum(1 - w, 0)).backward(), 40, optimizer=gs.optim.SGD([w], 0.01)).wait()
    for step in range(60):
        plain.record({"biases": table[step] + table[-step - 1]})
    assert traced.findings == plain.findings == []


@pytest.mark.parametrize(("leave_out", "param"), [(["W2"], "W2"), (["W1", "b1", "W2"], "W1")])
def test_parameters_that_never_move(net, leave_out, param):
    finding = only_finding(net.train(gs.GradientDebugger(net.params), 60, leave_out=leave_out), "frozen")
    assert (finding.param, finding.steps) == (param, list(range(60)))


def test_a_parameter_that_the_optimizer_lacks_is_frozen_and_not_also_unzeroed(net, debugger):
    optimizer = gs.optim.SGD([net.params["b1"], net.params["W2"]], 0.02)
    for _ in range(40):
        with debugger.step():
            net.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert only_finding(debugger, "frozen").param == "W1"


def test_a_loop_with_no_update_is_frozen_until_one_comes(net, debugger):
    net.train(debugger, 110, leave_out=net.params, zero=False)
    assert "optimizer.step()" in only_finding(debugger, "frozen").fix
    net.update(1e-4)
    assert net.train(debugger, 2).findings == []


def test_a_parameter_frozen_on_purpose_is_no_finding(net):
    net.params["W1"].requires_grad = False
    assert net.train(gs.GradientDebugger(net.params), 60).findings == []


def test_clipping_at_every_step(net):
    finding = only_finding(net.train(gs.GradientDebugger(net.params, clip=gs.GlobalNorm(1e-3)), 40), "overclipped")
    assert finding.steps == list(range(40))


def test_gradients_that_are_never_zeroed(net):
    finding = only_finding(net.train(gs.GradientDebugger(net.params), 40, zero=False, rate=1e-3), "not_zeroed")
    assert finding.steps == list(range(1, 40))


def test_two_players_that_each_clear_their_own_gradients_are_fine():
    players = [gs.tensor([1.0, 2.0], requires_grad=True) for _ in range(2)]
    debugger = gs.GradientDebugger(players)
    for step in range(20):
        player = players[step % 2]
        player.zero_grad()
        with debugger.step():
            np.sum((-1) ** step * players[0] * players[1]).backward()
        player.data -= 0.01 * player.grad
    assert debugger.findings == []


@pytest.mark.parametrize("zero_inside", [True, False])
def test_accumulating_and_zeroing_inside_the_step_are_fine(net, zero_inside):
    debugger = gs.GradientDebugger(net.params)
    for step in range(120):
        with debugger.step():
            if zero_inside:
                net.update(leave_out=net.params)
            net.backward()
        if zero_inside or step % 8 == 7:
            net.update(0.005, zero=not zero_inside)
    assert debugger.findings == []


@pytest.mark.parametrize(
    ("used", "is_cut"),
    [(lambda step: step % 2, False), (lambda step: step in (0, 8), False), (lambda step: step < 5, True)],
)
def test_a_parameter_that_sits_out_some_steps_is_fine_and_one_cut_off_is_not(used, is_cut):
    a, b = (gs.tensor(np.ones(3), requires_grad=True) for _ in range(2))
    debugger = gs.GradientDebugger({"a": a, "b": b})
    optimizer = gs.optim.SGD([a, b], 0.01)
    debugger.run(lambda i: np.sum(a * (b if used(i) else b.detach())).backward(), 30, optimizer=optimizer).wait()
    if not is_cut:
        assert debugger.findings == []
    else:
        finding = only_finding(debugger, "disconnected")
        assert (finding.param, finding.steps) == ("b", list(range(5, 30)))
