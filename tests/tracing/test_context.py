import gc
import pickle
import re
import sys
import threading
import weakref

import networkx as nx
import numpy as np
import pytest

import gradscope as gs


@pytest.fixture
def w():
    return gs.tensor([1.0, 2.0], requires_grad=True)


def test_graph_has_ordered_nodes_with_their_attributes(w):
    unused = gs.tensor(0.0, requires_grad=True)
    with gs.trace({"w": w, "unused": unused}) as t:
        line = sys._getframe().f_lineno + 1
        square = w * w
        np.sum(square * np.array([3.0, 4.0])).backward()
    assert isinstance(t.graph, nx.DiGraph)
    assert [op for _, op in t.graph.nodes(data="op")] == ["leaf", "leaf", "multiply", "constant", "multiply", "sum"]
    assert sorted(t.graph.edges) == [(0, 2), (2, 4), (3, 4), (4, 5)]
    assert t.graph.nodes[2] == {
        "op": "multiply", "name": "square", "shape": (2,), "dtype": np.float64, "inputs": (0, 0), "file": __file__,
        "line": line, "scope": "", "grad_norm": 5.0, "requires_grad": True,
    }  # fmt: skip
    assert t.tensor_map[square.id] == 2
    assert t.gradient("unused") is None
    assert repr(t) == "<TracerContext: 6 nodes, 1 backward pass>"


def test_flow_measures_each_gradient_safely():
    w = gs.tensor(np.ones(4, "f4"), requires_grad=True)
    with gs.trace() as t:
        np.sum(w * np.array([3e30, 4e30, 0, 0], "f4")).backward()
    row = t.flow()[0]
    assert row.tolist() == pytest.approx((0, 5e30, 2.5e30, 4e30, 0.5, True))
    assert row.dtype.names == ("node", "norm", "rms", "max_abs", "zero_fraction", "finite")


def test_lookups(w):
    with gs.trace({"weights": w}) as t:
        h = w
        for _ in range(3):
            h = np.tanh(h)
        loss = np.sum(h)
    assert t.node(h) == t.nodes("h")[-1] == t.node(3) == t.node(np.int64(3)) == t.node(t.node(3))
    assert [node.name for node in t.nodes(re.compile("^(lo|we)"))] == ["weights", "loss"]
    for key, message in (("h", r"t\.nodes\('h'\)"), ("wieghts", "'weights'"), (9, "0 to 4"), (loss * 2, "not in")):
        with pytest.raises(LookupError, match=message):
            t.node(key)
    with pytest.raises(gs.GradscopeError, match="no backward pass"):
        t.gradient("loss")


def test_names_come_from_every_kind_of_assignment(w):
    def layer(x):
        return np.tanh(x)

    with gs.trace() as t:
        a, größe = w * 2, w * 3
        hidden = layer(a + größe)
        hidden += 1
        chained = (
            hidden.reshape(2, 1)
            .sum()
        )  # fmt: skip
        buffer = np.zeros(2, like=w)
        buffer[0] = chained
    assert [node.name for node in t.nodes()] == [
        None, "a", "größe", None, "hidden", "hidden", None, "chained", "buffer", "buffer",
    ]  # fmt: skip
    source = t.node("größe").source
    assert source.text[slice(*source.marked_columns)] == "w * 3"


def test_code_with_no_source_still_has_lines(w):
    with gs.trace() as t:
        exec("\ny = w * 2", {"w": w})
    assert (t.node(1).file, t.node(1).line, t.node(1).name) == ("<string>", 2, None)


def test_scopes_nest_and_functions_stand_in_for_them(w):
    def block(x):
        return x * 2

    with gs.trace() as t:
        with gs.scope("encoder"), gs.scope("first"):
            inner = block(w)
        called = block(w)
        outside = w * 2
    assert [t.node(x).scope for x in (inner, called, outside)] == ["encoder.first", "block", ""]


def test_gradients_sum_over_passes_without_earlier_grad(w):
    w.grad = [100, 100]
    with gs.trace() as t:
        first = w * 2
        np.sum(first).backward()
        np.sum(w * 3).backward()
    assert t.gradient(w).tolist() == gs.replay(t).gradient(w).tolist() == [5, 5]
    assert t.node(first).inputs == (0,)


def test_a_parameter_means_the_version_last_differentiated(w):
    with gs.trace({"w": w}) as t:
        for _ in range(2):
            np.sum(w * w).backward()
            w.data -= 1
        w * 2
    assert (t.value("w").tolist(), t.gradient(w).tolist()) == ([0, 1], [0, 2])


def test_tensors_from_before_the_trace_join_it(w):
    early = np.exp(w) * 2
    with gs.trace() as t:
        np.sum(early).backward()
    np.sum(w).backward()
    assert [node.op for node in t.nodes()] == ["leaf", "exp", "multiply", "sum"]
    assert gs.replay(t).gradient(w) == pytest.approx(2 * np.exp([1, 2]))


def test_an_unchanged_array_is_one_node(w):
    batch = np.ones(2)
    with gs.trace() as t:
        w * batch + batch
        batch[0] = 2
        w * batch
    assert [t.value(node).tolist() for node in t.nodes() if node.op == "constant"] == [[1, 1], [2, 1]]


def test_nested_traces_and_exceptions(w):
    with gs.trace() as outer:
        doubled = w * 2
        with pytest.raises(ZeroDivisionError), gs.trace() as inner:
            np.sum(doubled).backward()
            raise ZeroDivisionError
        w * 3
    w * 4
    assert (len(inner.nodes()), len(outer.nodes())) == (3, 4)
    assert inner.gradient(w).tolist() == outer.gradient(w).tolist() == [2, 2]


def test_two_threads_trace_at_once():
    together, traces = threading.Barrier(2), {}

    def work(steps):
        x = gs.tensor(1.0, requires_grad=True)
        with gs.trace() as traces[steps]:
            together.wait()
            for _ in range(steps):
                x = x * 2
            together.wait()
            x.backward()

    threads = [threading.Thread(target=work, args=(steps,)) for steps in (3, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert {steps: (len(t.nodes()), t.gradient(0)) for steps, t in traces.items()} == {3: (4, 8), 5: (6, 32)}


def test_a_trace_is_freed_without_the_cycle_collector_and_holds_no_locals(w):
    class Local:
        pass

    def layer(x, local):
        return x * 2

    local = Local()
    gc.disable()
    try:
        with gs.trace() as t:
            np.sum(layer(w, local)).backward()
        t.flow()
        references = weakref.ref(local), weakref.ref(t)
        del local
        assert references[0]() is None
        del t
        assert references[1]() is None
    finally:
        gc.enable()


def test_params_come_in_many_forms(w):
    other = gs.tensor(1.0, requires_grad=True, name="own")
    forms = [{"a": {"b": w}, "c": [other]}, (x for x in (w, other, w)), {"a": w}.items()]
    names = []
    for form in forms:
        with gs.trace(form) as t:
            names.append([t.recording.given_name(node.id) for node in t.nodes()])
    assert names == [["a.b", "c.0"], [None, "own"], ["a"]]
    with pytest.raises(TypeError, match=r"'w' is a plain ndarray.*gs\.tensor"):
        gs.trace({"w": np.ones(2)})


def test_tracing_stops_at_its_limit_and_keeps_what_it_has(w, monkeypatch):
    monkeypatch.setattr("gradscope.autograd.record.MAX_TRACED_OPS", 5)
    with pytest.raises(gs.GradscopeError, match="at most 5 ops"), gs.trace() as t:
        while True:
            w = w * 2
    assert t.value(5).tolist() == [32, 64]


def test_pickling_a_trace_points_to_save():
    with pytest.raises(gs.GradscopeError, match=r"gs\.save"):
        pickle.dumps(gs.trace())
