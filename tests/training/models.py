"""Small models with tasks that they can learn, and a loop that trains them under a debugger."""

import functools

import numpy as np
import pytest

import gradscope as gs
from gradscope import nn


@functools.cache
def digits():
    images, labels = pytest.importorskip("sklearn.datasets").load_digits(return_X_y=True)
    return (images[:600] / 16).astype(np.float32), labels[:600]


def digit_task(forward):
    def loss(rng):
        images, labels = digits()
        rows = rng.integers(len(images), size=32)
        return nn.cross_entropy(forward(images[rows]), labels[rows])

    return loss


def mlp():
    model = nn.Sequential(nn.Linear(64, 48), nn.ReLU(), nn.Linear(48, 32), nn.ReLU(), nn.Linear(32, 10))
    return model, digit_task(model)


def cnn():
    model = nn.Sequential(
        *(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 2), nn.ReLU(), nn.Flatten(), nn.Linear(64, 10)),
    )
    return model, digit_task(lambda images: model(images.reshape(-1, 1, 8, 8)))


def lstm():
    cell, head = nn.LSTMCell(16, 24), nn.Linear(24, 10)

    def forward(images):
        state = None
        for rows in np.split(images, 4, axis=1):
            state = cell(rows, state)
        return head(state[0])

    return {"cell": cell, "head": head}, digit_task(forward)


def transformer():
    embed, place, head = nn.Embedding(12, 16), nn.Embedding(6, 16), nn.Linear(16, 12)
    norm, attention = nn.LayerNorm(16), nn.MultiheadAttention(16, 2, batch_first=True)
    feed = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 16))

    def loss(rng):
        tokens = rng.integers(12, size=(16, 6))
        x = embed(tokens) + place(np.arange(6))
        x = x + attention(*[norm(x)] * 3)[0]
        logits = head(x + feed(x))
        return nn.cross_entropy(logits.reshape(-1, 12), tokens[:, ::-1].ravel())

    return {"embed": embed, "place": place, "norm": norm, "attention": attention, "feed": feed, "head": head}, loss


MODELS = {"mlp": mlp, "cnn": cnn, "lstm": lstm, "transformer": transformer}
OPTIMIZERS = {
    "sgd": lambda params: gs.optim.SGD(params, lr=0.2),
    "momentum": lambda params: gs.optim.SGD(params, lr=0.05, momentum=0.9),
    "adam": lambda params: gs.optim.Adam(params, lr=0.01),
    "adamw": lambda params: gs.optim.AdamW(params, lr=0.003),
}


def train(model, optimizer, seed, steps, **options):
    gs.manual_seed(seed)
    rng, (params, loss) = np.random.default_rng(seed), MODELS[model]()
    optimizer, debugger = OPTIMIZERS[optimizer](params), gs.GradientDebugger(params, **options)
    for _ in range(steps):
        with debugger.step():
            loss(rng).backward()
        optimizer.step()
        optimizer.zero_grad()
    return debugger


class Network:
    """A regression network in plain NumPy, with a hand-written update."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        shapes = {"W1": (6, 16), "b1": (16,), "W2": (16, 1)}
        self.params = {
            name: gs.tensor(0.3 * self.rng.normal(size=shape), requires_grad=True) for name, shape in shapes.items()
        }

    def backward(self, scale=1.0):
        x, p = self.rng.normal(size=(64, 6)), self.params
        h = np.maximum(x @ p["W1"] + p["b1"], 0)
        loss = np.mean((h @ p["W2"] - np.sin(x[:, :1])) ** 2) * scale
        loss.backward()
        return loss.item()

    def update(self, rate=0.02, *, zero=True, leave_out=()):
        for name, parameter in self.params.items():
            if parameter.grad is not None and name not in leave_out:
                parameter.data -= rate * parameter.grad
            if zero:
                parameter.zero_grad()

    def train(self, debugger, steps, scale=lambda step: 1.0, **update):
        for _ in range(steps):
            with debugger.step() as step:
                self.backward(scale(step.step))
            self.update(**update)
        return debugger
