"""A parameter that is given under several names answers to each."""

import re

import numpy as np
import pytest

import gradscope as gs


@pytest.mark.parametrize("container", [lambda model: model, lambda model: model.parameters_by_path()])
def test_every_name_finds_the_one_node_and_survives_saving(container, tmp_path):
    model = gs.nn.Sequential(gs.nn.Linear(3, 3, bias=False), gs.nn.Linear(3, 3, bias=False))
    model[1].weight = model[0].weight
    with gs.trace(container(model), node_clips={"1.weight": gs.GlobalNorm(1e-3)}) as t:
        np.sum(model(np.eye(3))).backward()
    assert len(t.clipping) == 1
    gs.save(t, tmp_path / "t.zip")
    for trace in (t, gs.load(tmp_path / "t.zip")):
        assert [trace.node("1.weight")] == [trace.node("0.weight")] == trace.nodes(re.compile("weight"))
        assert trace.node("1.weight").name == "0.weight"
        assert np.array_equal(trace.gradient("1.weight"), model[0].weight.grad)
