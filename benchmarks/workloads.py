"""Benchmark workloads, each written once against a NumPy-like namespace.

A workload is ``f(np, p, data) -> scalar loss``. ``p`` maps names to differentiable
tensors; ``data`` holds constants (plain arrays and Python ints). A builder,
``build_<name>(seed, <sizes>, dtype)``, returns ``(p, data)`` as NumPy arrays.

    f, build = WORKLOADS["mlp"]
    p, data = build(seed=0)
    loss = f(numpy, {k: Tensor(v) for k, v in p.items()}, data)

Namespaces: numpy, autograd.numpy, jax.numpy, ``torch_namespace()``.
"""

from itertools import pairwise
from types import SimpleNamespace

import numpy


def _cast(arrays, dtype):
    return {k: numpy.ascontiguousarray(v, dtype=dtype) for k, v in arrays.items()}


def _dense(rng, n_in, n_out, gain=1.0):
    return rng.standard_normal((n_in, n_out)) * (gain / n_in) ** 0.5


def _labels(rng, n, classes):
    return {"rows": numpy.arange(n), "y": rng.integers(classes, size=n)}


def _cross_entropy(np, logits, data):
    z = logits - np.max(logits, axis=-1, keepdims=True)
    logp = z - np.log(np.sum(np.exp(z), axis=-1, keepdims=True))
    return -np.mean(logp[data["rows"], data["y"]])


def _layer_norm(np, x, gain, bias):
    c = x - np.mean(x, axis=-1, keepdims=True)
    return c / np.sqrt(np.mean(c * c, axis=-1, keepdims=True) + 1e-5) * gain + bias


def chain(np, p, data):
    """A: elementwise ops on tiny arrays; measures per-op overhead only."""
    x, w = p["x"], p["w"]
    for _ in range(data["ops"] // 4):
        x = x + np.tanh(x * w) * 0.002
    return np.sum(x)


def build_chain(seed=0, ops=2000, width=8, dtype="float32"):
    rng = numpy.random.default_rng(seed)
    p = {"x": rng.standard_normal(width), "w": rng.standard_normal(width)}
    return _cast(p, dtype), {"ops": ops}


def mlp(np, p, data):
    """B: ReLU MLP with softmax cross-entropy."""
    h = data["x"]
    for i in range(data["layers"]):
        h = h @ p[f"w{i}"] + p[f"b{i}"]
        if i < data["layers"] - 1:
            h = np.maximum(h, 0.0)
    return _cross_entropy(np, h, data)


def build_mlp(seed=0, sizes=(784, 256, 256, 10), batch=128, dtype="float32"):
    rng = numpy.random.default_rng(seed)
    p = {}
    for i, (n_in, n_out) in enumerate(pairwise(sizes)):
        p[f"w{i}"] = _dense(rng, n_in, n_out, gain=2.0)
        p[f"b{i}"] = 0.01 * rng.standard_normal(n_out)
    x = rng.standard_normal((batch, sizes[0])).astype(dtype)
    return _cast(p, dtype), {"x": x, "layers": len(sizes) - 1, **_labels(rng, batch, sizes[-1])}


def rnn(np, p, data):
    """C: unrolled tanh RNN. ``x`` is differentiable, so each ``x[t]`` is a recorded op."""
    x, h = p["x"], data["h0"]
    for t in range(x.shape[0]):
        h = np.tanh(x[t] @ p["wx"] + h @ p["wh"] + p["b"])
    err = h @ p["wo"] - data["target"]
    return np.mean(err * err)


def build_rnn(seed=0, steps=200, batch=16, n_in=32, hidden=64, dtype="float32"):
    rng = numpy.random.default_rng(seed)
    p = {
        "x": 0.1 * rng.standard_normal((steps, batch, n_in)),
        "wx": _dense(rng, n_in, hidden),
        # Orthogonal, so that gradients stay clear of float32 subnormals.
        "wh": numpy.linalg.qr(rng.standard_normal((hidden, hidden)))[0],
        "b": 0.01 * rng.standard_normal(hidden),
        "wo": _dense(rng, hidden, 1),
    }
    data = {"h0": numpy.zeros((batch, hidden)), "target": rng.standard_normal((batch, 1))}
    return _cast(p, dtype), _cast(data, dtype)


def transformer(np, p, data):
    """D: pre-norm causal transformer language model, from primitives."""
    (batch, seq), heads = data["tokens"].shape, data["heads"]
    x = p["embed"][data["tokens"]] + p["pos"]
    d = x.shape[-1]
    split = (batch, seq, heads, d // heads)
    for i in range(data["layers"]):
        h = _layer_norm(np, x, p[f"g1_{i}"], p[f"c1_{i}"])
        q = np.transpose(np.reshape(h @ p[f"wq_{i}"], split), (0, 2, 1, 3))
        k = np.transpose(np.reshape(h @ p[f"wk_{i}"], split), (0, 2, 3, 1))
        v = np.transpose(np.reshape(h @ p[f"wv_{i}"], split), (0, 2, 1, 3))
        scores = q @ k * (d // heads) ** -0.5 + data["mask"]
        e = np.exp(scores - np.max(scores, axis=-1, keepdims=True))
        mixed = (e / np.sum(e, axis=-1, keepdims=True)) @ v
        x = x + np.reshape(np.transpose(mixed, (0, 2, 1, 3)), (batch, seq, d)) @ p[f"wo_{i}"]
        h = _layer_norm(np, x, p[f"g2_{i}"], p[f"c2_{i}"])
        x = x + np.maximum(h @ p[f"w1_{i}"] + p[f"b1_{i}"], 0.0) @ p[f"w2_{i}"] + p[f"b2_{i}"]
    return _cross_entropy(np, np.reshape(x, (batch * seq, d)) @ p["head"], data)


def build_transformer(seed=0, layers=2, d=128, heads=4, seq=64, batch=8, vocab=256, dtype="float32"):
    rng = numpy.random.default_rng(seed)
    p = {
        "embed": rng.standard_normal((vocab, d)),
        "pos": 0.1 * rng.standard_normal((seq, d)),
        "head": _dense(rng, d, vocab),
    }
    for i in range(layers):
        p.update({f"{w}_{i}": _dense(rng, d, d) for w in ("wq", "wk", "wv", "wo")})
        p.update({f"{g}_{i}": numpy.ones(d) for g in ("g1", "g2")})
        p.update({f"{c}_{i}": numpy.zeros(d) for c in ("c1", "c2", "b2")})
        p[f"w1_{i}"], p[f"b1_{i}"] = _dense(rng, d, 4 * d), numpy.zeros(4 * d)
        p[f"w2_{i}"] = _dense(rng, 4 * d, d)
    data = {
        "tokens": rng.integers(vocab, size=(batch, seq)),
        "mask": numpy.triu(numpy.full((seq, seq), -1e9, dtype), 1),
        "heads": heads,
        "layers": layers,
        **_labels(rng, batch * seq, vocab),
    }
    return _cast(p, dtype), data


def cnn(np, p, data):
    """E: two (valid 3x3 conv, ReLU, 2x2 mean pool) blocks, NHWC, im2col from slices."""
    x = data["x"]
    for i in range(2):
        n, rows, cols = x.shape[0], x.shape[1] - 2, x.shape[2] - 2
        taps = [x[:, a : a + rows, b : b + cols] for a in range(3) for b in range(3)]
        patches = np.reshape(np.concatenate(taps, axis=-1), (n * rows * cols, -1))
        x = np.reshape(np.maximum(patches @ p[f"k{i}"] + p[f"b{i}"], 0.0), (n, rows, cols, -1))
        rows, cols = rows // 2, cols // 2
        x = np.mean(np.reshape(x[:, : 2 * rows, : 2 * cols], (n, rows, 2, cols, 2, -1)), axis=(2, 4))
    return _cross_entropy(np, np.reshape(x, (n, -1)) @ p["w"], data)


def build_cnn(seed=0, batch=32, side=28, channels=(16, 32), dtype="float32"):
    rng = numpy.random.default_rng(seed)
    c0, c1 = channels
    p = {
        "k0": _dense(rng, 9, c0, gain=2.0),
        "b0": 0.01 * rng.standard_normal(c0),
        "k1": _dense(rng, 9 * c0, c1, gain=2.0),
        "b1": 0.01 * rng.standard_normal(c1),
        "w": _dense(rng, (((side - 2) // 2 - 2) // 2) ** 2 * c1, 10),
    }
    x = rng.standard_normal((batch, side, side, 1)).astype(dtype)
    return _cast(p, dtype), {"x": x, **_labels(rng, batch, 10)}


WORKLOADS = {
    "chain": (chain, build_chain),
    "mlp": (mlp, build_mlp),
    "rnn": (rnn, build_rnn),
    "transformer": (transformer, build_transformer),
    "cnn": (cnn, build_cnn),
}


def torch_namespace():
    """The NumPy names used above, on torch (which accepts ``axis=`` and ``keepdims=``)."""
    import torch

    def maximum(x, floor):
        return torch.relu(x) if floor == 0 else torch.clamp_min(x, floor)

    same = ["tanh", "exp", "log", "sqrt", "sum", "mean", "reshape", "concatenate"]
    return SimpleNamespace(
        **{name: getattr(torch, name) for name in same},
        max=torch.amax,
        transpose=torch.permute,
        maximum=maximum,
    )


def to_torch(p, data):
    """Convert a builder's output to torch leaves and constants."""
    import torch

    return (
        {k: torch.tensor(v, requires_grad=True) for k, v in p.items()},
        {k: torch.tensor(v) if isinstance(v, numpy.ndarray) else v for k, v in data.items()},
    )
