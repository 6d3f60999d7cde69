import numpy as np
import pytest

import gradscope as gs
from gradscope.tracing.replay import trace_after_the_fact


@pytest.fixture
def w():
    return gs.tensor([1.0, 1.0], requires_grad=True, name="w")


def run(w, through=lambda h: h, **options):
    with gs.trace([w], **options) as t:
        h = w * 2
        np.sum(through(h) * np.array([3.0, 4.0])).backward()
    return t


def test_node_clips_act_before_the_gradient_flows_on(w):
    t = run(w)
    clipped = gs.replay(t, node_clips={"h": gs.GlobalNorm(1.0)})
    assert clipped.gradient("h") == pytest.approx([0.6, 0.8])
    assert clipped.gradient("w") == pytest.approx([1.2, 1.6])
    assert [(r.original_norm, r.was_clipped) for r in clipped.clipping] == [(5, True)]
    assert t.gradient("w").tolist() == w.grad.tolist() == [6, 8]


def test_clip_acts_on_the_parameters_at_the_end(w):
    clipped = gs.replay(run(w), clip=gs.ValueClip(-7, 7))
    assert (clipped.gradient("h").tolist(), clipped.gradient("w").tolist()) == ([3, 4], [6, 7])
    assert clipped.flow()["max_abs"][0] == 7
    assert [r.tensor_id for r in clipped.clipping] == [w.id]


def test_a_trace_clips_as_it_runs_and_its_replay_does_the_same(w):
    t = run(w, node_clips={"h": gs.ValueClip(-1, 1)})
    assert w.grad.tolist() == gs.replay(t).gradient("w").tolist() == [2, 2]
    assert gs.replay(t, node_clips={}).gradient("w").tolist() == [6, 8]


def test_replay_refuses_bad_input(w):
    with gs.trace() as forward_only:
        w * 2
    with pytest.raises(gs.GradscopeError, match="no backward pass"):
        gs.replay(forward_only)
    with pytest.raises(LookupError, match="Near names"):
        gs.replay(run(w), node_clips={"hh": gs.GlobalNorm(1)})
    with pytest.raises(TypeError, match="GlobalNorm"):
        gs.replay(run(w), clip=1.0)


def test_watch_names_hooks_and_clips(w):
    seen = []
    t = run(w, lambda h: gs.watch(gs.watch(h, "inner", hook=seen.append), "outer", hook=lambda g: -g))
    assert (t.node("outer").op, t.gradient("outer").tolist()) == ("debug_gradient_identity", [3, 4])
    assert (seen[0].tolist(), w.grad.tolist()) == ([-3, -4], [-6, -8])
    t = run(w, lambda h: gs.watch(h, "limited", clip=gs.PerTensorNorm(1.0)))
    assert t.gradient("h") == pytest.approx([0.6, 0.8])
    with pytest.raises(ValueError, match=r"'bad' returned shape \(\)"):
        run(w, lambda h: gs.watch(h, "bad", hook=np.sum))


def test_the_latest_pass_can_be_traced_after_the_fact(w):
    h = w * w
    np.sum(h).backward()
    w.data -= 5
    t = trace_after_the_fact()
    assert (t.gradient("h").tolist(), t.value("w").tolist()) == ([1, 1], [1, 1])
    assert t.gradient("w").tolist() == w.grad.tolist() == [2, 2]
