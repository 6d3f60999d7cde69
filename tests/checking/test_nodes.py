import re
import tracemalloc

import numpy as np
import pytest

import gradscope as gs
from benchmarks.workloads import WORKLOADS
from gradscope.checking import check_node
from gradscope.ops.registry import OPS
from tests.checking.helpers import DEFAULT, FAST, Counted, normal, traced

X = normal((4, 3))
both_configs = pytest.mark.parametrize("config", [DEFAULT, FAST], ids=["default", "fast"])
bad_product = gs.custom_op(np.multiply, lambda g, out, a, b: (g * b, -g * a), name="bad_product")


def network():
    w, b = gs.tensor(X, requires_grad=True), gs.tensor(X + 1, requires_grad=True)
    with gs.trace({"w": w, "b": b}) as t:
        h = np.tanh(w)
        y = bad_product(h, b)
        np.sum(np.exp(y)).backward()
    return t, h


@pytest.mark.parametrize("name", WORKLOADS)
def test_nothing_is_flagged_on_the_workloads(name):
    workload, build = WORKLOADS[name]
    params, data = build()
    t = traced(lambda *values: workload(np, dict(zip(params, values, strict=True)), data), *params.values())
    result = gs.check_nodes(t, config=FAST)
    assert result
    assert not result.inconclusive


@both_configs
def test_the_wrong_input_of_the_wrong_node_is_named(config):
    t, _ = network()
    result = gs.check_nodes(t, config=config)
    (check,) = result.failed
    assert (check.node, check.name, check.input, check.pattern) == (t.node("y").id, "y", 1, "sign")
    assert list(result.verdicts.values()) == ["pass", "fail", "pass", "pass"]
    assert result.worst is check
    assert "y = bad_product (node 3), input 1 (b)" in repr(result)


def test_choosing_nodes():
    t, h = network()
    for key in (h, "h", t.node("h"), t.node("h").id, re.compile("^h"), ["h", h], np.array([t.node("h").id])):
        assert gs.check_nodes(t, key).verdicts == {t.node("h").id: "pass"}
    assert gs.check_nodes(t, "y").checks == tuple(check for check in gs.check_nodes(t).checks if check.name == "y")
    assert gs.check_nodes(t, "w").status == "inconclusive"
    assert "no rule" in repr(gs.check_nodes(t, []))
    with pytest.raises(LookupError):
        gs.check_nodes(t, "nope")


def test_bad_calls():
    with pytest.raises(gs.GradscopeError, match="gradcheck"):
        gs.check_nodes(np.sin)
    with gs.trace() as empty:
        pass
    with pytest.raises(gs.GradscopeError, match="empty"):
        gs.check_nodes(empty)
    with pytest.raises(gs.GradscopeError, match="config="):
        gs.check_nodes(network()[0], FAST)
    with pytest.raises(gs.GradscopeError, match="shape"):
        check_node(network()[0], "y", upstream=np.ones(2))


@both_configs
def test_a_given_upstream_gradient_shows_what_a_random_one_cannot(config):
    clipped = gs.custom_op(np.negative, lambda g, out, x: -np.clip(g, -5, 5))
    t = traced(clipped, X)
    assert all(check_node(t, 1, config))
    assert not any(check_node(t, 1, config, upstream=np.full(X.shape, 100, np.float32)))


def test_a_rule_that_raises_fails_and_the_rest_is_checked():
    misshapen = gs.custom_op(np.sin, lambda g, out, x: g.T)
    result = gs.check_nodes(traced(lambda x: np.exp(misshapen(x)), X))
    assert [check.status for check in result.checks] == ["fail", "pass"]
    assert "shape (3, 4)" in result.message


def test_a_forward_that_refuses_float64():
    def forward(x):
        assert x.dtype == np.float32
        return 2 * x

    t = traced(gs.custom_op(forward, lambda g, out, x: 2 * g), X.astype(np.float32))
    assert "double_precision=False" in repr(gs.check_nodes(t))
    assert gs.check_nodes(t, config=gs.GradCheckConfig(double_precision=False))


@both_configs
def test_a_doubt_about_a_custom_op_holds_back_the_pass_and_a_built_in_kink_does_not(config):
    rng = np.random.default_rng(0)
    noisy = gs.custom_op(lambda x: x + rng.normal(size=x.shape), lambda g, out, x: g)
    assert gs.check_nodes(traced(lambda x: np.sin(noisy(x)), X), config=config).status == "inconclusive"
    result = gs.check_nodes(traced(lambda x: np.sin(np.abs(x)), np.zeros(3)), config=config)
    assert result.passed
    assert [check.op for check in result.inconclusive] == ["absolute"]


@both_configs
def test_watches_detaches_and_casts_are_no_fault(config):
    hook = Counted(lambda g: -g)

    def fn(x):
        h = gs.watch(x, "h", hook=hook, clip=gs.GlobalNorm(1e-3)).astype(np.float16)
        return h + (np.round(h) - h).detach()

    result = gs.check_nodes(traced(fn, X), config=config)
    assert set(result.verdicts.values()) == {"pass"}
    assert hook.calls == 0


def test_a_loaded_trace_keeps_its_verdicts(tmp_path):
    t, _ = network()
    gs.save(t, tmp_path / "run.gradscope")
    loaded = gs.load(tmp_path / "run.gradscope")
    assert gs.check_nodes(loaded).verdicts == gs.check_nodes(t).verdicts
    loaded.derived("saved_checks", dict).clear()
    assert "loaded trace" in gs.check_nodes(loaded).message


def test_reads_and_writes_cost_their_region():
    def fn(table):
        out = table * 1
        for i in range(5):
            out[i] = out[i + 1] * table[i]
            np.add.at(out, np.array([i, 7, 7]), table[np.array([3, 3, 4])])

    t = traced(fn, np.ones((50_000, 4)))
    regions = [node for node in t.nodes() if node.op in ("setitem", "add.at") or node.shape == (4,)]
    tracemalloc.start()
    result = gs.check_nodes(t, [node for node in regions if node.op != "add.at"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert set(result.verdicts.values()) == {"pass"}
    assert peak < 50_000 * 4 * 8
    assert max(check.checked for check in gs.check_nodes(t, regions, gs.GradCheckConfig(max_elements=None)).checks) < 20


@pytest.mark.cpu_only
def test_a_fast_check_of_a_huge_op_holds_few_copies():
    table = np.ones((40_000, 100), np.float32)
    t = traced(lambda table: np.ones((2, 100), np.float32) @ table.T, table)
    tracemalloc.start()
    result = gs.check_nodes(t, config=FAST)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result
    assert peak < 4 * table.size * 8


def test_a_rule_that_refuses_a_random_upstream_gradient_is_no_fault():
    result = gs.check_nodes(traced(np.linalg.svd, normal((5, 2))))
    assert not result.failed
    assert [check.op for check in result.inconclusive] == ["svd"]


def test_a_stack_of_thousands_is_one_check_that_names_its_input(monkeypatch):
    t = traced(lambda *rows: np.stack(rows), *normal((2000, 2)))
    stack, config = OPS["stack"], gs.GradCheckConfig(max_elements=3)
    forward, rule = Counted(stack.forward), stack.joint
    monkeypatch.setattr(stack, "forward", forward)
    assert gs.check_nodes(t, config=config)
    assert forward.calls < 20
    monkeypatch.setattr(stack, "joint", lambda *a, **k: [-g if i == 1500 else g for i, g in enumerate(rule(*a, **k))])
    assert [check.input for check in gs.check_nodes(t, config=config).failed] == [1500]


def test_progress_can_cancel_inside_a_node():
    class Cancelled(Exception):
        pass

    def progress(done, total):
        if done > 0.5:
            raise Cancelled(done, total)

    with pytest.raises(Cancelled) as caught:
        gs.check_nodes(network()[0], progress=progress)
    assert caught.value.args[0] < 1 < caught.value.args[1]
