import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradscope as gs
from gradscope import nn

X = np.linspace(-1, 1, 12).reshape(3, 4)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.scale = nn.Parameter(np.ones(4))

    def forward(self, x):
        return x + self.fc(x) * self.scale


class Model(nn.Module):
    def __init__(self, container=nn.ModuleList):
        super().__init__()
        self.blocks = container()
        self.blocks.extend([Block(), Block()])
        self.head = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Linear(4, 1, bias=False))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def scopes(run, op="linear"):
    with gs.trace() as t:
        run(X)
    return [node.scope for node in t.nodes() if node.op == op]


@pytest.mark.parametrize("container", [nn.ModuleList, list])
def test_paths_name_parameters_and_scopes(container):
    model = Model(container)
    blocks = [f"blocks.{i}.{name}" for i in (0, 1) for name in ("scale", "fc.weight", "fc.bias")]
    assert list(dict(model.named_parameters())) == [*blocks, "head.0.weight", "head.0.bias", "head.2.weight"]
    for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert scopes(twin) == ["blocks.0.fc", "blocks.1.fc", "head.2"]
        assert scopes(twin, "multiply") == ["blocks.0", "blocks.1"]


def test_a_part_called_alone_keeps_its_path():
    model = Model()
    assert scopes(model.blocks[1]) == ["blocks.1.fc"]
    assert scopes(model.head[1:]) == ["2"]
    assert scopes(model.forward) == ["blocks.0.fc", "blocks.1.fc", "head.2"]


def test_a_shared_module_counts_once_and_is_named_by_each_place():
    layer = nn.Linear(4, 4)
    model = nn.Sequential(layer, nn.Tanh(), layer)
    assert len(list(model.parameters())) == 2 and len(model.state_dict()) == 4
    assert scopes(model) == ["0", "2"]


def test_only_a_layers_result_takes_the_variables_name():
    model, cell = nn.Sequential(Block(), Block()), nn.GRUCell(4, 2)
    with gs.trace(model) as t:
        hidden = model(X)
        state = cell(hidden)
        loss = nn.cross_entropy(state, [0, 1, 0])
    assert [t.node(name) for name in ("hidden", "state", "loss")] == [t.node(x) for x in (hidden, state, loss)]
    assert t.node("1.fc.weight").shape == (4, 4) and t.node("loss").file == __file__


def test_state_dict_is_a_copy_that_restores_everything(tmp_path):
    model, other = Model(), Model()
    model(X)
    np.savez(tmp_path / "model.npz", **model.state_dict())
    model.state_dict()["head.2.weight"][:] = 0
    with np.load(tmp_path / "model.npz") as saved:
        other.load_state_dict(saved)
    assert other.head[0].num_batches_tracked.item() == 1
    assert_array_equal(other.eval()(X).numpy(), model.eval()(X).numpy())


def test_a_state_dict_that_does_not_fit_changes_nothing():
    layer = nn.Linear(2, 3)
    before = layer.state_dict()
    with pytest.raises(ValueError, match=r"'bias' must have shape \(3,\)"):
        layer.load_state_dict({"weight": np.zeros((3, 2)), "bias": np.zeros(2)})
    with pytest.raises(ValueError, match=r"Missing: 'bias'. Unexpected: 'b'"):
        layer.load_state_dict({"weight": np.zeros((3, 2)), "b": 0})
    assert_array_equal(layer.weight.numpy(), before["weight"])
    assert layer.load_state_dict({"b": 0}, strict=False) == (["weight", "bias"], ["b"])


def test_copies_are_independent():
    model = Model()
    twin = copy.deepcopy(model)
    np.sum(twin(X) ** 2).backward()
    assert all(p.grad is None for p in model.parameters()) and all(p.grad is not None for p in twin.parameters())
    assert type(twin.blocks[0].scale) is nn.Parameter and model.head[0].num_batches_tracked.item() == 0


def test_conversion_keeps_tensors_and_gradients():
    model = Model()
    weight = model.head[2].weight
    np.sum(model(X) ** 2).backward()
    model.double()
    assert weight is model.head[2].weight and weight.dtype == weight.grad.dtype == np.float64
    assert [x.dtype for x in model.buffers()] == [np.float64, np.float64, np.int64]
    assert model.to("cpu", np.float32)(X.astype(np.float32)).dtype == np.float32


def test_modes_freezing_and_apply():
    model, visited = Model().eval(), []
    assert not any(module.training for module in model.modules())
    model.blocks.requires_grad_(False)
    np.sum(model(X)).backward()
    assert [p.grad is None for p in model.parameters()] == [True] * 6 + [False] * 3
    model.zero_grad(set_to_none=False)
    assert_array_equal(model.head[2].weight.grad, np.zeros((1, 4)))
    model.blocks[0].apply(visited.append)
    assert visited == [model.blocks[0].fc, model.blocks[0]]


def test_containers():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Identity()
    assert list(nn.ModuleList([a]).append(b).insert(1, c)) == [a, c, b]
    named = nn.Sequential({"first": a, "second": b})
    named[-1] = c
    assert named.second is c and len(named) == 2
    assert dict(nn.ModuleDict({"a": a}).items()) == {"a": a}


def test_functional_call_differentiates_a_model_and_leaves_it_as_it_was():
    model = Model().double().eval()
    weights = {name: p.numpy() for name, p in model.named_parameters()}
    gradients = gs.grad(lambda p: np.sum(nn.functional_call(model, p, X) ** 2))(weights)
    np.sum(model(X) ** 2).backward()
    for name, parameter in model.named_parameters():
        assert_allclose(gradients[name], parameter.grad)


def test_displays_are_bounded_and_escaped():
    model = nn.Sequential({"<b>": nn.Linear(2, 3), **{f"m{i}": nn.ReLU() for i in range(500)}})
    assert repr(model).count("\n") < 30 and "477 more" in repr(model)
    assert "&lt;b&gt;" in model._repr_html_() and "9 parameters" in model._repr_html_()


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: setattr(nn.Linear(2, 2), "weight", np.eye(2)), "weight.data = array"),
        (lambda: nn.Sequential(nn.ReLU), r"ReLU\(\)"),
        (lambda: nn.Sequential(np.tanh), "Subclass"),
        (lambda: nn.ModuleList()(X), "no forward"),
        (lambda: nn.ModuleList()[0], "holds 0"),
        (lambda: nn.ModuleDict({"train": nn.ReLU()}), "cannot name"),
        (lambda: (m := Block()).fc.add_module("owner", m), "contain itself"),
        (lambda: Block().train(X), "True or False"),
        (lambda: Block().to(np.int32), "floating"),
        (lambda: nn.functional_call(Block(), {"w": X}, X), "no parameter 'w'"),
        (lambda: gs.manual_seed(-1), "seed"),
    ],
)
def test_bad_input_names_the_remedy(call, remedy):
    with pytest.raises(gs.GradscopeError, match=remedy):
        call()
