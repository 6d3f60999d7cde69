"""gs.nn models and gs.optim steps against PyTorch's fused layers and optimizers, one thread, a process for each."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise

import numpy as np

import gradscope as gs
from benchmarks import peers
from benchmarks.timing import duration, mean_seconds, print_table
from benchmarks.workloads import WORKLOADS
from gradscope import nn

OPTIMIZERS = {"SGD": {"momentum": 0.9}, "Adam": {}, "AdamW": {}}
PARAMETER_SETS = {"200 tensors of 256": (200, 256), "4 tensors of 1,000,000": (4, 1_000_000)}


def dense(weight, bias=None):
    layer = nn.Linear(*weight.shape, bias=bias is not None)
    layer.load_state_dict({"weight": weight.T, **({} if bias is None else {"bias": bias})})
    return layer


def mlp(p, data):
    layers = [module for i in range(data["layers"]) for module in (dense(p[f"w{i}"], p[f"b{i}"]), nn.ReLU())]
    return nn.Sequential(*layers[:-1]), data["x"]


class Block(nn.Module):
    def __init__(self, p, i, heads):
        width = len(p[f"g1_{i}"])
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = nn.MultiheadAttention(width, heads, bias=False, batch_first=True)
        self.attn.in_proj_weight.data = np.concatenate([p[f"w{name}_{i}"].T for name in "qkv"])
        self.attn.out_proj.weight.data = p[f"wo_{i}"].T
        self.mlp = nn.Sequential(dense(p[f"w1_{i}"], p[f"b1_{i}"]), nn.ReLU(), dense(p[f"w2_{i}"], p[f"b2_{i}"]))

    def forward(self, x):
        h = self.norm1(x)
        x = x + self.attn(h, h, h, need_weights=False, is_causal=True)[0]
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    def __init__(self, p, data):
        self.embed, self.pos = nn.Embedding(*p["embed"].shape), nn.Parameter(p["pos"])
        self.embed.weight.data = p["embed"]
        self.blocks = nn.Sequential(*(Block(p, i, data["heads"]) for i in range(data["layers"])))
        self.head = dense(p["head"])

    def forward(self, tokens):
        return self.head(self.blocks(self.embed(tokens) + self.pos).reshape(tokens.size, -1))


def transformer(p, data):
    return Transformer(p, data), data["tokens"]


def cnn(p, data):
    channels, layers = [1, len(p["b0"]), len(p["b1"])], []
    for i, (n_in, n_out) in enumerate(pairwise(channels)):
        conv = nn.Conv2d(n_in, n_out, 3)
        conv.load_state_dict(
            {"weight": p[f"k{i}"].reshape(3, 3, n_in, n_out).transpose(3, 2, 0, 1), "bias": p[f"b{i}"]}
        )
        layers += [conv, nn.ReLU(), nn.AvgPool2d(2)]
    head = dense(p["w"].reshape(-1, channels[-1], 10).swapaxes(0, 1).reshape(-1, 10))
    return nn.Sequential(*layers, nn.Flatten(), head), data["x"].transpose(0, 3, 1, 2)


MODELS = {"mlp": mlp, "transformer": transformer, "cnn": cnn}


def our_step(name, p, data):
    model, x = MODELS[name](p, data)

    def step():
        model.zero_grad()
        loss = nn.cross_entropy(model(x), data["y"])
        loss.backward()
        return [loss]

    return step


def time_model(library, name):
    workload, build = WORKLOADS[name]
    step = our_step(name, *build()) if library == "gradscope" else peers.torch_fused(workload, *build())
    return mean_seconds(step, budget=1.5), step()[0].item()


def time_optimizer(library, name, count, size):
    if library == "gradscope":
        framework = gs
    else:
        import torch as framework
    arrays = np.random.default_rng(0).standard_normal((count, size), np.float32)
    params = [framework.tensor(array, requires_grad=True) for array in arrays]
    for param, array in zip(params, arrays, strict=True):
        param.grad = framework.tensor(array)
    return mean_seconds(getattr(framework.optim, name)(params, **OPTIMIZERS[name]).step)


def time_optimizers(library):
    return {
        f"{name}, {label}": time_optimizer(library, name, *sizes)
        for name in OPTIMIZERS
        for label, sizes in PARAMETER_SETS.items()
    }


def side_by_side(measure, *args):
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        return [pool.submit(measure, library, *args).result() for library in ("gradscope", "torch")]


def row(label, ours, theirs):
    return label, duration(ours), duration(theirs), f"{theirs / ours:.2f}"


def main():
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", GRADSCOPE_DEVICE="cpu")
    rows = []
    for name in MODELS:
        (ours, our_loss), (theirs, their_loss) = side_by_side(time_model, name)
        np.testing.assert_allclose(our_loss, their_loss, rtol=1e-4)
        rows.append(row(name, ours, theirs))
    print_table("gs.nn: forward and backward", ("Model", "gradscope", "PyTorch, fused", "Times faster"), rows)
    ours, theirs = side_by_side(time_optimizers)
    rows = [row(label, ours[label], theirs[label]) for label in ours]
    print_table("gs.optim: one step", ("Optimizer", "gradscope", "PyTorch", "Times faster"), rows)


if __name__ == "__main__":
    main()
