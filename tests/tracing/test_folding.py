import gc
import textwrap
import weakref

import numpy as np
import pytest

import gradscope as gs
from benchmarks.workloads import WORKLOADS
from gradscope.tracing.folding import fold
from gradscope.tracing.folding_groups import MAX_CHILDREN, Group, Loop, start_of, stop_of
from gradscope.tracing.replay import trace_after_the_fact
from tests.programs import rnn, traced, transformer


def spelled(t):
    """The tree in one line, with the first iteration of each loop."""
    folding = fold(t)

    def spell(child):
        if isinstance(child, int):
            return t.node(folding.ops[child]).op
        if isinstance(child, Loop):
            return f"×{child.count}[{inside(child.iteration(0))}]"
        return f"{child.title}[{inside(child)}]"

    def inside(group):
        assert [start_of(child) for child in group.children] == [group.start, *map(stop_of, group.children[:-1])]
        assert stop_of(group.children[-1]) == group.stop
        return " ".join(map(spell, group.children))

    return inside(folding.root)


def plain_loop(w):
    for _ in range(5):
        w = np.tanh(w * 2)
    return np.sum(w)


def one_op_loop(w):
    for _ in range(7):
        w = np.tanh(w)
    return np.sum(w)


def inner_loop_first(w):
    for _ in range(4):
        for _ in range(3):
            w = np.tanh(w * 2)
        w = np.exp(w)
    return np.sum(w)


def branch_in_loop(w):
    for i in range(6):
        w = w * 2
        if i % 2 == 0:
            w = np.tanh(w)
    return np.sum(w)


def split_in_loop(w):
    steps = 0
    while steps < 3:
        a, b = np.split(w, 2)
        w = np.concatenate([b, a])
        steps += 1
    return np.sum(w)


def writes_in_loop(w):
    w = w * 1
    for i in range(4):
        w[i] = w[i] + np.tanh(w[i - 1])
    return np.sum(w)


def comprehension(w):
    return np.sum(np.stack([np.tanh(w * k) for k in range(4)]))


def cell(w):
    return np.tanh(w * 2)


def calls_in_loop(w):
    for _ in range(3):
        w = cell(w) + 1
    return np.sum(w)


def scopes_in_loop(w):
    for i in range(2):
        with gs.scope(f"layer{i}"):
            w = np.tanh(w * 2)
    return np.sum(w)


def loop_of_one_iteration(w):
    for _ in range(1):
        w = np.tanh(w * 2)
    return np.sum(w)


TREES = {
    plain_loop: "×5[multiply tanh] sum",
    one_op_loop: "×7[tanh] sum",
    inner_loop_first: "×4[×3[multiply tanh] exp] sum",
    branch_in_loop: "×6[multiply tanh] sum",
    split_in_loop: "×3[getitem getitem concatenate] sum",
    writes_in_loop: "multiply ×4[getitem getitem tanh add setitem] sum",
    comprehension: "×4[multiply tanh] stack sum",
    calls_in_loop: "×3[cell[multiply tanh] add] sum",
    scopes_in_loop: "×2[layer0[multiply tanh]] sum",
    loop_of_one_iteration: "multiply tanh sum",
}


@pytest.mark.parametrize("program", TREES)
def test_programs_fold_alike_live_loaded_and_after_the_fact(program, tmp_path):
    t = traced(program, w=np.ones(4))
    assert spelled(t) == TREES[program]
    gs.save(t, tmp_path / "trace.gradscope")
    assert spelled(gs.load(tmp_path / "trace.gradscope")) == TREES[program]
    program(gs.tensor(np.ones(4), requires_grad=True)).backward()
    assert spelled(trace_after_the_fact()) == TREES[program]


@pytest.mark.parametrize(
    ("body", "tree"),
    [
        ("for _ in range(50): w = np.tanh(w * 2)", "×50[multiply tanh] sum"),
        ("for _ in range(50): w = np.tanh(w)", "×50[tanh] sum"),
        (
            "for _ in range(4):\n w = -w\n for _ in range(3):\n  w = w * 2\n  w = np.tanh(w)",
            "×4[negative ×3[multiply tanh]] sum",
        ),
        ("w = sum(w * k for k in range(30))", "×30[multiply add] sum"),
        ("w = np.tanh(np.tanh(w))", "tanh tanh sum"),
    ],
)
def test_loops_are_found_with_no_source_text(body, tree):
    namespace = {"np": np}
    exec(f"def loss(w):\n{textwrap.indent(body, ' ')}\n return np.sum(w)", namespace)
    assert spelled(traced(namespace["loss"], w=np.ones(2))) == tree


def test_a_long_rnn_is_one_loop_named_as_in_the_source():
    loop = fold(rnn(1000)).root.children[0]
    assert (loop.count, loop.title[:17]) == (1000, "for x in np.rando")


def test_helpers_are_found_again_after_the_fact():
    live = spelled(transformer(3))
    assert live.count("_layer_norm[") == 2
    loss_of, build = WORKLOADS["transformer"]
    arrays, data = build(layers=3, d=8, seq=4, batch=2, vocab=8)
    loss_of(np, {name: gs.tensor(array, requires_grad=True) for name, array in arrays.items()}, data).backward()
    assert live[live.index("×3") : live.index("] reshape")] in spelled(trace_after_the_fact())


def test_modules_are_groups_and_a_training_loop_around_the_trace_is_not():
    model = gs.nn.Sequential(gs.nn.Sequential(gs.nn.Linear(2, 2), gs.nn.Tanh()), gs.nn.Linear(2, 1))
    for _ in range(2):
        with gs.trace(model) as t:
            np.sum(model(np.ones((1, 2)))).backward()
    assert spelled(t) == "0[linear tanh] linear sum"
    assert [fold(t).own_scope(position) for position in range(4)] == ["0", "1", "1", ""]


def test_one_call_of_a_sequential_is_one_iteration_and_a_list_of_modules_is_several():
    blocks = [gs.nn.Sequential(gs.nn.Linear(2, 2), gs.nn.Tanh()) for _ in range(2)]
    model = gs.nn.Sequential(*blocks)

    def alone(h):
        for _ in range(3):
            h = model(h)
        return np.sum(h)

    def with_more(h):
        for _ in range(3):
            h = np.exp(model(h))
        return np.sum(h)

    def by_hand(h):
        for block in blocks:
            h = block(h)
        return np.sum(h)

    assert [spelled(traced(program, h=np.ones((1, 2)))) for program in (alone, with_more, by_hand)] == [
        "×3[0[linear tanh] 1[linear tanh]] sum",
        "×3[0[linear tanh] 1[linear tanh] exp] sum",
        "×2[0[linear tanh]] sum",
    ]


def test_within_one_expression_only_a_real_pattern_is_a_loop():
    layers = [layer for _ in range(40) for layer in (gs.nn.Linear(4, 4), gs.nn.Tanh())]
    model, attention = gs.nn.Sequential(gs.nn.ReLU(), *layers, gs.nn.Linear(4, 1)), gs.nn.MultiheadAttention(4, 2)
    assert spelled(traced(lambda x: np.sum(model(x)), x=np.ones((1, 4)))) == "relu ×40[linear tanh] linear sum"
    assert "×" not in spelled(traced(lambda x: np.sum(attention(x, x, x)[0]), x=np.ones((3, 1, 4))))


def test_straight_code_is_cut_into_parts():
    namespace = {"np": np}
    exec("def loss(w):\n" + " w = w * 1.0\n" * 2500 + " return np.sum(w)", namespace)
    waiting, ops = [fold(traced(namespace["loss"], w=1.0)).root], 0
    while waiting:
        children = waiting.pop().children
        assert len(children) <= MAX_CHILDREN
        waiting += [child for child in children if isinstance(child, Group)]
        ops += sum(isinstance(child, int) for child in children)
    assert ops == 2501


def test_deep_recursion_does_not_nest_without_end():
    def descend(w, depth=400):
        return descend(np.tanh(w) * 2, depth - 1) if depth else np.sum(w)

    assert spelled(traced(descend, w=1.0)).count("[") < 20


def test_counterparts_skip_iterations_that_lack_the_op():
    t = traced(branch_in_loop, w=np.ones(2))
    folding = fold(t)
    loop = folding.root.children[0]
    assert folding.counterparts(loop, 1).tolist() == [1, -1, 4, -1, 7, -1]
    assert t.node(folding.ops[folding.carried(loop)]).op == "tanh"


def test_a_folding_needs_no_garbage_collector_to_free_its_arrays():
    gc.disable()
    try:
        t = rnn(50)
        spelled(t)
        value = weakref.ref(t.recording.nodes[t.nodes("h")[3].id].value)
        rnn(1)
        del t
        gc.collect(0)
        assert value() is None
    finally:
        gc.enable()
