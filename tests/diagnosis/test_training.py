"""Ordinary models get no finding, from their first step to their last."""

import numpy as np
import pytest

import gradscope as gs
from benchmarks.workloads import WORKLOADS
from gradscope import nn

SIZES = {
    "chain": [{"ops": 400}, {"ops": 40, "width": 1}],
    "mlp": [{"sizes": (20, 32, 32, 5), "batch": 16}, {"sizes": (8, *[16] * 12, 3), "batch": 1}],
    "rnn": [{"steps": 120, "hidden": 16}, {"steps": 3, "batch": 1}],
    "transformer": [{"layers": 8, "d": 16, "seq": 8, "batch": 2, "vocab": 20}],
    "cnn": [{"batch": 4, "side": 12, "channels": (4, 4)}],
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "sizes"), [(name, sizes) for name in SIZES for sizes in SIZES[name]])
def test_workloads(name, sizes, dtype):
    loss, build = WORKLOADS[name]
    for seed in range(3):
        arrays, data = build(seed, dtype=dtype, **sizes)
        params = {key: gs.tensor(value, requires_grad=True) for key, value in arrays.items()}
        with gs.trace(params) as t:
            loss(np, params, data).backward()
        assert list(gs.diagnose(t)) == []


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.LSTMCell(6, 12), nn.Linear(12, 3)

    def forward(self, x):
        state = None
        for step in range(6):
            state = self.cell(x[:, 0, step], state)
        return self.head(state[0])


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(6, 8), nn.Linear(8, 3)
        self.attention = nn.ModuleList(nn.MultiheadAttention(8, 2, batch_first=True) for _ in range(3))
        self.norms = nn.ModuleList(nn.LayerNorm(8) for _ in range(3))

    def forward(self, x):
        h = self.embed(x[:, 0])
        for attention, norm in zip(self.attention, self.norms, strict=True):
            h = norm(h + attention(h, h, h)[0])
        return self.head(h.mean(axis=1))


def perceptron(activation):
    return nn.Sequential(
        nn.Flatten(), nn.Linear(36, 24), activation(), nn.Linear(24, 24), activation(), nn.Linear(24, 3)
    )


MODELS = {
    "relu": lambda: perceptron(nn.ReLU),
    "tanh": lambda: perceptron(nn.Tanh),
    "gelu": lambda: perceptron(nn.GELU),
    "cnn": lambda: nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 3)
    ),
    "lstm": Recurrent,
    "transformer": Attending,
}


def train(name, regress, seed=0, steps=150, every=25, lr=0.02):
    """The findings at regular steps of a run that fits its data."""
    gs.manual_seed(seed)
    rng, model = np.random.default_rng(seed), MODELS[name]()
    x = rng.normal(size=(16, 1, 6, 6)).astype(np.float32)
    target = x[:, 0, -1, :3]
    optimizer = gs.optim.Adam(model.parameters(), lr=lr)
    for step in range(steps + 1):
        with gs.trace(model) as t:
            out = model(x)
            (np.mean((out - target) ** 2) if regress else nn.cross_entropy(out, target.argmax(axis=1))).backward()
        if step % every == 0:
            yield from gs.diagnose(t)
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize("regress", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_training(name, regress):
    assert list(train(name, regress)) == []
