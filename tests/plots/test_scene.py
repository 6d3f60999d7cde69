import json

import numpy as np
import pytest

import gradscope as gs
from gradscope.plots.measures import Gradients, matching_nodes
from gradscope.plots.outline import READABLE_BOXES, Outline
from gradscope.plots.paint import Painter
from gradscope.plots.palette import NON_FINITE, SEQUENTIAL, Scale, brief
from gradscope.plots.scene import build_scene
from gradscope.plots.style import short_name
from gradscope.tracing.folding import fold
from gradscope.tracing.folding_groups import Group
from tests import programs


def scene_of(t, outline=None, **known):
    gradients = Gradients.of(t, fold(t))
    scene = build_scene(Painter(fold(t), gradients, gradients, **known), (outline or Outline.readable(fold(t))).drawn())
    json.dumps(scene, allow_nan=False)
    return scene


def test_the_drawn_edges_are_the_graphs():
    t = programs.mlp()
    assert {(int(edge["tail"]), int(edge["head"])) for edge in scene_of(t)["edges"]} == set(t.graph.edges)


@pytest.mark.parametrize("program", [programs.rnn, programs.transformer, lambda: programs.mlp(layers=500)])
def test_a_large_trace_opens_small_and_says_what_is_folded(program):
    scene = scene_of(program())
    assert len(scene["boxes"]) <= READABLE_BOXES
    assert "ops in folded boxes" in scene["note"]


def test_an_open_loop_shows_one_iteration_between_the_others():
    t = programs.rnn(1000)
    scene = scene_of(t, Outline(fold(t)).at_iteration("g.0", 400))
    labels = ["iterations 0–399", "matmul", "matmul", "add", "h", "iterations 401–999", "loss"]
    assert [box["label"] for box in scene["boxes"]] == labels
    assert [stub["label"] for stub in scene["stubs"]].count("W") == 3


def test_opening_everything_never_draws_more_than_2000_nodes():
    weights = "".join(f" w = np.clip(w * a + b, a, {i} + b)\n" for i in range(1500))
    namespace = {"np": np}
    exec(f"def loss(w, a, b):\n{weights} return w", namespace)
    t = programs.traced(namespace["loss"], w=1.0, a=0.5, b=2.0)
    parts = [key for key, child in Outline(fold(t)).drawn().boxes if isinstance(child, Group)]
    scene = scene_of(t, Outline(fold(t), frozenset(parts)))
    assert 400 < len(scene["boxes"] + scene["stubs"] + scene["frames"]) <= 2000
    assert "no room to open" in scene["note"]

    outline = Outline(fold(t))
    for key in parts:
        outline = outline.opening(key)
        assert key in [frame.key for frame in outline.drawn().frames]


def test_a_folded_box_carries_the_worst_of_what_it_holds():
    t = programs.rnn(100)
    inside = t.nodes("h")[50]
    found = [gs.Finding(kind, inside.id, None, "", 1, "", "", inside.source) for kind in ("nan_gradient", "dead")]
    loop, loss = scene_of(t, report=gs.Report(tuple(found)), verdicts={inside.id: "fail", inside.id - 1: "pass"})[
        "boxes"
    ]
    assert (loop["finding"]["kind"], loop["verdict"], loop["nonFinite"]) == ("nan_gradient", "fail", True)
    assert (loss["finding"], loss["verdict"], loss["nonFinite"]) == (None, None, False)


def test_each_mode_has_the_right_number():
    t = programs.traced(lambda w: np.sum(np.maximum(w * 3, 0)), w=[-1.0, 1.0, 2.0, 3.0])
    paints = scene_of(t)["boxes"][0]["paints"]
    assert [paints[mode][1] for mode in ("size", "gain", "zeros")] == [brief(3**0.5), "×3", "25%"]


def test_unused_parameters_are_drawn_apart():
    t = programs.traced(lambda w, *_: np.sum(w), w=[1.0], **{f"idle{i}": 1.0 for i in range(20)})
    scene = scene_of(t)
    assert [frame["label"] for frame in scene["frames"]] == ["not used"]
    assert "8 unused parameters not drawn" in scene["note"]


def test_round_off_in_a_softmax_does_not_stretch_the_scale():
    t = programs.transformer(1)
    gradients = Gradients.of(t, fold(t))
    assert {t.node(i).op for i in np.flatnonzero(gradients.reached & ~gradients.plottable)} == {"max"}


def test_round_off_in_a_bias_that_cancels_does_not_stretch_the_scale():
    attention, x = gs.nn.MultiheadAttention(4, 2), np.random.default_rng(0).normal(size=(3, 2, 4))
    with gs.trace(attention) as t:
        np.sum(attention(x, x, x)[0] ** 2).backward()
    assert Gradients.of(t, fold(t)).positive().min() > 1e-6

    def centred(b):
        h = x + b
        return np.sum((h - np.mean(h, axis=(0, 1))) ** 3)

    t = programs.traced(centred, b=np.ones(4))
    assert not Gradients.of(t, fold(t)).plottable[t.node("b").id]


def test_a_model_opens_as_its_blocks_all_closed_and_numbered():
    def block(w):
        return w + np.tanh(np.sin(w * 2) * 3)

    def loss_of(w):
        for _ in range(12):
            w = block(w)
        return np.sum(w)

    labels = [box["label"] for box in scene_of(programs.traced(loss_of, w=[1.0]))["boxes"]]
    assert labels == [*(f"block #{n}" for n in range(12)), "loss"]


def test_a_value_that_is_not_finite_is_marked_although_its_gradient_is():
    t = programs.traced(lambda w: np.sum(np.log(w * 2) + 1), w=[-1.0, 1.0])
    gradients = Gradients.of(t, fold(t))
    painter = Painter(fold(t), gradients, gradients).with_report(gs.diagnose(t))
    boxes = build_scene(painter, Outline(fold(t)).drawn())["boxes"]
    assert [box["nonFinite"] for box in boxes] == [False, True, True, True]


def test_a_long_path_keeps_its_end():
    names = ["blocks.10.attn.weight", "blocks.10.attn.in_proj_weight_k", "a_long_plain_variable", "x.y"]
    assert [short_name(name, 14) for name in names] == ["…attn.weight", "…proj_weight_k", "a_long_plain_…", "x.y"]


def test_nodes_match_across_a_fix_that_adds_ops():
    def before(w):
        square = w * w + 1
        root = np.sqrt(square)
        return np.sum(root + 2)

    def after(w):
        square = w * w + 1
        root = np.power(square + 1e-9, 0.5)
        return np.sum(root + 2)

    old, new = programs.traced(before, w=[1.0]), programs.traced(after, w=[1.0])
    assert matching_nodes(new.recording, old.recording).tolist() == [0, 1, 2, -1, 3, 4, 5]


def test_a_scale_clamps_and_marks_non_finite_numbers():
    scale = Scale("", SEQUENTIAL, -4, 0)
    colours = [scale.colour(x) for x in (0, 1e-9, 1e-2, 1e9, np.nan, np.inf)]
    assert colours == [SEQUENTIAL[0], SEQUENTIAL[0], SEQUENTIAL[2], SEQUENTIAL[-1], NON_FINITE, NON_FINITE]
