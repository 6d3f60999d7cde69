import dataclasses
import linecache

import numpy as np
import pytest

import gradscope as gs
from benchmarks.workloads import WORKLOADS
from gradscope.checking import progress
from gradscope.ops.registry import OPS
from tests.checking.helpers import FAST, Counted, normal

X = normal((4, 3))
half_square = gs.custom_op(np.square, lambda g, out, x: g * x, name="half_square")


def line_at(location):
    file, _, number = location.rpartition(" line ")
    return linecache.getline(file, int(number))


def test_argument_forms_and_their_names():
    def fn(params, rows, scale, mode, layers):
        assert (mode, rows.dtype.kind) == ("mean", "i")
        return {"a": params["w"][rows] * scale, "b": [layers[0] @ layers[1], np.mean(params["b"])]}

    result = gs.gradcheck(fn, ({"w": X, "b": X[0]}, np.array([0, 0, 2]), 2.0, "mean", [X, gs.tensor(X.T)]))
    assert result
    assert [check.name for check in result.checks] == ["params.w", "params.b", "scale", "layers.0", "layers.1"]
    assert [check.name for check in gs.gradcheck(lambda p: p["w"] ** 2, {"w": X}).checks] == ["w"]
    assert gs.gradcheck(np.sin, pytest.importorskip("pandas").DataFrame(X))
    assert gs.gradcheck(np.sin, X.T[::-1], FAST)


def test_tensors_that_need_no_gradient_are_constant_beside_those_that_do():
    result = gs.gradcheck(lambda a, b: a * b, (gs.tensor(X, requires_grad=True), gs.tensor(X)))
    assert [check.name for check in result.checks] == ["a"]


@pytest.mark.parametrize(
    ("max_elements", "checked", "directions"), [(100, 100, 3), (7, 7, 3), (None, 300, 0), (0, 0, 1)]
)
def test_coverage(max_elements, checked, directions):
    (check,) = gs.gradcheck(np.sin, normal(300), gs.GradCheckConfig(max_elements=max_elements)).checks
    assert (check.checked, check.directions, len(check.samples)) == (checked, directions, checked)


def test_samples_hold_the_true_gradient_of_a_scalar():
    samples = gs.gradcheck(lambda x: np.sum(np.sin(x)), X).worst.samples
    np.testing.assert_allclose(samples["analytic"], np.cos(X).ravel()[samples["index"]])
    np.testing.assert_allclose(samples["numeric"], samples["analytic"], rtol=1e-6)


def test_the_seed_decides_the_sample_and_the_global_generator_is_left_alone():
    def sampled(seed):
        return gs.gradcheck(np.sin, normal(1000), gs.GradCheckConfig(seed=seed)).worst.samples["index"].tolist()

    before = np.random.get_state()[1].copy()
    assert sampled(1) == sampled(1) != sampled(2)
    assert sampled(None) != sampled(None)
    np.testing.assert_array_equal(np.random.get_state()[1], before)


def test_a_dict_of_hand_written_gradients():
    params, data = {"W": normal((3, 2), 1), "b": normal(2, 2)}, X

    def loss_and_grads(p, data):
        h = data @ p["W"] + p["b"]
        return np.sum(h**2), {"b": 2 * h.mean(0), "W": 2 * data.T @ h}, None

    result = gs.gradcheck(loss_and_grads, (params, data), grad=True)
    assert [(check.name, check.pattern) for check in result.failed] == [("p.b", "factor")]
    assert "None: data" in repr(result)


def test_forms_of_hand_written_gradients():
    rows = np.array([1, 2])
    assert gs.gradcheck(lambda x: np.sum(x), X[0], grad=lambda x: [1, 1, 1])
    assert gs.gradcheck(lambda x: x * x, 3.0, grad=lambda x: (2 * x,))
    assert gs.gradcheck(lambda x, i: x[i].sum(), (X[0], rows), grad=lambda x, i: np.array([0.0, 1, 1]))
    assert gs.gradcheck(lambda ws: ws[0] @ ws[1], ([X[0], X[1]],), grad=lambda ws: [ws[1], ws[0]])
    assert gs.gradcheck(lambda ws: ws[0].sum(), ([X[0]],), grad=lambda ws: [np.ones(3)])


def test_a_layer_with_a_cache_or_with_state():
    class Layer:
        def forward(self, x):
            self.out = np.exp(x)
            return self.out

        def backward(self, grad, out, x):
            grad *= self.out
            return grad

    layer = Layer()
    assert gs.gradcheck(layer.forward, X, backward=layer.backward)
    assert gs.gradcheck(lambda x: (np.sin(x), x), X, backward=lambda grad, cache: grad * np.cos(cache))


@pytest.mark.parametrize("hand_written", [False, True])
def test_a_function_may_write_to_its_arguments(hand_written):
    def fn(p, counts):
        p["x"] *= 2
        p["x"][0] = 0
        counts += 1
        return np.sum(p.pop("x") ** 2) * counts[0]

    def gradient(p, counts):
        return {"x": 8 * p["x"] * [0, 1, 1]}

    inputs = {"x": X[0].copy()}, np.zeros(1, int)
    assert gs.gradcheck(fn, inputs, grad=gradient if hand_written else None)
    np.testing.assert_array_equal(inputs[0]["x"], X[0])
    assert inputs[1] == 0


def test_it_leaves_no_mark_on_tensors_or_traces():
    w, x = gs.tensor(X.T, requires_grad=True), gs.tensor(X, requires_grad=True)
    with gs.trace() as t:
        loss = np.sum(w)
        assert gs.gradcheck(lambda x: np.tanh(x @ w), x)
        with gs.no_grad():
            assert gs.gradcheck(lambda x: np.tanh(x @ w), x)
        assert w.grad is None
        loss.backward()
    assert (len(t.nodes()), len(t.passes), x.grad) == (2, 1, None)


@pytest.mark.parametrize("config", [None, FAST], ids=["default", "fast"])
def test_a_function_that_ignores_its_argument_is_told_so(config):
    w = gs.tensor(X, requires_grad=True)
    for result in (
        gs.gradcheck(lambda _: np.sum(w * w), w, config),
        gs.gradcheck(lambda _: 1.0, X, config),
        gs.gradcheck(lambda _: np.sum(X * X), X, config, grad=lambda x: 2 * x),
    ):
        assert result.status == "inconclusive"
        assert "ignores its argument" in result.message
    assert "ignores its argument b" in repr(gs.gradcheck(lambda a, b: a * a, (X, X), config))
    assert gs.gradcheck(lambda x: np.maximum(x, 0), -abs(X), config, backward=lambda g, out, x: g * (x > 0))


@pytest.mark.parametrize("config", [None, FAST], ids=["default", "fast"])
def test_a_failure_names_the_node(config):
    def fn(a, b):
        h = half_square(np.tanh(a))
        return np.sum(h + np.sin(b))

    result = gs.gradcheck(fn, (X, X), config)
    (check,) = result.failed
    assert (check.name, check.op, check.pattern) == ("a", "half_square", "factor")
    assert result.trace.node(check.node).name == "h"
    assert "half_square(" in line_at(check.location)


def under_no_grad(x):
    with gs.no_grad():
        scale = np.exp(x)
    return x * scale


@pytest.mark.parametrize(
    ("fn", "how"),
    [
        (lambda x: x + (np.round(x) - x).detach(), ".detach()"),
        (lambda x: np.sum(x.detach() ** 2), ".detach()"),
        (lambda x: x / x.numpy().sum(), ".numpy()"),
        (lambda x: np.sum(x).item() ** 2, ".item()"),
        (under_no_grad, "no_grad()"),
    ],
)
def test_a_cut_fails_and_says_where(fn, how):
    (check,) = gs.gradcheck(fn, X).failed
    assert check.pattern == "cut"
    assert how in check.message
    assert check.location.startswith(__file__)


@pytest.mark.parametrize("fn", [lambda x: np.where(x > 0, np.sqrt(x), 0), lambda x: np.sqrt(x * (x > 0))])
def test_a_nan_gradient_names_its_node(fn):
    (check,) = gs.gradcheck(fn, X).failed
    assert (check.pattern, check.op) == ("non_finite", "sqrt")


@pytest.mark.parametrize(
    ("fn", "cause"),
    [(lambda x: np.sin(x.astype(np.float16).astype(float)), "float16"), (lambda x: (x + 1e20) - 1e20, "small terms")],
)
def test_right_rules_that_mislead_finite_differences_are_inconclusive(fn, cause):
    result = gs.gradcheck(fn, X)
    assert result.status == "inconclusive"
    assert cause in result.message


def test_a_custom_op_that_is_wrong_only_when_called_twice_fails():
    kept = {}

    def forward(x):
        kept["x"] = x
        return np.sin(x)

    sine = gs.custom_op(forward, lambda g, out, x: g * np.cos(kept["x"]))
    assert gs.gradcheck(lambda x: sine(2 * sine(x)), X).status == "fail"


def test_a_cut_that_changes_nothing_passes():
    assert gs.gradcheck(lambda x: gs.nn.softmax(x - np.max(x).detach(), axis=-1), X)


def test_hooks_and_clips_are_left_out():
    hook = Counted(lambda g: -g)
    assert gs.gradcheck(lambda x: gs.watch(np.sin(x), "h", hook=hook, clip=gs.GlobalNorm(1e-3)) ** 2, X)
    assert hook.calls == 0


def test_a_function_that_takes_gradients_itself():
    assert gs.gradcheck(lambda x: gs.grad(lambda y: np.sum(np.tanh(y * x)))(x), X)


@pytest.mark.parametrize("fn", [np.tanh, lambda x: 3 * x, lambda x: x @ x.T, lambda x: np.std(x[:, :2], axis=1)])
def test_second_order(fn):
    result = gs.gradcheck(fn, X, order=2)
    assert result
    assert [check.name.endswith("(order 2)") for check in result.checks] == [False, True]


@pytest.mark.cpu_only
def test_a_rule_that_is_wrong_only_at_second_order(monkeypatch):
    monkeypatch.setattr(OPS["sin"], "rules", (lambda g, out, x: g * np.cos(gs.to_numpy(x)),))
    assert gs.gradcheck(np.sin, X)
    assert [check.name for check in gs.gradcheck(lambda x: np.sin(x), X, order=2).failed] == ["x (order 2)"]


@pytest.mark.parametrize("name", ["mlp", "rnn"])
def test_a_fast_check_takes_a_few_evaluations(name):
    workload, build = WORKLOADS[name]
    params, data = build()
    fn = Counted(lambda p: workload(np, p, data))
    assert gs.gradcheck(fn, params, FAST)
    assert fn.calls <= 3


def test_the_evaluations_do_not_grow_with_the_input():
    fn = Counted(np.tanh)
    assert gs.gradcheck(fn, normal(300_000), gs.GradCheckConfig(max_elements=5))
    assert fn.calls < 30


def test_an_interrupt_leaves_the_inputs_as_they_were():
    x = X.copy()

    def fn(x):
        if counted.calls == 9:
            raise KeyboardInterrupt
        return np.sin(x)

    counted = Counted(fn)
    with pytest.raises(KeyboardInterrupt):
        gs.gradcheck(counted, x)
    np.testing.assert_array_equal(x, X)


def test_progress(capsys, monkeypatch):
    seen = []
    gs.gradcheck(np.add, (X, X), order=2, progress=lambda done, total: seen.append(done / total))
    assert seen == sorted(seen)
    assert (seen[0], seen[-1]) == (0, 1)
    gs.gradcheck(np.sin, X)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    gs.gradcheck(np.sin, X)
    assert "Checking gradients: 0%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gs.gradcheck(gs.tensor(1.0), X), "needs a function"),
        (lambda: gs.gradcheck(np.add, X, X), "one tuple"),
        (lambda: gs.gradcheck(np.sin, np.arange(3)), "astype"),
        (lambda: gs.gradcheck(np.sin, ()), "nothing to check"),
        (lambda: gs.gradcheck(np.sin, gs.nn.Linear(2, 2)), "check_nodes"),
        (lambda: gs.gradcheck(lambda x: None, X), "must return"),
        (lambda: gs.gradcheck(np.sin, X, order=0), "order"),
        (lambda: gs.gradcheck(np.sin, X, progress=True), "progress"),
        (lambda: gs.gradcheck(np.sum, X, grad=X), "lambda"),
        (lambda: gs.gradcheck(np.sum, X, grad=True), r"\(loss, grads\)"),
        (lambda: gs.gradcheck(np.sin, X, grad=np.cos), "backward="),
        (lambda: gs.gradcheck(np.sum, X, grad=np.transpose), r"shape \(3, 4\)"),
        (lambda: gs.gradcheck(np.vdot, (X, X), grad=lambda a, b: b), "1 gradient"),
        (lambda: gs.gradcheck(lambda p: p["w"].sum(), {"w": X}, grad=lambda p: {"dw": X}), "no gradient for 'w'"),
        (lambda: gs.gradcheck(np.sum, X, grad=np.ones_like, backward=np.cos), "not both"),
        (lambda: gs.gradcheck(np.sum, X, grad=np.ones_like, order=2), "second order"),
        (lambda: gs.gradcheck(np.sin, X, backward=lambda g, x: g), r"backward\(grad, out"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(gs.GradscopeError, match=message):
        call()


@pytest.mark.parametrize(
    "setting",
    [
        {"eps": 0},
        {"eps": "1e-6"},
        {"rtol": -1},
        {"atol": np.nan},
        {"max_elements": -1},
        {"max_elements": 2.5},
        {"seed": -1},
        {"seed": 1.5},
        {"double_precision": "yes"},
    ],
    ids=str,
)
def test_bad_settings(setting):
    with pytest.raises(gs.GradscopeError, match=next(iter(setting))):
        gs.GradCheckConfig(**setting)


def test_the_config_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        FAST.eps = 1


def test_displays_are_short_and_keep_text_as_text():
    inputs = {f"<b>{i}</b>": 1.0 + i for i in range(8)}
    result = gs.gradcheck(lambda p: sum(half_square(x) for x in p.values()), inputs)
    assert len(repr(result).splitlines()) < 12
    for html in (result._repr_html_(), result.worst._repr_html_()):
        assert "&lt;b&gt;" in html
        assert "<b>0" not in html


def many_inputs(count):
    return tuple(np.random.default_rng(0).uniform(1, 2, size=(count, 2)))


def test_evaluations_do_not_grow_with_the_number_of_inputs():
    def evaluations(count):
        calls = []
        assert gs.gradcheck(lambda *xs: calls.append(0) or np.sum(np.sin(np.stack(xs))), many_inputs(count))
        return len(calls)

    assert evaluations(600) < 2 * evaluations(150)


@pytest.mark.parametrize("weight", [1, 1e-5])
def test_one_wrong_input_among_hundreds_is_named(weight):
    halved = gs.custom_op(np.square, lambda g, out, x: g * x, name="halved")

    def fn(xs):
        return np.sum(np.stack(xs[:211] + xs[212:]) ** 2) + weight * np.sum(halved(xs[211]))

    (check,) = gs.gradcheck(fn, (list(many_inputs(300)),)).failed
    assert (check.name, check.op) == ("xs.211", "halved")


def test_hundreds_of_ignored_inputs_are_not_passed():
    result = gs.gradcheck(lambda *xs: np.ones(2), many_inputs(100))
    assert result.status == "inconclusive"
    assert "ignores its argument" in result.message


def test_steps_too_fine_to_see_are_no_failure():
    x = np.array([1.1e-9, 1.5e-9, 0.7e-9])
    assert gs.gradcheck(lambda x: np.floor_divide.reduce(x, initial=7.0), x).status == "inconclusive"


def test_a_hand_written_lookup_is_pointed_to_add_at():
    index, weights = np.array([0, 1, 1, 0, 2, 2]), normal((6,))

    def loss_and_gradient(table):
        gradient = np.zeros(3)
        gradient[index] += weights
        return table[index] @ weights, gradient

    assert "np.add.at" in gs.gradcheck(loss_and_gradient, np.ones(3), grad=True).worst.fix


def test_a_check_leaves_running_statistics_alone_and_training_moves_them_again():
    layer, x = gs.nn.BatchNorm1d(3), np.random.default_rng(0).normal(5, size=(8, 3))
    assert gs.gradcheck(layer, x).passed
    assert (layer.running_mean.tolist(), layer.num_batches_tracked.item()) == ([0, 0, 0], 0)
    layer(x)
    assert layer.running_mean.tolist() == pytest.approx(0.1 * x.mean(0))


def test_a_list_of_numbers_for_one_argument_is_told_to_become_an_array():
    with pytest.raises(gs.GradscopeError, match=r"np\.array\(values\)"):
        gs.gradcheck(lambda x: np.sum(x**2), [1.0, 2.0])
