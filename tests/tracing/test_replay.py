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


@pytest.mark.parametrize("by_watch", [True, False])
def test_a_replay_keeps_the_thresholds_that_a_learning_strategy_had_then(w, by_watch, tmp_path):
    strategy = gs.Adaptive()

    def grow():
        with gs.trace([w], node_clips=None if by_watch else {"h": strategy}) as t:
            h = w
            for _ in range(3):
                h = gs.watch(h * 3, "h", clip=strategy if by_watch else None)
            np.sum(h).backward()
        return t

    t, _ = grow(), grow()
    gs.save(t, tmp_path / "t")
    for same in (t, gs.replay(t), gs.replay(t, clip=gs.GlobalNorm(1e9)), gs.load(tmp_path / "t")):
        assert gs.replay(same).gradient("w") == pytest.approx([4.725, 4.725])


def test_a_node_clip_may_name_a_node_of_a_later_pass(w):
    with gs.trace([w], node_clips={"second": gs.ValueClip(-1, 1)}):
        np.sum(w).backward()
        second = w * 2
        np.sum(second * 100).backward()
    assert w.grad.tolist() == [3, 3]
    with pytest.raises(LookupError, match="Near names: 'h'"):
        run(w, node_clips={"hh": gs.GlobalNorm(1.0)})


@pytest.mark.parametrize("by_watch", [True, False])
def test_a_trace_can_be_diagnosed_after_a_clip_refused_its_gradient(w, by_watch):
    clip = gs.GlobalNorm(1.0)
    with pytest.raises(FloatingPointError), gs.trace([w], node_clips=None if by_watch else {"h": clip}) as t:
        h = gs.watch(w - 1, "h", clip=clip if by_watch else None)
        np.sum(np.sqrt(h)).backward()
    assert w.grad is None
    for same in (t, gs.replay(t), trace_after_the_fact()):
        assert [(f.kind, same.node(f.node).op) for f in gs.diagnose(same)] == [("inf_gradient", "sqrt")]


@pytest.mark.parametrize(
    "broken", [gs.custom_op(lambda x: x, lambda g, out, x: 1 / 0), lambda x: gs.watch(x, "h", hook=lambda g: 1 / 0)]
)
def test_a_pass_that_a_rule_or_hook_broke_off_is_diagnosed(w, broken):
    other = gs.tensor([1.0, 2.0], requires_grad=True)
    with pytest.raises(ZeroDivisionError), gs.trace() as t:
        (np.sum(other * other) + np.sum(broken(w * 2))).backward()
    for same in (t, trace_after_the_fact()):
        (finding,) = gs.diagnose(same)
        assert (finding.kind, finding.param) == ("wrong_gradient", "w")
        assert "raised" in finding.message


def test_a_tensor_inside_the_latest_pass_stands_for_that_pass(w):
    h = w * 2
    np.sum(h * 3).backward()
    assert trace_after_the_fact(h).gradient(h).tolist() == [3, 3]
    assert trace_after_the_fact(w).gradient(w).tolist() == [6, 6]
    with pytest.raises(gs.GradscopeError, match="did not reach it"):
        trace_after_the_fact(w * 5)


@pytest.mark.parametrize(("forward", "findings"), [(np.round, 0), (np.square, 1)])
def test_the_replay_of_a_loaded_trace_keeps_the_verdicts_on_custom_ops(w, forward, findings, tmp_path):
    t = run(w, gs.custom_op(forward, lambda g, out, x: g))
    gs.save(t, tmp_path / "t")
    for clip in (None, gs.GlobalNorm(1.0)):
        report = gs.diagnose(gs.replay(gs.load(tmp_path / "t"), clip=clip))
        assert len(report) == findings
        assert repr(report) == repr(gs.diagnose(t))
